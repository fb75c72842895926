//! A field's bytes to a value and back, by the last extension of its name.

mod cbor;
mod field;
pub mod json;
mod msgpack;
mod npy;
mod npz;
mod safetensors;
mod shape;
mod tenbin;
pub mod text;
mod value_limit;

use std::borrow::Cow;
use std::io::{Read, Write};

pub use field::{DecodeField, with_picture, with_pictures};
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
pub use npy::npy_rows;
pub use shape::{picture_size, shape_in_head, shape_of_file};

use crate::image::{self, PictureType};
use tarfeed_base::error::{Error, Result, decoding};
use tarfeed_base::room::Room;
use tarfeed_base::value::{Blob, Value};

pub(crate) const MAX_NESTING: usize = 128;
/// The most values in a field. A byte of a field can become a value that takes a hundred.
const MAX_VALUES: usize = 1 << 24;
/// A parser looks for memory each time that it has made this many values, and for this much for each of the next.
const VALUES_BETWEEN_CHECKS: usize = 1 << 14;
const MAX_VALUE_BYTES: usize = 512;
/// The most that one field may grow to when it is decompressed.
const MAX_INFLATED: u64 = 1 << 30;

/// How the bytes of a field stand for a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// UTF-8 text.
    Text,
    /// A whole number in decimal.
    Int,
    /// JSON.
    Json,
    /// MessagePack.
    MessagePack,
    /// CBOR.
    Cbor,
    /// One NumPy array.
    Npy,
    /// A zip file of NumPy arrays.
    Npz,
    /// Named arrays, as Hugging Face stores them.
    Safetensors,
    /// webdataset's own list of arrays.
    Tenbin,
    /// A picture.
    Picture(PictureType),
}

/// Returns a name without its `.gz`, and whether it had one.
pub fn without_gz(name: &str) -> (&str, bool) {
    match name.rsplit_once('.').unwrap_or(("", name)) {
        (rest, last) if last.eq_ignore_ascii_case("gz") => (rest, true),
        _ => (name, false),
    }
}

/// Returns the last extension of a field's name, not counting `.gz`, in lower case.
pub fn extension(name: &str) -> Cow<'_, str> {
    let last = without_gz(name).0.rsplit('.').next().unwrap_or_default();
    if last.bytes().any(|byte| byte.is_ascii_uppercase()) {
        last.to_ascii_lowercase().into()
    } else {
        last.into()
    }
}

/// Returns whether a field's name says that it is sound.
pub fn is_sound(name: &str) -> bool {
    matches!(&*extension(name), "aac" | "flac" | "m4a" | "mp3" | "oga" | "ogg" | "opus" | "wav")
}

/// Returns whether a member may be a JPEG that can have seek points, or `None` if only its bytes can tell.
pub fn may_have_seek_points(name: &str, size: u64) -> Option<bool> {
    if !tarfeed_jpeg::Decoder::SEEKABLE_SIZES.contains(&size) {
        return Some(false);
    }
    Format::of(name).map(|format| matches!(format, Format::Picture(_)))
}

impl Format {
    /// Returns the format that a field's extension names.
    pub fn of(name: &str) -> Option<Self> {
        Some(match &*extension(name) {
            "txt" | "text" | "transcript" => Self::Text,
            "cls" | "cls2" | "index" | "inx" | "id" => Self::Int,
            "json" | "jsn" => Self::Json,
            "mp" | "msg" | "msgpack" => Self::MessagePack,
            "cbor" => Self::Cbor,
            "npy" => Self::Npy,
            "npz" => Self::Npz,
            "safetensors" => Self::Safetensors,
            "ten" | "tb" | "tenbin" => Self::Tenbin,
            other => Self::Picture(PictureType::of(other)?),
        })
    }

    /// Decodes bytes. Returns `None` for NumPy data of a type that only NumPy has, such as strings, records and
    /// objects.
    pub fn decode(self, data: &[u8]) -> Result<Option<Value>> {
        // These copy their text, at most twice. Arrays and pictures see to their own memory.
        let has_text = matches!(self, Self::Text | Self::Int | Self::Json | Self::MessagePack | Self::Cbor);
        let _room =
            Room::for_bytes(if has_text { data.len() * (2 - usize::from(self == Self::Text)) } else { 0 })?;
        decoding(|| self.decode_unguarded(data))
    }

    fn decode_unguarded(self, data: &[u8]) -> Result<Option<Value>> {
        Ok(Some(match self {
            Self::Text => text::decode(data)?.into(),
            Self::Int => text::decode_whole_number(data)?,
            Self::Json => json::decode(data)?,
            Self::MessagePack => msgpack::decode(data)?,
            Self::Cbor => cbor::decode(data)?,
            Self::Npy => return Ok(npy::decode(data)?.map(Value::from)),
            Self::Npz => return npz::decode(data),
            Self::Safetensors => safetensors::decode(data)?,
            Self::Tenbin => tenbin::decode(data)?,
            Self::Picture(_) => image::decode_stored(data, false)?.into(),
        }))
    }

