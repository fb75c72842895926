//! What a field of a sample can hold.

pub mod array;
mod blob;
pub mod foreign;
mod numbers;
mod sample;
mod seek_points;
mod selector;
mod string;

use std::fmt;
use std::sync::Arc;

pub use blob::{Blob, ByteOwner};
pub use numbers::whole_float;
pub use sample::{KEY, Progress, Sample, SampleField};

pub use seek_points::{Keeper, SeekPoints};
pub use selector::FieldSelector;
pub use string::Str;

use crate::error::{Result, quoted};
use crate::value::array::Array;
use crate::value::foreign::Object;

/// Stored bytes, or what they were decoded to.
#[derive(Clone, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// A whole number that does not fit `Int`, in decimal.
    BigInt(String),
    Float(f64),
    Text(Str),
    Bytes(Blob),
    List(Vec<Value>),
    /// Keys and their values, in stored order. Of equal keys, the last counts.
    Map(Vec<(Value, Value)>),
    Array(Arc<Array>),
    #[doc(hidden)]
    Foreign(Arc<dyn Object>),
}

impl Value {
    /// Returns the file that a map holds as `bytes`, as Hugging Face stores pictures and sound, or else the value
    /// itself.
    #[doc(hidden)]
    pub fn content(&self) -> &Self {
        self.get("bytes").unwrap_or(self)
    }

    /// Returns a map's value for a key, or a list's item at a position.
    pub fn get(&self, part: &str) -> Option<&Self> {
        let is_part = |key: &Self| match key {
            Self::Text(text) => text == part,
            Self::Int(number) => part.parse() == Ok(*number),
            Self::Bytes(bytes) => bytes.read(|bytes| bytes == part.as_bytes()).unwrap_or(false),
            _ => false,
        };
        match self {
            Self::Map(entries) => entries.iter().rfind(|(key, _)| is_part(key)).map(|(_, value)| value),
            Self::List(items) => items.get(part.parse::<usize>().ok()?),
            _ => None,
        }
    }

    /// Returns an `Int` if the number fits one, and else a `BigInt`.
    #[doc(hidden)]
    pub fn whole_number(number: i128) -> Self {
        number.try_into().map_or_else(|_| Self::BigInt(number.to_string()), Self::Int)
    }

    /// Returns a copy that holds on to no shard, and that nobody else can change.
    pub(crate) fn independent(&self) -> Result<Self> {
        match self {
            Self::Bytes(bytes) => bytes.owned().map(Self::Bytes),
            Self::Foreign(object) => object.duplicate(),
            Self::List(items) => items.iter().map(Self::independent).collect::<Result<_>>().map(Self::List),
            Self::Map(entries) => {
                let copy = |(key, value): &(Self, Self)| Ok((key.independent()?, value.independent()?));
                entries.iter().map(copy).collect::<Result<_>>().map(Self::Map)
            }
            other => Ok(other.clone()),
        }
    }
}

/// A short description, for messages.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => write!(f, "null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::BigInt(digits) => write!(f, "{digits:.200}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(text) => write!(f, "{}", quoted(text.as_bytes())),
            Self::Bytes(bytes) => write!(f, "{} bytes", bytes.len()),
            Self::List(items) => write!(f, "a list of {}", items.len()),
            Self::Map(entries) => write!(f, "a dict of {}", entries.len()),
            Self::Array(array) => write!(f, "an array of {}{:?}", array.dtype().name(), array.shape()),
            Self::Foreign(object) => write!(f, "{}", object.describe()),
        }
    }
}

macro_rules! values_from {
    ($($from:ty => $variant:ident),*) => {$(
        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

values_from!(bool => Bool, i64 => Int, f64 => Float, String => Text, &str => Text, Str => Text, Vec<u8> => Bytes, Array => Array);
