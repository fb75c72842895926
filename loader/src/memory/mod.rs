//! Where workers write batches. The default is ordinary memory; a GPU crate supplies pinned memory
//! through these traits, which are no part of the stable interface.

mod host;

use std::any::Any;

pub(crate) use host::HostMemory;

use crate::error::Result;

/// A source of memory for the arrays of batches.
pub trait BatchMemory: Send + Sync {
    /// Whether it applies a [`Conversion`] itself. If so, workers write images as interleaved bytes.
    fn converts(&self) -> bool;

    /// A pool for one array of every batch, of which workers write `row_bytes` for each sample. It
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
    /// A buffer for at least `rows` samples that nothing else reads or writes. It may wait for a
    /// device, but never for the holder of another buffer.
    fn take(&self, rows: usize) -> Result<Box<dyn Buffer>>;
}

/// The memory of one array of one batch.
pub trait Buffer: Any + Send + Sync {
    /// Where workers write. A pool aligns it to 64 bytes.
    fn bytes_mut(&mut self) -> &mut [u8];

    /// Called once, on a worker, when the first `rows` samples have been written.
    fn filled(&mut self, rows: usize) -> Result<()>;

    /// The finished array, if it stays in host memory.
    fn on_host(&self) -> Option<&[u8]>;
}

/// Turns an image's interleaved bytes into its final elements and layout.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conversion {
    /// Pixels in an image.
    pub pixels: usize,
    /// Values in a pixel.
    pub channels: usize,
    /// Whether the result holds one channel after another.
    pub planar: bool,
    /// Bytes in an element of the result.
    pub element_size: usize,
    /// For each channel, the 256 elements that its bytes become. Every device uses this same table,
    /// which is why they agree to the bit.
    pub table: Vec<u8>,
    /// A faster way to the same elements.
    #[cfg(target_arch = "x86_64")]
    pub(crate) formula: Option<crate::image::Formula>,
}

impl Conversion {
    /// Converts one image on the CPU.
    pub(crate) fn apply(&self, bytes: &[u8], result: &mut [u8]) {
        for (at, element) in result.chunks_exact_mut(self.element_size).enumerate() {
            let (pixel, channel) = if self.planar {
                (at % self.pixels, at / self.pixels)
            } else {
                (at / self.channels, at % self.channels)
            };
            let entry = channel * 256 + usize::from(bytes[pixel * self.channels + channel]);
            element.copy_from_slice(&self.table[entry * self.element_size..][..self.element_size]);
        }
    }
}
