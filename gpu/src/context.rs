//! A device's primary context, the one that torch uses, and the kernels that are loaded in it.
//!
//! Both last as long as the process, since letting go of either would wait for all of the device's work.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::Mutex;

use tarfeed::internal::Unpoisoned;
use tarfeed::{Error, ErrorKind, Result};

use crate::driver::{self, Driver, Handle, Status, USE_CPU};

const RELAXED_CAPTURE: c_int = 2;
/// The most thread blocks in a grid's second dimension.
pub(crate) const MAX_GRID_HEIGHT: usize = 65_535;

/// What some calls to the driver give.
pub(crate) type Outcome<T = ()> = std::result::Result<T, Status>;

/// A device's primary context.
pub(crate) struct Context {
    driver: &'static Driver,
    ordinal: usize,
    device: c_int,
    raw: Handle,
    /// The modules that have been loaded, by their names.
    modules: Mutex<HashMap<&'static str, Handle>>,
}

/// One of the files in `kernels`.
#[derive(Clone, Copy)]
pub(crate) struct Module {
    pub(crate) name: &'static str,
    /// The PTX, which ends in a NUL.
    pub(crate) ptx: &'static str,
}

macro_rules! module {
    ($name:literal) => {
        $crate::context::Module {
            name: $name,
            ptx: concat!(include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name, ".ptx")), "\0"),
        }
    };
}
pub(crate) use module;

impl Context {
    pub(crate) fn of(ordinal: usize) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&Context>> = Mutex::new(Vec::new());
        // This fails in a forked child, before a lock that it may have inherited.
        let (driver, count) = driver::start()?;
        if ordinal >= count {
            let cause = format!("there is no device cuda:{ordinal}, since CUDA sees {count} in all");
            return Err(Error::new(
                ErrorKind::Device,
                cause,
                format!("check CUDA_VISIBLE_DEVICES, {USE_CPU}"),
            ));
        }
        let mut open = OPEN.lock().unpoisoned();
        if let Some(context) = open.iter().find(|context| context.ordinal == ordinal) {
            return Ok(context);
        }
        let (mut device, mut raw) = (0, 0);
        // SAFETY: these write only to the locals.
        let retained = unsafe {
            (driver.cuDeviceGet)(&mut device, ordinal as c_int)
                .ok()
                .and_then(|()| (driver.cuDevicePrimaryCtxRetain)(&mut raw, device).ok())
        };
        retained.map_err(|status| driver.failure("open the CUDA device", status))?;
        let context = Box::leak(Box::new(Self { driver, ordinal, device, raw, modules: Mutex::default() }));
        open.push(context);
        Ok(context)
    }

    /// Runs `calls` in this context, and leaves the thread as it was. `action` completes "cannot ...".
    pub(crate) fn run<T>(&self, action: &str, calls: impl FnOnce(&Driver) -> Outcome<T>) -> Result<T> {
        // Without this, our allocations and waits would spoil a CUDA graph that another thread is capturing.
        let (driver, mut capture_mode) = (self.driver, RELAXED_CAPTURE);
        // SAFETY: the context is retained.
        let outcome = unsafe {
            (driver.cuCtxPushCurrent_v2)(self.raw).ok().and_then(|()| {
                _ = (driver.cuThreadExchangeStreamCaptureMode)(&mut capture_mode);
                let outcome = calls(driver);
                _ = (driver.cuThreadExchangeStreamCaptureMode)(&mut capture_mode);
                _ = (driver.cuCtxPopCurrent_v2)(&mut 0);
                outcome
            })
        };
        outcome.map_err(|status| driver.failure(action, status))
    }

    pub(crate) fn device_name(&self) -> Result<String> {
        let mut name = [0; 256];
        // SAFETY: it writes no more than the length that it is given.
        self.run("read the GPU's name", |driver| unsafe {
            (driver.cuDeviceGetName)(name.as_mut_ptr(), name.len() as c_int, self.device).ok()
        })?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    /// Returns a kernel that runs in blocks of this many threads. The driver compiles a module the first time.
    pub(crate) fn kernel(&self, module: Module, name: &str, threads: u32) -> Result<Kernel> {
        let (name, mut modules, mut raw) =
            (CString::new(name).unwrap_or_default(), self.modules.lock().unpoisoned(), 0);
        // SAFETY: both strings end in a NUL.
        self.run("load tarfeed's kernels", |driver| unsafe {
            if !modules.contains_key(module.name) {
                (driver.cuModuleLoadData)(&mut raw, module.ptx.as_ptr().cast()).ok()?;
                modules.insert(module.name, raw);
            }
            (driver.cuModuleGetFunction)(&mut raw, modules[module.name], name.as_ptr()).ok()
        })?;
        Ok(Kernel { raw, threads })
    }
}

/// A kernel that has been loaded.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    raw: Handle,
    threads: u32,
}

impl Kernel {
    /// Returns how many of its blocks have a thread for each of `count` things.
    pub(crate) fn blocks_for(self, count: usize) -> usize {
        count.div_ceil(self.threads as usize)
    }

    /// Queues a run over a grid of blocks.
    ///
    /// # Safety
    /// Its context must be current. The arguments must be the bytes of its parameters, and all the memory that they
    /// lead it to must stay until it has run.
    pub(crate) unsafe fn launch<const N: usize>(
        self,
        driver: &Driver,
        (across, down): (usize, usize),
        stream: Handle,
        arguments: [&[u8]; N],
    ) -> Outcome {
        let arguments = arguments.map(|bytes| bytes.as_ptr().cast::<c_void>());
        let (x, y) = (across as u32, down as u32);
        // SAFETY: the caller's promise is the same.
        unsafe {
            (driver.cuLaunchKernel)(self.raw, x, y, 1, self.threads, 1, 1, 0, stream, arguments.as_ptr(), 0)
        }
        .ok()
    }
}
