//! The specs that give one value for each sample.

use std::borrow::Cow;
use std::ffi::OsString;

use zerocopy::IntoBytes;

use super::inside::{Inside, looks_inside, reads_inside, structured};
use super::{ArrayLayout, Binding, Output, Ragged, RowWriter, Spec};
use crate::output::batch::Column;
use crate::output::memory::BufferPool;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::array::DType;
use tarfeed_base::value::{Blob, Progress, SampleField, Value, whole_float};
use tarfeed_media::codec::{DecodeField, Format, text};

macro_rules! specs_with_paths {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name {
            inside: Inside,
        }

        impl $name {
            /// Makes the spec. `source` names a field, or alternatives split by `;`.
            pub fn new(source: &str) -> Self {
                Self { inside: Inside::new(source) }
            }
        }

        looks_inside!($name);
    )*};
}

specs_with_paths!(
    /// A whole number, such as a class label. Its output is an array of `i64`.
    Int,
    /// A number. Its output is an array of `f32`.
    Float,
    /// UTF-8 text. Its output is a list of [`Value::Text`].
    Text,
    /// Parsed JSON, or MessagePack or CBOR if the field is named so. Its output is a list of [`Value`].
    Json
);

/// Returns the number in an array of one element, or else the value itself.
fn unboxed(value: &Value) -> Cow<'_, Value> {
    let only = match value {
        Value::Array(array) if array.byte_len() == array.dtype().size() => {
            array.numbers().and_then(|mut it| it.next())
        }
        _ => None,
    };
    only.map_or(Cow::Borrowed(value), Cow::Owned)
}

fn whole_number(value: &Value) -> Option<i64> {
    match *unboxed(value) {
        Value::Bool(flag) => Some(flag.into()),
        Value::Int(number) => Some(number),
        Value::Float(number) => whole_float(number),
        Value::Text(ref text) => text.trim().parse().ok().or_else(|| whole_float(text.trim().parse().ok()?)),
        _ => None,
    }
}

fn number(value: &Value) -> Option<f32> {
    let wide: f64 = match *unboxed(value) {
        Value::Bool(flag) => flag.into(),
        Value::Int(number) => number as f64,
        Value::Float(number) => number,
        Value::Text(ref text) => text.trim().parse().ok()?,
        Value::BigInt(ref digits) => digits.parse().ok()?,
        _ => return None,
    };
    Some(wide as f32).filter(|narrow| narrow.is_finite() == wide.is_finite())
}

/// Makes a spec give one number for each sample. `$convert` gives `None` for a value that is not `$wanted`.
macro_rules! number_spec {
    ($name:ident, $dtype:expr, $wanted:literal, $convert:ident) => {
        impl Spec for $name {
            fn is_small(&self) -> bool {
                true
            }

            reads_inside!();

            fn check(&self) -> Result<()> {
                self.inside.check_default($wanted, |default| $convert(default).is_some())
            }

            fn bind(&self, binding: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
                (Box::new(self.clone()), vec![ArrayLayout::new(binding.name, $dtype, Vec::new())])
            }
        }

        impl Output for $name {
            fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
                row.array(0).copy_from_slice(self.inside.take(field, $wanted, $convert)?.as_bytes());
                Ok(None)
            }
        }
    };
}

number_spec!(Int, DType::I64, "a whole number of 64 bits", whole_number);
number_spec!(Float, DType::F32, "a number that fits float32", number);

impl Text {
    fn take(&self, entry: &SampleField) -> Result<Value> {
        let stored = stored_bytes(entry).filter(|_| self.inside.path.is_none());
        if let (Some(bytes), format @ (None | Some(Format::Json))) = (stored, structured(entry.format())) {
            return match &entry.value {
                // JSON that is one string keeps its quotes, as it does without `decode`.
                Value::Text(text) if format.is_none() || entry.progress == Progress::Decoded => {
                    Ok(text.as_str().into())
                }
                _ => entry.inflated(bytes, |data| text::decode(data).map(Value::from)),
            };
        }
        self.inside.take(entry, "text", |value| match value {
            Value::Text(_) => Some(value.clone()),
            Value::Bytes(bytes) => bytes.read(|data| text::decode(data).map(Value::from)).ok()?.ok(),
            _ => None,
        })
    }
}

