//! Takes delivery of arrays where there is no GPU framework, as in the benchmark and the check at first use.

use std::sync::Arc;

use tarfeed::{Array, Result};

use crate::context::Context;
use crate::driver::Handle;
use crate::heap::{Event, Heap, Mirror, with_room};

/// A stream, and device memory that holds the last array received.
pub struct Receiver {
    heap: Arc<Heap>,
    memory: Option<Mirror>,
    received: Event,
}

impl Receiver {
    pub(crate) fn new(context: &'static Context) -> Result<Self> {
        let heap = Heap::new(context);
        Ok(Self { received: heap.event()?, memory: None, heap })
    }

    /// Lets `write` queue work on its stream that fills `len` bytes at an address.
    pub(crate) fn take(&mut self, len: usize, write: impl FnOnce(u64, Handle) -> Result<()>) -> Result<()> {
        let address = with_room(&mut self.memory, &self.heap, len)?.address;
        write(address, self.heap.run("create a stream", |_, stream| Ok(stream))?)?;
        self.heap.run("receive a batch", |driver, stream| self.received.record(driver, stream))
    }

    /// Queues the delivery of an array from this receiver's GPU, in place of the one before.
    pub fn receive(&mut self, array: Array) -> Result<()> {
        // SAFETY: the memory is large enough, and is freed only after `received`.
        self.take(array.byte_len(), |address, stream| unsafe { crate::deliver(array, address, stream) })
    }

    /// Waits until all that was received is there.
    pub fn synchronize(&self) -> Result<()> {
        self.received.wait()
    }

    /// Delivers an array, and returns what arrived on the device.
    pub(crate) fn read_back(mut self, array: Array) -> Result<Vec<u8>> {
        let len = array.byte_len();
        self.receive(array)?;
        let memory = with_room(&mut self.memory, &self.heap, len)?;
        // SAFETY: the bytes are read only after the wait.
        self.heap.run("copy from the GPU", |driver, stream| unsafe {
            memory.download(driver, len, stream)?;
            self.received.record(driver, stream)
        })?;
        self.received.wait().map(|()| memory.bytes_mut()[..len].to_vec())
    }
}
