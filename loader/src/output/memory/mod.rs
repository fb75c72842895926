//! Where workers write batches. The default is ordinary memory; a GPU crate supplies pinned memory
//! through these traits, which are no part of the stable interface.

mod host;

pub(crate) use host::HostMemory;

use tarfeed_base::error::Result;
pub use tarfeed_base::value::array::Buffer;
pub use tarfeed_media::image::Conversion;

/// A source of memory for the arrays of batches.
pub trait BatchMemory: Send + Sync {
    /// Returns whether it applies a [`Conversion`] itself. If so, workers write images as interleaved bytes.
    fn converts(&self) -> bool;

    /// Returns a pool for one array of every batch, of which workers write `row_bytes` for each sample. It
    /// should keep up to `spares` returned buffers.
    fn pool(
        &self,
        row_bytes: usize,
        conversion: Option<&Conversion>,
        spares: usize,
    ) -> Result<Box<dyn BufferPool>>;
}

/// Hands out buffers, and takes them back when they are dropped.
pub trait BufferPool: Send + Sync {
    /// Returns a buffer for at least `rows` samples that nothing else reads or writes. It may wait for a
    /// device, but only a moment for the holder of another buffer.
    fn take(&self, rows: usize) -> Result<Box<dyn Buffer>>;
}