impl Spec for Text {
    fn is_small(&self) -> bool {
        true
    }

    reads_inside!();

    fn check(&self) -> Result<()> {
        self.inside.check_default("text", |default| matches!(default, Value::Text(_)))
    }

    fn bind(&self, _: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        (Box::new(self.clone()), Vec::new())
    }
}

impl Output for Text {
    fn write(&self, field: &SampleField, _: &mut RowWriter) -> Result<Option<Ragged>> {
        self.take(field).map(|text| Some(Ragged::Value(text)))
    }
}

/// A field as it is stored.
#[derive(Clone, Debug)]
#[must_use]
pub struct Bytes {
    inside: Inside,
}

impl Bytes {
    /// Makes the spec. `source` names a field, or alternatives split by `;`.
    pub fn new(source: &str) -> Self {
        Self { inside: Inside::new(source) }
    }

    /// Sets what stands for a field that is missing or null.
    pub fn default(mut self, default: Vec<u8>) -> Self {
        self.inside.default = Some(default.into());
        self
    }

    fn take(&self, entry: &SampleField) -> Result<Blob> {
        match (stored_bytes(entry), self.inside.find(&entry.value)?) {
            // Reading it now finds a changed shard while the error can still fail this step.
            (Some(bytes), _) | (None, Value::Bytes(bytes)) => bytes.read(|_| bytes.clone()),
            (None, Value::Text(text)) => Ok(text.as_bytes().to_vec().into()),
            (None, other) => Err(Error::bad_sample(
                format!("it holds {other:?}, not bytes"),
                "use another spec, or leave it undecoded",
            )),
        }
    }
}

impl Spec for Bytes {
    reads_inside!();

    fn bind(&self, _: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        (Box::new(self.clone()), Vec::new())
    }
}

impl Output for Bytes {
    fn write(&self, field: &SampleField, _: &mut RowWriter) -> Result<Option<Ragged>> {
        self.take(field).map(|bytes| Some(Ragged::Bytes(bytes)))
    }

    fn collate(&self, parts: Vec<Ragged>, _: &[OsString], _: &dyn BufferPool) -> Result<Column> {
        let bytes = |part| if let Ragged::Bytes(bytes) = part { Some(bytes) } else { None };
        Ok(Column::Bytes(parts.into_iter().filter_map(bytes).collect()))
    }
}

impl Json {
    fn take(&self, entry: &SampleField) -> Result<Value> {
        let root = match self.inside.path {
            Some(_) => self.inside.decoded(entry, Format::Json)?,
            None => entry.decoded(|format| structured(format).unwrap_or(Format::Json))?,
        };
        if self.takes_foreign() { Ok(root.into_owned()) } else { self.inside.find(&root).cloned() }
    }
}

impl Spec for Json {
    reads_inside!();

    fn takes_foreign(&self) -> bool {
        self.inside.path.is_none() && self.inside.default.is_none()
    }

    fn bind(&self, _: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        (Box::new(self.clone()), Vec::new())
    }
}

impl Output for Json {
    fn write(&self, field: &SampleField, _: &mut RowWriter) -> Result<Option<Ragged>> {
        self.take(field).map(|value| Some(Ragged::Value(value)))
    }
}

/// Returns a field's bytes, also if `decode` has decoded them since.
fn stored_bytes(entry: &SampleField) -> Option<&Blob> {
    entry.stored.as_ref().or(if let Value::Bytes(bytes) = &entry.value { Some(bytes) } else { None })
}
