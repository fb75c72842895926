//! Finds the field that a spec names, and gets at what it holds.

use std::borrow::Cow;

use crate::array::DType;
use crate::codec::{self, Format};
use crate::error::{Error, Result};
use crate::image::Input;
use crate::value::{Blob, Entry, Sample, Value};

/// Names of a field, of which the first that a sample has is used.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    written: String,
    /// Each as it was written and then in lower case, which is how a shard's fields are named.
    names: Vec<String>,
}

impl Source {
    pub(crate) fn new(written: &str) -> Self {
        let mut names: Vec<_> = written
            .split(';')
            .map(str::trim)
            .flat_map(|name| [name.to_owned(), name.to_lowercase()])
            .collect();
        names.dedup();
        Self { written: written.into(), names }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.names.iter().any(String::is_empty) {
            let cause = format!("the source {:?} has an empty name", self.written);
            return Err(Error::usage(
                cause,
                "name a field such as \"jpg\", or alternatives such as \"jpg;png\"",
            ));
        }
        Ok(())
    }

    /// A source for each of the alternatives.
    pub(crate) fn one_by_one(&self) -> Vec<Self> {
        self.names.iter().map(|name| Self { written: name.clone(), names: vec![name.clone()] }).collect()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    pub(crate) fn pick<'a>(&self, present: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
        self.names.iter().find_map(|wanted| present.clone().find(|name| name == wanted))
    }

    pub(crate) fn find<'a>(&self, sample: &'a Sample) -> Result<Cow<'a, Entry>> {
        let find = |name: &String| {
            sample.entry(name).map(Cow::Borrowed).or_else(|| sample.label(name).map(Cow::Owned))
        };
        self.names.iter().find_map(find).ok_or_else(|| sample.lacks(&self.written))
    }
}

impl Entry {
    /// The stored one comes first, since a new name such as `text` says nothing of the bytes.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.stored_as.as_deref().into_iter().chain([self.name.as_str()])
    }

    pub(crate) fn format(&self) -> Option<Format> {
        self.names().find_map(Format::of)
    }

    /// Lends out `bytes`, which are this field's, inflated if its name ends in `.gz`.
    pub(crate) fn inflated<T>(&self, bytes: &Blob, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let is_named_gz = self.names().any(|name| codec::without_gz(name).1);
        bytes.read(|data| {
            read(is_named_gz.then(|| codec::gunzip(data)).transpose()?.flatten().as_deref().unwrap_or(data))
        })?
    }

    /// Its value, decoded if it is bytes. `choose` picks the format, given the one that its name has.
    pub(crate) fn decoded(&self, choose: impl FnOnce(Option<Format>) -> Format) -> Result<Cow<'_, Value>> {
        let Value::Bytes(bytes) = &self.value else { return Ok(Cow::Borrowed(&self.value)) };
        self.inflated(bytes, |data| choose(self.format()).decode(data))?.map(Cow::Owned).ok_or_else(|| {
            Error::bad_sample(
                "its array holds neither numbers nor booleans",
                "use `decode`, and convert it in `map`",
            )
        })
    }
}

/// Lends out a field as a picture: a file, an array, or a dict with a file as `bytes`, as Hugging Face has them.
pub(crate) fn with_picture<T>(entry: &Entry, read: impl FnOnce(Input) -> Result<T>) -> Result<T> {
    let decoded = match entry.value {
        Value::Bytes(_) if entry.format() == Some(Format::Npy) => entry.decoded(|_| Format::Npy)?,
        _ => Cow::Borrowed(entry.value.get("bytes").unwrap_or(&entry.value)),
    };
    match &*decoded {
        Value::Bytes(bytes) => entry.inflated(bytes, |data| read(Input::File(data, bytes.seek_points()))),
        Value::Array(array) if array.dtype() == DType::U16 => read(Input::Pixels(array)),
        Value::Array(array) => read(Input::Pixels(&*array.clone().narrowed()?)),
        other => Err(Error::bad_sample(
            format!("it holds {other:?}, not a picture"),
            "give a file's bytes, an array of uint8 or a Pillow image",
        )),
    }
}
