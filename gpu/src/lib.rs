//! Delivers tarfeed's batches to a CUDA device.
//!
//! Give a [`Gpu`] to [`tarfeed::LoaderBuilder::memory`]. Workers then write bytes into pinned memory,
//! which is copied to the device ahead of need, and [`deliver`] finishes each array in memory of the
//! caller's, on a stream of the caller's. The driver is loaded at run time.
//!
//! - `context` finds the driver, and runs calls in a device's primary context.
//! - `resources` owns streams, events and memory.
//! - `staging` has the pinned slots, and the waits that make reusing them safe.
//! - `kernel` launches the conversion of bytes to an image's final elements.
//! - `receiver` takes deliveries for a benchmark, which has no GPU framework.
//!
//! Invariant: a delivered array equals the CPU's to the bit, and no slot is overwritten while the device reads it.

mod context;
mod kernel;
mod receiver;
mod resources;
mod staging;

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use context::Context;
use kernel::{Kernel, Module};
pub use receiver::Receiver;
use resources::Stream;
use staging::{Pool, Staged};
use tarfeed::memory::{BatchMemory, Buffer, BufferPool, Conversion};
use tarfeed::{Array, Error, ErrorKind, Result};

/// Returns how many CUDA devices there are, or an error that says why none can be used.
pub fn device_count() -> Result<usize> {
    context::device_count()
}

/// One CUDA device, with a copy stream of its own.
pub struct Gpu {
    context: Arc<Context>,
    copy_stream: Arc<Stream>,
    module: Arc<Module>,
}

impl Gpu {
    /// Opens the device `cuda:<ordinal>`.
    pub fn new(ordinal: usize) -> Result<Arc<Self>> {
        let context = Context::new(ordinal)?;
        Ok(Arc::new(Self {
            copy_stream: Arc::new(Stream::new(&context)?),
            module: Module::load(&context)?,
            context,
        }))
    }

    /// Returns the device's model.
    pub fn name(&self) -> Result<String> {
        self.context.device_name()
    }

    /// Returns a stream and memory to take deliveries in.
    pub fn receiver(&self) -> Result<Receiver> {
        Receiver::new(&self.context)
    }

    /// Measures the bytes a second that go through the slots, streams and events that batches take, with no decoding.
    #[doc(hidden)]
    pub fn measure_copy_rate(&self, batch_bytes: usize) -> Result<f64> {
        const IN_FLIGHT: usize = 3;
        const TIMED_ROUNDS: usize = 10;
        let pool = self.staging_pool(batch_bytes, None, IN_FLIGHT)?;
        let mut receiver = self.receiver()?;
        let address = receiver.reserve(batch_bytes)?;
        let run = |rounds: usize| {
            let started = Instant::now();
            let slots: Vec<Staged> = (0..IN_FLIGHT).map(|_| pool.stage(1)).collect::<Result<_>>()?;
            drop(slots);
            for _ in 0..rounds * IN_FLIGHT {
                let mut staged = pool.stage(1)?;
                staged.filled(1)?;
                // SAFETY: the receiver's memory is large enough, and it waits for its stream when dropped.
                unsafe { staged.deliver(address, receiver.stream.raw()) }?;
            }
            receiver.synchronize().map(|()| started.elapsed())
        };
        run(1)?;
        Ok((TIMED_ROUNDS * IN_FLIGHT * batch_bytes) as f64 / run(TIMED_ROUNDS)?.as_secs_f64())
    }

    fn staging_pool(&self, row_bytes: usize, conversion: Option<&Conversion>, spares: usize) -> Result<Pool> {
        let kernel = conversion
            .map(|conversion| Kernel::new(&self.module, &self.copy_stream, conversion))
            .transpose()?;
        Ok(Pool::new(self.context.clone(), self.copy_stream.clone(), kernel, row_bytes, spares))
    }
}

impl BatchMemory for Gpu {
    fn converts(&self) -> bool {
        true
    }

    fn pool(
        &self,
        row_bytes: usize,
        conversion: Option<&Conversion>,
        spares: usize,
    ) -> Result<Box<dyn BufferPool>> {
        Ok(Box::new(self.staging_pool(row_bytes, conversion, spares)?))
    }
}

/// Queues the writing of `array` to the device memory at `address`, on `stream` (a `CUstream`, or 0 for
/// the default one). It does not wait, and later work on that stream sees the array.
///
/// # Safety
/// `stream` must be a live stream of the array's device, and `address` must be aligned memory there of
/// at least [`Array::byte_len`] bytes that stays allocated until the stream has got this far.
pub unsafe fn deliver(array: Array, address: u64, stream: usize) -> Result<()> {
    let buffer: Box<dyn Any> = array.into_buffer();
    let staged = buffer.downcast::<Staged>().map_err(|_| {
        Error::new(
            ErrorKind::Usage,
            "the array was not made for a GPU",
            "build the loader with `memory(gpu)`",
        )
    })?;
    // SAFETY: the caller's promise is the same.
    unsafe { staged.deliver(address, stream as _) }
}
