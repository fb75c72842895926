//! Pinned slots and their staging buffers, and the three waits that make reusing them safe:
//!
//! 1. The host waits for `copied` before workers write to the pinned memory again.
//! 2. The copy stream waits for `consumed` before it overwrites the staging buffer.
//! 3. The caller's stream waits for `copied` before it reads the staging buffer.

use std::sync::Arc;

use crossbeam_queue::ArrayQueue;
use cudarc::driver::sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
use cudarc::driver::{result, sys};
use tarfeed::Result;
use tarfeed::memory::{Buffer, BufferPool};

use crate::context::Context;
use crate::kernel::Kernel;
use crate::resources::{DeviceMemory, Event, Pinned, Stream};

/// Pinned memory, its staging buffer on the device, and the two events that guard them.
struct StagingSlot {
    pinned: Pinned,
    staging: DeviceMemory,
    copied: Event,
    consumed: Event,
}

impl StagingSlot {
    fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        Ok(Self {
            pinned: Pinned::new(context, len)?,
            staging: DeviceMemory::new(context, len)?,
            copied: Event::new(context)?,
            consumed: Event::new(context)?,
        })
    }
}

impl Drop for StagingSlot {
    fn drop(&mut self) {
        _ = self.copied.synchronize();
        _ = self.consumed.synchronize();
    }
}

struct Shared {
    // Dropped before `kernel`, since dropping a slot waits for the launches that read it.
    spares: ArrayQueue<StagingSlot>,
    kernel: Option<Kernel>,
    context: Arc<Context>,
    copy_stream: Arc<Stream>,
    row_bytes: usize,
}

/// The slots for one array of a loader's batches.
pub(crate) struct Pool(Arc<Shared>);

impl Pool {
    pub(crate) fn new(
        context: Arc<Context>,
        copy_stream: Arc<Stream>,
        kernel: Option<Kernel>,
        row_bytes: usize,
        spares: usize,
    ) -> Self {
        Self(Arc::new(Shared {
            spares: ArrayQueue::new(spares.max(1)),
            kernel,
            context,
            copy_stream,
            row_bytes,
        }))
    }

    pub(crate) fn stage(&self, rows: usize) -> Result<Staged> {
        let len = rows.saturating_mul(self.0.row_bytes);
        let slot = match self.0.spares.pop().filter(|slot| slot.staging.len >= len) {
            Some(slot) => slot,
            None => StagingSlot::new(&self.0.context, len)?,
        };
        slot.copied.synchronize()?;
        Ok(Staged { slot: Some(slot), pool: self.0.clone(), rows: 0 })
    }
}

impl BufferPool for Pool {
    fn take(&self, rows: usize) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(self.stage(rows)?))
    }
}

/// A slot that is in use for one array.
pub(crate) struct Staged {
    /// The slot, which is `None` only while being dropped.
    slot: Option<StagingSlot>,
    pool: Arc<Shared>,
    /// How many rows have been copied.
    rows: usize,
}

impl Staged {
    /// Queues the writing of the finished array to `result`.
    ///
    /// # Safety
    /// As for [`crate::deliver`].
    pub(crate) unsafe fn deliver(&self, result: u64, stream: sys::CUstream) -> Result<()> {
        let (Some(slot), 1..) = (&self.slot, self.rows) else { return Ok(()) };
        // SAFETY: the caller vouches for `result` and `stream`. The staging buffer holds `rows` rows, and
        // is neither overwritten nor freed before `consumed`.
        self.pool.context.run("deliver a batch on the GPU", || unsafe {
            result::stream::wait_event(stream, slot.copied.raw(), CU_EVENT_WAIT_DEFAULT)?;
            match &self.pool.kernel {
                Some(kernel) => {
                    kernel.launch(slot.staging.address, result, self.rows * self.pool.row_bytes, stream)?
                }
                None => result::memcpy_dtod_async(
                    result,
                    slot.staging.address,
                    self.rows * self.pool.row_bytes,
                    stream,
                )?,
            }
            result::event::record(slot.consumed.raw(), stream)
        })
    }
}

impl Buffer for Staged {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.slot.as_mut().map(|slot| slot.pinned.bytes_mut()).unwrap_or_default()
    }

    fn filled(&mut self, rows: usize) -> Result<()> {
        let (Some(slot), 1..) = (&self.slot, rows) else { return Ok(()) };
        let (bytes, stream) =
            (&slot.pinned.bytes()[..rows * self.pool.row_bytes], self.pool.copy_stream.raw());
        self.rows = rows;
        // SAFETY: both buffers hold `bytes`, and the pinned one is neither written nor freed before `copied`.
        self.pool.context.run("copy a batch to the GPU", || unsafe {
            result::stream::wait_event(stream, slot.consumed.raw(), CU_EVENT_WAIT_DEFAULT)?;
            result::memcpy_htod_async(slot.staging.address, bytes, stream)?;
            result::event::record(slot.copied.raw(), stream)
        })
    }

    fn on_host(&self) -> Option<&[u8]> {
        None
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            _ = self.pool.spares.push(slot);
        }
    }
}
