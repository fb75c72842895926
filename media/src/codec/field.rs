//! Gets at what a sample's field holds, whether that is still bytes or has been decoded.

use std::borrow::Cow;

use super::{Format, extension, gunzip, without_gz};
use crate::helper::Helper;
use crate::image::{Input, PictureType, in_common_format};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::array::DType;
use tarfeed_base::value::{Blob, SampleField, Value};

/// The ways to read a field by the format that its name gives it.
pub trait DecodeField {
    /// Returns the format that its name has, if any.
    fn format(&self) -> Option<Format>;

    /// Lends out `bytes`, which are this field's, inflated if its name ends in `.gz`.
    fn inflated<T>(&self, bytes: &Blob, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T>;

    /// Returns its value, decoded if it is bytes. `choose` picks the format, given the one that its name has.
    fn decoded(&self, choose: impl FnOnce(Option<Format>) -> Format) -> Result<Cow<'_, Value>>;

    /// Returns its value for a use that wants numbers. Bytes whose name has no format, or that of text, are JSON.
    fn numeric(&self) -> Result<Cow<'_, Value>>;
}

/// Returns a field's names. The stored one comes first, since a new name such as `text` says nothing of the bytes.
fn names(entry: &SampleField) -> impl Iterator<Item = &str> {
    entry.stored_as.as_deref().into_iter().chain([entry.name.as_str()])
}

impl DecodeField for SampleField {
    fn format(&self) -> Option<Format> {
        names(self).find_map(Format::of)
    }

    fn inflated<T>(&self, bytes: &Blob, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let is_named_gz = names(self).any(|name| without_gz(name).1);
        bytes.read(|data| {
            read(is_named_gz.then(|| gunzip(data)).transpose()?.flatten().as_deref().unwrap_or(data))
        })?
    }

    fn decoded(&self, choose: impl FnOnce(Option<Format>) -> Format) -> Result<Cow<'_, Value>> {
        let Value::Bytes(bytes) = &self.value else { return Ok(Cow::Borrowed(&self.value)) };
        let has_extension = |list: &[&str]| names(self).any(|name| list.contains(&&*extension(name)));
        let decode = |data: &[u8]| match data {
            // `pt` may also be Portuguese text.
            [b'P', b'K', 3, 4, ..] | [0x80, ..] if has_extension(&["pt", "pth"]) => {
                (Helper::for_a("torch's files")?.load_torch)(data).map(Some)
            }
            _ if has_extension(&["pkl", "pickle", "pyd"]) => Err(Error::bad_sample(
                "it is a pickle, which can run any code",
                "put decode(allow_pickle=True) first if you trust whoever made the data",
            )),
            _ => choose(self.format()).decode(data),
        };
        self.inflated(bytes, decode)?.map(Cow::Owned).ok_or_else(|| {
            Error::bad_sample(
                "its array holds neither numbers nor booleans",
                "use `decode`, and convert it in `map`",
            )
        })
    }

    fn numeric(&self) -> Result<Cow<'_, Value>> {
        // Pillow images that have a palette or an orientation arrive as PNG files, under any name.
        let is_png =
            matches!(&self.value, Value::Bytes(bytes) if bytes.read(|it| it.starts_with(b"\x89PNG"))?);
        let otherwise = if is_png { Format::Picture(PictureType::Png) } else { Format::Json };
        let value =
            self.decoded(|format| format.filter(|&format| format != Format::Text).unwrap_or(otherwise))?;
        Ok(match (&*value, self.format()) {
            (Value::List(arrays), Some(Format::Tenbin)) if arrays.len() == 1 => Cow::Owned(arrays[0].clone()),
            (Value::Map(arrays), Some(Format::Npz | Format::Safetensors)) if arrays.len() == 1 => {
                Cow::Owned(arrays[0].1.clone())
            }
            _ => value,
        })
    }
}

/// Lends out a field as a picture: a file, an array, or a dict with a file as `bytes`, as Hugging Face has them.
pub fn with_picture<T>(entry: &SampleField, read: impl FnOnce(Input) -> Result<T>) -> Result<T> {
    lend(entry, &*with_arrays_decoded(entry)?, read)
}

/// Lends out each picture of a field, which may also be a list of them or an array of frames.
pub fn with_pictures(entry: &SampleField, mut read: impl FnMut(Input) -> Result<()>) -> Result<()> {
    let value = with_arrays_decoded(entry)?;
    let pictures = if let Value::List(items) = &*value { items } else { std::slice::from_ref(&*value) };
    pictures.iter().try_for_each(|picture| {
        lend(entry, picture, |input| match input {
            Input::Pixels(frames) if frames.shape().len() == 4 => (0..frames.shape()[0])
                .try_for_each(|number| read(Input::Frame { frames, number, orientation: 1 })),
            _ => read(input),
        })
    })
}

fn with_arrays_decoded(entry: &SampleField) -> Result<Cow<'_, Value>> {
    match entry.format() {
        Some(Format::Npy) => entry.decoded(|_| Format::Npy),
        _ => Ok(Cow::Borrowed(&entry.value)),
    }
}

fn lend<T>(entry: &SampleField, picture: &Value, read: impl FnOnce(Input) -> Result<T>) -> Result<T> {
    match picture.content() {
        Value::Bytes(bytes) => entry.inflated(bytes, |data| {
            read(Input::File(&in_common_format(data)?, bytes.seek_points().map(AsRef::as_ref)))
        }),
        Value::Array(array) if array.dtype() == DType::U16 => read(Input::Pixels(array)),
        Value::Array(array) => read(Input::Pixels(&*array.clone().narrowed()?)),
        other => Err(Error::bad_sample(
            format!("it holds {other:?}, not a picture"),
            "give a file's bytes, an array of uint8 or a Pillow image",
        )),
    }
}
