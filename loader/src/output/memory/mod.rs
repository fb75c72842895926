//! Where workers write batches. The default is ordinary memory; a GPU crate supplies pinned memory
//! through these traits, which are no part of the stable interface.

mod device;
mod host;

pub use device::{DeviceDecoder, DeviceRow, ImageSlot, Overlay, StagedPicture};
pub(crate) use host::HostMemory;

use std::sync::Arc;

use tarfeed_base::error::Result;
pub use tarfeed_base::value::array::Buffer;
pub use tarfeed_media::image::{Conversion, Erasure, Filling, device as plan};

/// A source of memory for the arrays of batches.
pub trait BatchMemory: Send + Sync {
    /// Returns whether it applies a [`Conversion`] itself. If so, workers write images as interleaved bytes.
    fn converts(&self) -> bool;

    /// Returns whether its device is to decode pictures.
    fn decodes(&self) -> bool {
        false
    }

    /// Returns the decoder for one loader's pools, if its device is to decode pictures. This must not wait.
    fn decoder(&self) -> Option<Arc<dyn DeviceDecoder>> {
        None
    }

    /// Returns a pool for one array of every batch, of which workers write up to `row_bytes` for each sample. It
    /// should keep at least `spares` returned buffers. This must not wait.
    fn pool(&self, row_bytes: usize, spares: usize) -> Result<Box<dyn BufferPool>>;
}

/// Hands out buffers, and takes them back when they are dropped.
pub trait BufferPool: Send + Sync {
    /// Returns a pool of the same buffers for rows that may be shorter, and that are then converted. This must not
    /// wait.
    fn for_rows(&self, row_bytes: usize, conversion: Option<&Conversion>) -> Box<dyn BufferPool>;

    /// Returns a buffer for at least `rows` samples that nothing else reads or writes. It may wait for a
    /// device, but only a moment for the holder of another buffer.
    fn take(&self, rows: usize) -> Result<Box<dyn Buffer>>;

    /// Has some images of one of its buffers overwritten after their conversion. They are in order, and are counted
    /// through all rows and views. Only a pool with a conversion is asked to.
    fn overlay(&self, _buffer: &mut dyn Buffer, _overlays: Vec<(usize, Overlay)>) -> Result<()> {
        Ok(())
    }
}