    fn encode(self, value: &Value) -> Result<Vec<u8>> {
        let bytes = self.encode_any_size(value)?;
        // What is too large to be read is refused now, and not in the middle of someone's training run.
        if matches!(self, Self::Json | Self::MessagePack | Self::Cbor) && bytes.len() > MAX_VALUES {
            self.decode(&bytes)?;
        }
        Ok(bytes)
    }

    fn encode_any_size(self, value: &Value) -> Result<Vec<u8>> {
        match (self, value) {
            (Self::Text, Value::Text(text)) => Ok(text::encode(text)),
            (Self::Text, _) => Err(cannot_store(value, "text")),
            (Self::Int, _) => text::encode_whole_number(value),
            (Self::Json, _) => json::encode(value),
            (Self::MessagePack, _) => msgpack::encode(value),
            (Self::Cbor, _) => cbor::encode(value),
            (Self::Npy, _) => npy::encode(&*value.to_array()?),
            (Self::Npz, _) => npz::encode(value),
            (Self::Safetensors, _) => {
                Err(cannot_store(value, "safetensors, which takes the bytes of such a file"))
            }
            (Self::Tenbin, _) => tenbin::encode(value),
            (Self::Picture(kind), _) => image::encode(&*value.to_array()?.narrowed()?, kind),
        }
    }
}

/// Returns the bytes to store for a field. Bytes are taken to be encoded already.
pub fn encode(name: &str, value: &Value) -> Result<Blob> {
    let native = if let Value::Foreign(object) = value { Some(object.to_native()?) } else { None };
    let value = native.as_ref().unwrap_or(value);
    let encoded = match (value, Format::of(name)) {
        (Value::Bytes(bytes), _) => bytes.clone(),
        (_, Some(format)) => format.encode(value)?.into(),
        (Value::Text(text), None) => text.as_bytes().to_vec().into(),
        (_, None) => {
            let cause = format!("its extension has no encoder, and it holds {value:?}");
            return Err(Error::bad_sample(cause, "give bytes, or end its name in .json, .npy or the like"));
        }
    };
    if !without_gz(name).1 || encoded.read(is_gzipped)? {
        return Ok(encoded);
    }
    if encoded.len() as u64 > MAX_INFLATED {
        return Err(inflates_too_far());
    }
    let gzip = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(bytes).and_then(|()| encoder.finish())
    };
    encoded.read(gzip)?.map(Blob::from).map_err(|error| Error::io("compress it", &error))
}

fn is_gzipped(data: &[u8]) -> bool {
    data.starts_with(b"\x1F\x8B")
}

/// Returns the content of a field that is named `.gz`, or `None` if it is not compressed after all.
pub fn gunzip(data: &[u8]) -> Result<Option<Vec<u8>>> {
    is_gzipped(data).then(|| inflate(GzipParts(GzDecoder::new(data)), MAX_INFLATED)).transpose()
}

/// A reader of all parts of a gzip file. Unlike `flate2`'s own, it passes over zeros after a part, as Python's does.
struct GzipParts<'a>(GzDecoder<&'a [u8]>);

impl Read for GzipParts<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let (count, rest) = (self.0.read(buffer)?, *self.0.get_ref());
            match (count == 0 && !buffer.is_empty())
                .then(|| rest.iter().position(|&byte| byte != 0))
                .flatten()
            {
                Some(next) => self.0 = GzDecoder::new(&rest[next..]),
                None => return Ok(count),
            }
        }
    }
}

fn inflate(decoder: impl Read, room: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match tarfeed_base::bounded_read::read_at_most(decoder, room + 1, &mut bytes) {
        Ok(()) if bytes.len() as u64 <= room => Ok(bytes),
        Ok(()) => Err(inflates_too_far()),
        Err(error) if error.kind() == std::io::ErrorKind::OutOfMemory => Err(Error::io("inflate it", &error)),
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            Err(Error::bad_sample("its compressed data is truncated", CORRECT_IT))
        }
        Err(error) => Err(Error::bad_sample(format!("its compressed data is damaged ({error})"), CORRECT_IT)),
    }
}

const CORRECT_IT: &str = "correct or remove the sample";

fn invalid(format: &str, fault: impl std::fmt::Display) -> Error {
    Error::bad_sample(format!("it is not valid {format} ({fault})"), CORRECT_IT)
}

fn cannot_store(value: &Value, format: &str) -> Error {
    let cause = format!("{value:?} cannot be stored as {format}");
    Error::bad_sample(cause, "convert it, or give the field another extension")
}

/// Returns the depth inside one more list or dict.
fn deeper(depth: usize) -> Result<usize> {
    if depth == MAX_NESTING { Err(too_deep()) } else { Ok(depth + 1) }
}

fn inflates_too_far() -> Error {
    Error::bad_sample("it inflates past the limit of 1 GiB", "store it uncompressed")
}

fn too_deep() -> Error {
    Error::bad_sample("it is nested more than 128 levels deep", CORRECT_IT)
}

fn too_many_values() -> Error {
    Error::bad_sample(
        "it holds more than the limit of 16 million values, of which the smallest may count twice",
        "store them as an array, in .npy",
    )
}
