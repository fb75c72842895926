//! What a batch holds: the specs, each of which turns one field of every sample into an output.
//!
//! A new spec is a file here that implements [`Spec`] and [`Output`], and a line in the list below.
//!
//! - `spec` has those traits, and `schema` combines a loader's outputs into the arrays of a `batch`.
//! - `scalars`, `arrays`, `shape`, `boxes`, `image`, `video`, `audio` and `duration` are the specs.
//! - `inside`, `start`, `image_output` and `several` are what some of them share.
//! - `memory` is where batches are written, and `pools` has a loader's share of it.

mod arrays;
#[cfg(feature = "audio")]
mod audio;
pub(crate) mod batch;
mod boxes;
#[cfg(feature = "audio")]
mod duration;
mod image;
mod image_output;
mod inside;
#[doc(hidden)]
pub mod memory;
mod pools;
mod scalars;
mod schema;
mod several;
mod shape;
mod spec;
mod start;
mod video;

pub use arrays::ArrayField;
#[cfg(feature = "audio")]
pub use audio::Audio;
pub use boxes::{BoxFormat, Boxes};
#[cfg(feature = "audio")]
pub use duration::Duration;
pub use image::{Image, PICTURE_FIELDS};
pub(crate) use pools::Pools;
pub use scalars::{Bytes, Float, Int, Json, Text};
pub(crate) use schema::{BatchForm, BatchSchema};
pub use shape::Shape;
pub(crate) use spec::{ArrayLayout, Deferred, Ragged, Rows, Scratch, Usage};
use spec::{Binding, Leader, NamedOutput, Output, RowWriter, Spec};
pub use start::Start;
pub use video::{Clip, Frame, Video, VideoDecoder};

use tarfeed_base::error::Result;
use tarfeed_media::codec;

macro_rules! specs {
    ($($(#[$when:meta])? $variant:ident($spec:ty) $($hidden:ident)?),*) => {
        /// How one output of a batch is made. Each kind takes stored bytes or a decoded value.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum Field {
            $($(#[$when])? $(#[doc($hidden)])? $variant($spec)),*
        }

        impl Field {
            fn spec(&self) -> &dyn Spec {
                match self {
                    $($(#[$when])? Self::$variant(spec) => spec),*
                }
            }
        }

        $($(#[$when])? impl From<$spec> for Field {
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
    Shape(Shape),
    #[cfg(feature = "audio")]
    Audio(Audio),
    #[cfg(feature = "audio")]
    Duration(Duration),
    // Only the Python package has a decoder to give it.
    Video(Video) hidden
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
        self.spec().is_small().then(|| format!("{self:?}{default:?}"))
    }

    /// Refuses a spec that cannot make a column.
    pub(crate) fn check_column(&self) -> Result<()> {
        self.check().and_then(|()| self.spec().check_column())
    }

    /// Returns the spec that reads only the start of each file, if that can be enough.
    pub(crate) fn of_heads(&self) -> Option<Self> {
        self.spec().of_heads()
    }

    /// Returns the settings of its images, if it makes any.
    pub(crate) fn image(&self) -> Option<&Image> {
        match self {
            Self::Image(image) | Self::Video(Video { image, .. }) => Some(image),
            _ => None,
        }
    }

    /// Returns the spec for the batches of one aspect bucket.
    fn in_bucket(&self, size: (u32, u32)) -> Self {
        let mut field = self.clone();
        if let Self::Image(image) | Self::Video(Video { image, .. }) = &mut field
            && image.follows_bucket
        {
            *image = image.in_bucket(size);
        }
        field
    }
}
