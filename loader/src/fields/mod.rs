//! What a batch holds: the specs that turn a sample's fields into outputs.

mod arrays;
mod scalars;
mod source;

pub use arrays::ArrayField;
pub(crate) use arrays::{Pattern, Piece};
pub use scalars::{Bytes, Float, Int, Json, Text};
pub(crate) use source::{Source, with_picture};

use crate::error::Result;
use crate::image::Image;

/// How one output of a batch is made. Each kind takes stored bytes or a decoded value.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Field {
    Image(Image),
    Int(Int),
    Float(Float),
    Text(Text),
    Bytes(Bytes),
    Json(Json),
    Array(ArrayField),
}

impl Field {
    /// Refuses settings that make no sense. Building a loader does this too.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.source().check()?;
        match self {
            Self::Image(image) => image.check(),
            Self::Array(array) => array.check(),
            _ => Ok(()),
        }
    }

    pub(crate) fn source(&self) -> &Source {
        match self {
            Self::Image(image) => &image.source,
            Self::Int(Int(inside)) | Self::Float(Float(inside)) | Self::Text(Text(inside)) => &inside.source,
            Self::Bytes(Bytes(source)) | Self::Json(Json(source)) => source,
            Self::Array(array) => &array.source,
        }
    }
}

macro_rules! fields_from {
    ($($spec:ty => $variant:ident),*) => {$(
        impl From<$spec> for Field {
            fn from(spec: $spec) -> Self {
                Self::$variant(spec)
            }
        }
    )*};
}

fields_from!(Image => Image, Int => Int, Float => Float, Text => Text, Bytes => Bytes, Json => Json, ArrayField => Array);
