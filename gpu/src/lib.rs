//! Delivers tarfeed's batches to a CUDA device, and decodes JPEGs there.
//!
//! Give a [`Gpu`] to [`tarfeed::LoaderBuilder::memory`]. Workers then write bytes into pinned memory,
//! which is copied to the device ahead of need, and [`deliver`] finishes each array in memory of the
//! caller's, on a stream of the caller's. The driver is loaded at run time.
//!
//! - `driver` loads the driver, and `context` runs calls and kernels in a device's primary context.
//! - `heap` owns a loader's memory, events and stream.
//! - `staging` has the pinned slots, and the waits that make reusing them safe.
//! - `convert` turns bytes into an image's final elements.
//! - `decode` makes those bytes from JPEGs, and `self_check` tries that out first.
//! - `receiver` takes deliveries where there is no GPU framework.
//!
//! Invariant: a delivered array equals the CPU's to the bit, and no slot is overwritten while the device reads it.

mod context;
mod convert;
mod decode;
mod driver;
mod heap;
mod receiver;
mod self_check;
mod staging;

use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use context::Context;
use decode::Decoder;
use heap::Heap;
pub use heap::on_out_of_memory;
pub use receiver::Receiver;
use staging::{Pool, Staged};
use tarfeed::internal::Unpoisoned;
use tarfeed::memory::{BatchMemory, Buffer, BufferPool, DeviceDecoder};
use tarfeed::{Array, Result};

/// Returns how many CUDA devices there are, or an error that says why none can be used.
pub fn device_count() -> Result<usize> {
    driver::start().map(|(_, count)| count)
}

/// Returns whether there is a CUDA device. It is an error if there is a driver that does not work.
pub fn is_present() -> Result<bool> {
    if driver::is_absent() { Ok(false) } else { device_count().map(|count| count > 0) }
}

/// One CUDA device.
pub struct Gpu {
    context: &'static Context,
    converting: convert::Kernels,
    decoding: Option<decode::Kernels>,
    /// What the loaders that are open have allocated. It goes with the last of them.
    heap: Mutex<Weak<Heap>>,
}

impl Gpu {
    /// Opens the device `cuda:<ordinal>`, for pictures that the CPU decodes.
    pub fn new(ordinal: usize) -> Result<Arc<Self>> {
        Self::open(Context::of(ordinal)?, None)
    }

    /// Opens the device `cuda:<ordinal>`, and has it decode JPEGs, to the same bits as the CPU. The first call for a
    /// device checks that on a few pictures, and fails if any differs.
    pub fn with_decoding(ordinal: usize) -> Result<Arc<Self>> {
        static TRUSTED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
        let context = Context::of(ordinal)?;
        let gpu = Self::open(context, Some(decode::Kernels::load(context)?))?;
        if !TRUSTED.lock().unpoisoned().contains(&ordinal) {
            self_check::run(context, gpu.clone())?;
            TRUSTED.lock().unpoisoned().push(ordinal);
        }
        Ok(gpu)
    }

    fn open(context: &'static Context, decoding: Option<decode::Kernels>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            context,
            converting: convert::Kernels::load(context)?,
            decoding,
            heap: Mutex::default(),
        }))
    }

    /// Returns the device's model.
    pub fn name(&self) -> Result<String> {
        self.context.device_name()
    }

    /// Returns a stream and memory to take deliveries in.
    pub fn receiver(&self) -> Result<Receiver> {
        Receiver::new(self.context)
    }

    /// Measures the bytes a second that go through the slots, streams and events that batches take, with no decoding.
    #[doc(hidden)]
    pub fn measure_copy_rate(&self, batch_bytes: usize) -> Result<f64> {
        const IN_FLIGHT: usize = 3;
        const TIMED_ROUNDS: usize = 10;
        let (pool, mut receiver) = (Pool::new(self.heap(), self.converting, batch_bytes), self.receiver()?);
        let mut run = |rounds: usize| {
            let started = Instant::now();
            let slots: Vec<Staged> = (0..IN_FLIGHT).map(|_| pool.stage(1)).collect::<Result<_>>()?;
            drop(slots);
            for _ in 0..rounds * IN_FLIGHT {
                let mut staged = pool.stage(1)?;
                staged.filled(1)?;
                // SAFETY: the receiver's memory is large enough, and is freed only after its stream has been waited for.
                receiver.take(batch_bytes, |address, stream| unsafe { staged.deliver(address, stream) })?;
            }
            receiver.synchronize().map(|()| started.elapsed())
        };
        run(1)?;
        Ok((TIMED_ROUNDS * IN_FLIGHT * batch_bytes) as f64 / run(TIMED_ROUNDS)?.as_secs_f64())
    }

    fn heap(&self) -> Arc<Heap> {
        let mut shared = self.heap.lock().unpoisoned();
        let heap = shared.upgrade().unwrap_or_else(|| Heap::new(self.context));
        *shared = Arc::downgrade(&heap);
        heap
    }
}

impl BatchMemory for Gpu {
    fn converts(&self) -> bool {
        true
    }

    fn decodes(&self) -> bool {
        self.decoding.is_some()
    }

    fn decoder(&self) -> Option<Arc<dyn DeviceDecoder>> {
        Some(Arc::new(Decoder::new(self.heap(), self.decoding?)))
    }

    fn pool(&self, row_bytes: usize, _: usize) -> Result<Box<dyn BufferPool>> {
        Ok(Box::new(Pool::new(self.heap(), self.converting, row_bytes)))
    }
}

/// Queues the writing of `array` to the device memory at `address`, on `stream` (a `CUstream`, or 0 for
/// the default one). It does not wait, and later work on that stream sees the array.
///
/// # Safety
/// `stream` must be a live stream of the array's device, and `address` must be aligned memory there of
/// at least [`Array::byte_len`] bytes that stays allocated until the stream has got this far.
pub unsafe fn deliver(array: Array, address: u64, stream: usize) -> Result<()> {
    // SAFETY: the caller's promise is the same.
    unsafe { Staged::of(&mut *array.into_buffer())?.deliver(address, stream) }
}
