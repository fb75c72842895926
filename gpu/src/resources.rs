//! Owned driver objects. cudarc's own track events for every buffer and cannot see torch's work, so
//! these track nothing, and their users say when the device has finished with them.

use std::ptr::NonNull;
use std::sync::Arc;

use cudarc::driver::{result, sys};
use tarfeed::Result;

use crate::context::Context;

/// A driver handle, which any thread may use.
#[derive(Clone, Copy)]
pub(crate) struct Handle<T>(pub(crate) T);

// SAFETY: the driver's calls are thread-safe, and a handle is never dereferenced here.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

/// An owned CUDA stream.
pub(crate) struct Stream {
    context: Arc<Context>,
    raw: Handle<sys::CUstream>,
}

impl Stream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let raw = context
            .run("create a stream", || result::stream::create(result::stream::StreamKind::NonBlocking))?;
        Ok(Self { context: context.clone(), raw: Handle(raw) })
    }

    pub(crate) fn raw(&self) -> sys::CUstream {
        self.raw.0
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.context.run("wait for the GPU", || unsafe { result::stream::synchronize(self.raw()) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is live. The driver lets its queued work finish.
        _ = self.context.run("destroy a stream", || unsafe { result::stream::destroy(self.raw()) });
    }
}

/// An owned CUDA event. Waiting for one that was never recorded returns at once.
pub(crate) struct Event {
    context: Arc<Context>,
    raw: Handle<sys::CUevent>,
}

impl Event {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        use sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
        // A thread that waits for it sleeps instead of spinning.
        let flags = CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32;
        let mut raw = std::ptr::null_mut();
        // SAFETY: writes only to `raw`.
        context.run("create an event", || unsafe { sys::cuEventCreate(&mut raw, flags) }.result())?;
        Ok(Self { context: context.clone(), raw: Handle(raw) })
    }

    pub(crate) fn raw(&self) -> sys::CUevent {
        self.raw.0
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.context.run("wait for the GPU", || unsafe { result::event::synchronize(self.raw()) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is live. Waits that are queued on it still work.
        _ = self.context.run("destroy an event", || unsafe { result::event::destroy(self.raw()) });
    }
}

/// Page-locked host memory, which the device copies from without the CPU.
pub(crate) struct Pinned {
    context: Arc<Context>,
    bytes: NonNull<[u8]>,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    pub(crate) fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        // Not write-combined, which would make moving rows within a batch very slow.
        // SAFETY: the driver returns at least `len` bytes, which are zeroed before anything reads them.
        let bytes = context.run("allocate pinned memory", || unsafe {
            let start = result::malloc_host(len.max(1), 0)?.cast::<u8>();
            start.write_bytes(0, len);
            Ok(NonNull::from(std::slice::from_raw_parts_mut(start, len)))
        })?;
        Ok(Self { context: context.clone(), bytes })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: it owns the bytes, and the device only reads them.
        unsafe { self.bytes.as_ref() }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { self.bytes.as_mut() }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc_host`, and its owner has waited for the copies from it.
        _ = self
            .context
            .run("free pinned memory", || unsafe { result::free_host(self.bytes.as_ptr().cast()) });
    }
}

/// An owned allocation on the device.
pub(crate) struct DeviceMemory {
    context: Arc<Context>,
    pub(crate) address: sys::CUdeviceptr,
    pub(crate) len: usize,
}

impl DeviceMemory {
    pub(crate) fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        // SAFETY: takes no pointers.
        let address = context.run("allocate GPU memory", || unsafe { result::malloc_sync(len.max(1)) })?;
        Ok(Self { context: context.clone(), address, len })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc_sync`, and its owner has waited for the work that uses it.
        _ = self.context.run("free GPU memory", || unsafe { result::free_sync(self.address) });
    }
}
