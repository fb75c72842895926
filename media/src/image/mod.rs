//! Picture files to rows of a batch: read the header, draw a plan, decode its crop, resize, augment, pack.

mod affine;
pub mod augment;
mod canvas;
mod deep;
pub mod device;
mod encode;
mod erase;
mod exif;
mod geometry;
mod op;
mod other;
mod pack;
mod picture;
mod plan;
mod png;
mod rare;
mod raster;
mod render;
mod resize;
mod strips;
mod tiff_bands;
mod tiff_directory;
mod transform;
mod webp;
mod whole;

pub use encode::{PictureType, encode};
pub use erase::{Erasure, Filling};
pub use pack::Conversion;
#[cfg(target_arch = "x86_64")]
use pack::Formula;
pub use picture::Input;
pub(crate) use picture::{jpeg_size, upright_size};
pub use plan::{Choice, PicturePlan};
pub(crate) use rare::in_common_format;
pub use render::{Decoded, Header, Renderer};
pub use transform::{Crop, Interpolation, Layout, Mode, Size, Transform, Viewing};
pub use whole::{decode_colours, decode_stored};
