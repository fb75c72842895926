//! Takes delivery of arrays for a benchmark, which has no GPU framework and does not read them.

use std::sync::Arc;

use tarfeed::{Array, Result};

use crate::context::Context;
use crate::resources::{DeviceMemory, Stream};

/// A stream, and device memory that holds the last array received.
pub struct Receiver {
    context: Arc<Context>,
    pub(crate) stream: Stream,
    memory: DeviceMemory,
}

impl Receiver {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            stream: Stream::new(context)?,
            memory: DeviceMemory::new(context, 0)?,
        })
    }

    /// Returns the address of `len` bytes that may be written in the order of the stream.
    pub(crate) fn reserve(&mut self, len: usize) -> Result<u64> {
        if self.memory.len < len {
            self.synchronize()?;
            self.memory = DeviceMemory::new(&self.context, len)?;
        }
        Ok(self.memory.address)
    }

    /// Queues the delivery of an array from this receiver's GPU, in place of the one before.
    pub fn receive(&mut self, array: Array) -> Result<()> {
        let address = self.reserve(array.byte_len())?;
        // SAFETY: the memory is large enough, and is freed only after the stream has been waited for.
        unsafe { crate::deliver(array, address, self.stream.raw() as usize) }
    }

    /// Waits until all that was received is there.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.synchronize()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        _ = self.synchronize();
    }
}
