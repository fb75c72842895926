//! Pinned slots and their staging buffers, and the three waits that make reusing them safe:
//!
//! 1. The host waits for `copied` before workers write to the pinned memory again.
//! 2. tarfeed's stream waits for `consumed` before it overwrites the staging buffer.
//! 3. The caller's stream waits for `copied` before it reads the staging buffer.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use once_cell::sync::OnceCell;
use tarfeed::internal::Unpoisoned;
use tarfeed::memory::{Buffer, BufferPool, Conversion, Overlay};
use tarfeed::{Error, ErrorKind, Result};

use crate::context::Outcome;
use crate::convert::{Converter, Kernels, Overlays};
use crate::driver::{Driver, Handle};
use crate::heap::{Event, Heap, Mirror};

/// Pinned memory with its staging buffer on the device, and the two events that guard them.
struct Slot {
    memory: Mirror,
    overlays: Overlays,
    copied: Event,
    consumed: Event,
}

/// The slots that several pools share.
struct Spares {
    slots: Mutex<VecDeque<Slot>>,
    /// The longest row of any of those pools.
    row_bytes: usize,
}

struct Shared {
    heap: Arc<Heap>,
    spares: Arc<Spares>,
    kernels: Kernels,
    conversion: Option<Conversion>,
    /// The conversion on the device. It is put there with the first slot, since making a pool must not wait.
    converter: OnceCell<Converter>,
    row_bytes: usize,
}

/// The slots for one array of a loader's batches.
pub(crate) struct Pool(Arc<Shared>);

impl Pool {
    pub(crate) fn new(heap: Arc<Heap>, kernels: Kernels, row_bytes: usize) -> Self {
        let spares = Arc::new(Spares { slots: Mutex::default(), row_bytes });
        Self(Arc::new(Shared {
            heap,
            spares,
            kernels,
            conversion: None,
            converter: OnceCell::new(),
            row_bytes,
        }))
    }

    pub(crate) fn sharing(&self, row_bytes: usize, conversion: Option<Conversion>) -> Self {
        let (heap, spares, kernels) = (self.0.heap.clone(), self.0.spares.clone(), self.0.kernels);
        Self(Arc::new(Shared { heap, spares, kernels, conversion, converter: OnceCell::new(), row_bytes }))
    }

    pub(crate) fn stage(&self, rows: usize) -> Result<Staged> {
        let Shared { heap, spares, kernels, conversion, converter, .. } = &*self.0;
        if let Some(conversion) = conversion {
            converter.get_or_try_init(|| Converter::new(heap, *kernels, conversion))?;
        }
        let (len, spare) =
            (rows.saturating_mul(spares.row_bytes), spares.slots.lock().unpoisoned().pop_front());
        let mut slot = match spare {
            Some(slot) if slot.memory.len() >= len => slot,
            // What is outgrown stays in the heap, so sizes must not creep up.
            outgrown => Slot {
                memory: heap.mirror(len.max(outgrown.map_or(0, |slot| 2 * slot.memory.len())))?,
                overlays: Overlays::default(),
                copied: heap.event()?,
                consumed: heap.event()?,
            },
        };
        slot.overlays.clear();
        let staged = Staged { slot: Some(slot), pool: self.0.clone(), rows: 0, made_on_device: Vec::new() };
        staged.slot.iter().try_for_each(|slot| slot.copied.wait()).map(|()| staged)
    }
}

impl BufferPool for Pool {
    fn for_rows(&self, row_bytes: usize, conversion: Option<&Conversion>) -> Box<dyn BufferPool> {
        Box::new(self.sharing(row_bytes, conversion.cloned()))
    }

    fn take(&self, rows: usize) -> Result<Box<dyn Buffer>> {
        Ok(Box::new(self.stage(rows)?))
    }

    fn overlay(&self, buffer: &mut dyn Buffer, overlays: Vec<(usize, Overlay)>) -> Result<()> {
        Staged::of(buffer)?.slot.iter_mut().try_for_each(|slot| slot.overlays.set(&self.0.heap, &overlays))
    }
}

/// A slot that is in use for one array.
pub(crate) struct Staged {
    /// The slot, which is `None` only while being dropped.
    slot: Option<Slot>,
    pool: Arc<Shared>,
    /// How many rows have been filled.
    rows: usize,
    /// The rows that kernels have written, in order. They are not copied from the host.
    pub(crate) made_on_device: Vec<usize>,
}

impl Staged {
    pub(crate) fn of(buffer: &mut dyn Buffer) -> Result<&mut Self> {
        (buffer as &mut dyn Any).downcast_mut().ok_or_else(|| {
            Error::new(
                ErrorKind::Usage,
                "the array was not made for a GPU",
                "build the loader with `memory(gpu)`",
            )
        })
    }

    /// Returns where a row is in the staging buffer.
    pub(crate) fn row_address(&self, row: usize) -> u64 {
        self.slot.as_ref().map_or(0, |slot| slot.memory.address) + (row * self.pool.row_bytes) as u64
    }

    /// Holds back a stream until it may write to the staging buffer.
    pub(crate) fn await_last_delivery(&self, driver: &Driver, stream: Handle) -> Outcome {
        self.slot.iter().try_for_each(|slot| slot.consumed.hold_back(driver, stream))
    }

    /// Queues the writing of the finished array to `result`.
    ///
    /// # Safety
    /// As for [`crate::deliver`].
    pub(crate) unsafe fn deliver(&self, result: u64, stream: Handle) -> Result<()> {
        let (Some(slot), len @ 1..) = (&self.slot, self.rows * self.pool.row_bytes) else { return Ok(()) };
        let source = slot.memory.address;
        // SAFETY: the caller vouches for `result` and `stream`. The staging buffer holds `len` bytes, and
        // is neither overwritten nor freed before `consumed`.
        self.pool.heap.context.run("deliver a batch on the GPU", |driver| unsafe {
            slot.copied.hold_back(driver, stream)?;
            match self.pool.converter.get() {
                Some(converter) => converter.launch(driver, (source, len), &slot.overlays, result, stream)?,
                None => (driver.cuMemcpyDtoDAsync_v2)(result, source, len, stream).ok()?,
            }
            slot.consumed.record(driver, stream)
        })
    }
}

impl Buffer for Staged {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.slot.as_mut().map(|slot| slot.memory.bytes_mut()).unwrap_or_default()
    }

    fn filled(&mut self, rows: usize) -> Result<()> {
        self.rows = rows;
        let (Some(slot), 1.., row_bytes) = (&self.slot, rows, self.pool.row_bytes) else { return Ok(()) };
        let starts = [0].into_iter().chain(self.made_on_device.iter().map(|row| row + 1));
        let ends = self.made_on_device.iter().copied().chain([rows]);
        let from_host = starts.zip(ends).map(|(start, end)| start * row_bytes..end * row_bytes);
        // SAFETY: the pinned memory is neither written nor freed before `copied`.
        self.pool.heap.run("copy a batch to the GPU", |driver, stream| unsafe {
            self.await_last_delivery(driver, stream)?;
            for bytes in from_host.filter(|bytes| !bytes.is_empty()) {
                slot.memory.upload(driver, bytes, stream)?;
            }
            slot.overlays.upload(driver, stream)?;
            slot.copied.record(driver, stream)
        })
    }

    fn on_host(&self) -> Option<&[u8]> {
        None
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.pool.spares.slots.lock().unpoisoned().extend(self.slot.take());
    }
}
