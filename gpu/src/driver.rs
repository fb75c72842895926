//! Loads the CUDA driver, and turns its codes into errors.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;
use tarfeed::{Error, ErrorKind, Result};

/// The driver's own name. `libcuda.so` may be the toolkit's stub, which would then be given to torch too.
const LIBRARY: &str = "libcuda.so.1";
pub(crate) const USE_CPU: &str = "or use the device \"cpu\"";

/// A context, stream, event, module or kernel. The driver's pointers are never followed here.
pub(crate) type Handle = usize;

/// What a call to the driver returns.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(crate) struct Status(c_int);

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The driver's functions, as cuda.h declares them.
        #[allow(non_snake_case)]
        pub(crate) struct Driver {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> Status,)*
            _library: Library,
        }

        impl Driver {
            fn of(library: Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: each function has this type, and the library stays loaded beside it.
                Ok(Self { $($name: *unsafe { library.get(stringify!($name)) }?,)* _library: library })
            }
        }
    };
}

functions! {
    cuInit(c_uint);
    cuGetErrorString(Status, &mut *const c_char);
    cuDeviceGetCount(&mut c_int);
    cuDeviceGet(&mut c_int, c_int);
    cuDeviceGetName(*mut u8, c_int, c_int);
    cuDevicePrimaryCtxRetain(&mut Handle, c_int);
    cuCtxPushCurrent_v2(Handle);
    cuCtxPopCurrent_v2(&mut Handle);
    cuThreadExchangeStreamCaptureMode(&mut c_int);
    cuMemAlloc_v2(&mut u64, usize);
    cuMemFree_v2(u64);
    cuMemHostAlloc(&mut *mut u8, usize, c_uint);
    cuMemFreeHost(usize);
    cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, Handle);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuStreamCreate(&mut Handle, c_uint);
    cuStreamDestroy_v2(Handle);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuEventCreate(&mut Handle, c_uint);
    cuEventDestroy_v2(Handle);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuModuleLoadData(&mut Handle, *const c_char);
    cuModuleGetFunction(&mut Handle, Handle, *const c_char);
    cuLaunchKernel(Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle, *const *const c_void, usize);
}

/// The driver, or why it cannot be had.
static DRIVER: LazyLock<std::result::Result<Driver, String>> = LazyLock::new(|| {
    // SAFETY: the driver's library is meant to be loaded so.
    let loaded = unsafe { Library::new(LIBRARY) }.and_then(Driver::of);
    loaded.map_err(|error| std::error::Error::source(&error).unwrap_or(&error).to_string())
});

/// Starts CUDA. Returns the driver and the number of devices, or why there are none.
pub(crate) fn start() -> Result<(&'static Driver, usize)> {
    let driver = DRIVER.as_ref().map_err(|reason| {
        let cause = match is_absent() {
            true => format!("there is no CUDA driver on this machine ({LIBRARY} was not found)"),
            false => format!("the CUDA driver cannot be loaded: {reason}"),
        };
        Error::new(ErrorKind::Device, cause, format!("install NVIDIA's driver 525 or later, {USE_CPU}"))
    })?;
    let mut count = 0;
    // SAFETY: these write only to `count`.
    let started =
        unsafe { (driver.cuInit)(0).ok().and_then(|()| (driver.cuDeviceGetCount)(&mut count).ok()) };
    started.map(|()| (driver, count as usize)).map_err(|status| driver.failure("start CUDA", status))
}

/// Returns whether the machine has no driver or no device, as opposed to a driver that is broken.
pub(crate) fn is_absent() -> bool {
    match &*DRIVER {
        // SAFETY: takes no pointers.
        Ok(driver) => Status::NO_DEVICE == unsafe { (driver.cuInit)(0) },
        // The message begins with the file that is missing, which may be one that the driver needs. Its other
        // words depend on the locale.
        Err(reason) => reason.starts_with(&format!("{LIBRARY}: ")),
    }
}

impl Status {
    pub(crate) const OUT_OF_MEMORY: Self = Self(2);
    const NO_DEVICE: Self = Self(100);
    pub(crate) const NOT_READY: Self = Self(600);

    pub(crate) fn ok(self) -> std::result::Result<(), Self> {
        if self.0 == 0 { Ok(()) } else { Err(self) }
    }

    fn remedy(self) -> String {
        let advice = match self.0 {
            2 => return "use a smaller batch_size or prefetch".into(),
            3 => return "CUDA does not survive a fork, so start processes with spawn".into(),
            34 => "the toolkit's stub was loaded, so take its stubs folder out of LD_LIBRARY_PATH",
            46 => "another process may hold the GPU in exclusive mode; check nvidia-smi",
            100 => "check nvidia-smi and CUDA_VISIBLE_DEVICES",
            209 | 218 => "use a Pascal or newer GPU",
            221 | 223 => "the driver's PTX compiler is missing or switched off; check CUDA_DISABLE_PTX_JIT",
            222 => "update NVIDIA's driver to 525 or later",
            802 => "start nvidia-fabricmanager",
            803 | 804 => "the driver's library does not match its kernel module; reboot or reinstall it",
            700..=719 => "an earlier kernel of the program may be at fault; check nvidia-smi",
            _ => "check nvidia-smi",
        };
        format!("{advice}, {USE_CPU}")
    }
}

impl Driver {
    /// Returns the error for a failed call. `action` completes "cannot ...".
    pub(crate) fn failure(&self, action: &str, status: Status) -> Error {
        let mut words = std::ptr::null();
        // SAFETY: where it succeeds, it points `words` to a string that lasts.
        let words =
            unsafe { (self.cuGetErrorString)(status, &mut words).ok().map(|()| CStr::from_ptr(words)) };
        let words = words.unwrap_or(c"unknown error").to_string_lossy();
        Error::new(
            ErrorKind::Device,
            format!("cannot {action}: {words} (CUDA error {})", status.0),
            status.remedy(),
        )
    }
}
