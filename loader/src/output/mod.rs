//! What a batch holds: the specs, each of which turns one field of every sample into an output.
//!
//! A new spec is a file here that implements [`Spec`] and [`Output`], and a line in the list below.

mod arrays;
pub(crate) mod batch;
mod boxes;
mod image;
mod image_output;
mod inside;
#[doc(hidden)]
pub mod memory;
mod pools;
mod scalars;
mod schema;
mod shape;
mod spec;

pub use arrays::ArrayField;
pub use boxes::{BoxFormat, Boxes};
pub use image::{Image, PICTURE_FIELDS};
pub(crate) use pools::Pools;
pub use scalars::{Bytes, Float, Int, Json, Text};
pub(crate) use schema::{BatchForm, BatchSchema};
pub use shape::Shape;
pub(crate) use spec::{ArrayLayout, Deferred, Ragged, Rows, Scratch, Usage};
use spec::{Binding, Leader, NamedOutput, Output, RowWriter, Spec};

use tarfeed_base::error::Result;
use tarfeed_media::codec;

macro_rules! specs {
    ($($variant:ident($spec:ty)),*) => {
        /// How one output of a batch is made. Each kind takes stored bytes or a decoded value.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum Field {
            $($variant($spec)),*
        }

        impl Field {
            fn spec(&self) -> &dyn Spec {
                match self {
                    $(Self::$variant(spec) => spec),*
                }
            }
        }

        $(impl From<$spec> for Field {
            fn from(spec: $spec) -> Self {
                Self::$variant(spec)
            }
        })*
    };
}

specs!(
    Image(Image),
    Int(Int),
    Float(Float),
    Text(Text),
    Bytes(Bytes),
    Json(Json),
    Array(ArrayField),
    Boxes(Boxes),
    Shape(Shape)
);

impl Field {
    /// Refuses settings that make no sense. Building a loader does this too.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        self.spec().selector().check().and_then(|()| self.spec().check())
    }

    /// Returns text that is equal for specs that give the same, if its columns are small enough to be cached.
    pub(crate) fn recipe(&self) -> Option<String> {
        // The whole default goes in, since its own description is cut short.
        let default =
            self.spec().default().map(|value| codec::encode("cbor", value)?.to_vec()).transpose().ok()?;
        let is_small = matches!(self, Self::Int(_) | Self::Float(_) | Self::Text(_) | Self::Shape(_));
        is_small.then(|| format!("{self:?}{default:?}"))
    }
}
