//! Decodes a rectangle of a JPEG to pixels. It is a part of tarfeed, with no stable interface of its own.
//!
//! - `baseline` is our own decoder, which reads only the blocks under a rectangle, starting from seek points. It also
//!   cuts those blocks' bits out for a GPU.
//! - `kernels` has its inverse DCT, upsampling and colour conversion, in plain Rust, AVX2 and NEON.
//! - `decode` and `encode` call libjpeg-turbo, which reads every header and decodes what `baseline` declines.
//! - `frame` reads a baseline header, `code` is one Huffman code, and `padding` finds zeros after coded data.
//! - `transcode` has it rewrite progressive files as baseline ones.
//! - `handle` owns a libjpeg-turbo instance, and `markers` walks the segments before the first scan.
//!
//! Invariant: the pixels of a rectangle equal the same pixels of a full decode by libjpeg-turbo.

mod baseline;
mod code;
mod decode;
mod encode;
mod frame;
mod handle;
mod kernels;
mod markers;
mod padding;
mod transcode;

pub use baseline::{Decoder, Excerpt, Route, Segment, Strips, seal};
pub use code::CodeTable;
pub use decode::{Format, Jpeg, Rect, Region};
pub use encode::{Encoding, Subsampling, encode};
pub use kernels::Kernels;
pub use markers::size_and_exif;
pub use transcode::to_baseline;

/// Why a JPEG could not be decoded or encoded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file ends before the picture does.
    #[error("the JPEG is truncated")]
    Truncated,
    /// libjpeg-turbo refused the data, in these words.
    #[error("the JPEG is damaged ({0})")]
    Damaged(String),
    /// A valid JPEG with samples of this many bits.
    #[error("the JPEG has {0}-bit samples, and only 8-bit ones are supported")]
    Precision(i32),
    /// The caller's rectangle or buffer does not fit the picture.
    #[error("the rectangle does not fit the picture")]
    OutOfBounds,
    /// No memory was to be had for the pixels.
    #[error("there is not enough memory for the JPEG's pixels")]
    OutOfMemory,
}

/// Makes a reused buffer at least this long.
fn grow(buffer: &mut Vec<u8>, len: usize) -> Result<(), Error> {
    if buffer.len() < len {
        buffer.try_reserve_exact(len - buffer.len()).map_err(|_| Error::OutOfMemory)?;
        buffer.resize(len, 0);
    }
    Ok(())
}
