//! Finds the CUDA driver, and runs calls in a device's primary context, the one that torch uses.

use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};
use tarfeed::{Error, ErrorKind, Result};

const USE_CPU: &str = "or use the device \"cpu\" or \"auto\"";

pub(crate) type Driver<T> = std::result::Result<T, DriverError>;

/// Returns how many devices there are, or why there are none.
pub(crate) fn device_count() -> Result<usize> {
    // SAFETY: this loads the driver's library, which is meant to be loaded so. Any other call would
    // panic if it is missing.
    if !unsafe { sys::is_culib_present() } {
        let cause = "there is no CUDA driver on this machine (libcuda.so was not found)";
        return Err(Error::new(ErrorKind::Device, cause, format!("install NVIDIA's driver, {USE_CPU}")));
    }
    let count = result::init().and_then(|()| result::device::get_count());
    count.map(|count| count as usize).map_err(|error| failure("start CUDA", error))
}

/// A device's primary context.
pub(crate) struct Context {
    device: sys::CUdevice,
    raw: sys::CUcontext,
}

// SAFETY: a context may be made current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(crate) fn new(ordinal: usize) -> Result<Arc<Self>> {
        let count = device_count()?;
        if ordinal >= count {
            let cause = format!("there is no device cuda:{ordinal}, since CUDA sees {count} in all");
            return Err(Error::new(
                ErrorKind::Device,
                cause,
                format!("check CUDA_VISIBLE_DEVICES, {USE_CPU}"),
            ));
        }
        let context = result::device::get(ordinal as i32).and_then(|device| {
            // SAFETY: the device came from the driver.
            Ok(Self { device, raw: unsafe { result::primary_ctx::retain(device) }? })
        });
        context.map(Arc::new).map_err(|error| failure("open the CUDA device", error))
    }

    /// Runs `calls` in this context, and leaves the thread as it was. `action` completes "cannot ...".
    pub(crate) fn run<T>(&self, action: &str, calls: impl FnOnce() -> Driver<T>) -> Result<T> {
        // Without this, our allocations and waits would spoil a CUDA graph that another thread is capturing.
        let mut capture_mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let mut popped = std::ptr::null_mut();
        // SAFETY: the context is retained, and the pointers are to locals.
        let outcome = unsafe {
            sys::cuCtxPushCurrent_v2(self.raw).result().and_then(|()| {
                sys::cuThreadExchangeStreamCaptureMode(&mut capture_mode);
                let outcome = calls();
                sys::cuThreadExchangeStreamCaptureMode(&mut capture_mode);
                sys::cuCtxPopCurrent_v2(&mut popped);
                outcome
            })
        };
        outcome.map_err(|error| failure(action, error))
    }

    pub(crate) fn device_name(&self) -> Result<String> {
        self.run("read the GPU's name", || result::device::get_name(self.device))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once, and all that lives in it holds an `Arc` of this.
        _ = unsafe { result::primary_ctx::release(self.device) };
    }
}

fn failure(action: &str, error: DriverError) -> Error {
    let remedy = match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => "use a smaller batch_size or prefetch".into(),
        CUresult::CUDA_ERROR_NO_DEVICE => format!("check nvidia-smi and CUDA_VISIBLE_DEVICES, {USE_CPU}"),
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => "update NVIDIA's driver to 525 or later".into(),
        CUresult::CUDA_ERROR_NOT_INITIALIZED => {
            "CUDA does not survive a fork, so start processes with spawn".into()
        }
        _ => format!("an earlier kernel of the program may be at fault; check nvidia-smi, {USE_CPU}"),
    };
    let words = error.error_string().map_or("unknown error".into(), |words| words.to_string_lossy());
    Error::new(ErrorKind::Device, format!("cannot {action}: {words} (CUDA error {})", error.0 as u32), remedy)
}
