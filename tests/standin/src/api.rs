//! The functions of the driver's interface that tarfeed and its tests call, as cuda.h declares them.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::Duration;

use crate::controls::*;
use crate::device::{Device, Handle, Mark, Work, not_live};
use crate::memory::Bytes;
use crate::ptx::{self, Launch};
use crate::races::LANES;

const MAX_DEVICES: u64 = 8;
const NON_BLOCKING: c_uint = 1;
const RELAXED_CAPTURE: c_int = 2;

const OUT_OF_MEMORY: c_int = 2;
const NOT_INITIALIZED: c_int = 3;
const NO_DEVICE: c_int = 100;
const INVALID_DEVICE: c_int = 101;
const INVALID_CONTEXT: c_int = 201;
const NOT_FOUND: c_int = 500;
const NOT_READY: c_int = 600;
const ILLEGAL_ADDRESS: c_int = 700;

static ALL_DEVICES: LazyLock<Vec<Mutex<Device>>> =
    LazyLock::new(|| (0..MAX_DEVICES).map(|ordinal| Device::new(ordinal).into()).collect());
/// The process that started CUDA. A child that it forks cannot go on with it.
static STARTER: OnceLock<u32> = OnceLock::new();

thread_local! {
    /// The thread's stack of contexts. A context is its device's ordinal plus one.
    static CONTEXTS: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
    static CAPTURE_MODE: Cell<c_int> = const { Cell::new(0) };
}

enum Failure {
    /// An error code that a sound program can meet.
    Code(c_int),
    Fault(crate::Fault),
}

impl From<crate::Fault> for Failure {
    fn from(fault: crate::Fault) -> Self {
        Self::Fault(fault)
    }
}

fn require(holds: bool, fault: &str) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::Fault(fault.into())) }
}

fn holds_gil() -> bool {
    type Check = extern "C" fn() -> c_int;
    // SAFETY: Python's function of this name has this type, and a null pointer is `None`.
    static CHECK: LazyLock<Option<Check>> = LazyLock::new(|| unsafe {
        std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"PyGILState_Check".as_ptr()))
    });
    CHECK.is_some_and(|check| check() != 0)
}

fn on_device(ordinal: usize, call: impl FnOnce(&mut Device) -> Result<(), Failure>) -> c_int {
    CALLS_UNDER_GIL.add(holds_gil().into());
    if STARTER.get() != Some(&std::process::id()) {
        return NOT_INITIALIZED;
    }
    let Some(device) = ALL_DEVICES[..DEVICES.get() as usize].get(ordinal) else { return INVALID_DEVICE };
    let mut device = device.lock().unwrap();
    match (!device.has_failed).then(|| call(&mut device)) {
        Some(Ok(())) => 0,
        Some(Err(Failure::Code(code))) => code,
        Some(Err(Failure::Fault(fault))) => {
            eprintln!("stand-in: {fault}");
            device.has_failed = true;
            ILLEGAL_ADDRESS
        }
        None => ILLEGAL_ADDRESS,
    }
}

fn in_context(call: impl FnOnce(&mut Device) -> Result<(), Failure>) -> c_int {
    CONTEXTS
        .with_borrow(|stack| stack.last().copied())
        .map_or(INVALID_CONTEXT, |context| on_device(context - 1, call))
}

/// Makes a call that is forbidden while another thread captures a graph, as one is always taken to do.
fn beside_capture(call: impl FnOnce(&mut Device) -> Result<(), Failure>) -> c_int {
    in_context(|device| {
        require(
            CAPTURE_MODE.get() == RELAXED_CAPTURE,
            "this call would spoil another thread's capture of a graph",
        )?;
        call(device)
    })
}

/// Makes a call that waits for all of a device's work, and so for as long as that stalls.
fn blocking(call: impl FnOnce(&mut Device) -> Result<(), Failure>) -> c_int {
    while STALL.is_on() {
        std::thread::sleep(Duration::from_millis(10));
    }
    beside_capture(call)
}

fn enqueue(stream: Handle, work: Work) -> c_int {
    in_context(|device| Ok(device.enqueue(stream, work)?))
}

/// Reads a string that a caller has passed.
///
/// # Safety
/// It must end in a NUL, and outlive the result.
unsafe fn text<'a>(start: *const c_char) -> &'a str {
    // SAFETY: the caller's promise is the same.
    unsafe { CStr::from_ptr(start) }.to_str().expect("names and PTX are ASCII")
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_flags: c_uint) -> c_int {
    match () {
        _ if INIT_ERROR.is_on() => INIT_ERROR.get() as c_int,
        _ if !DEVICES.is_on() => NO_DEVICE,
        _ if *STARTER.get_or_init(std::process::id) != std::process::id() => NOT_INITIALIZED,
        _ => 0,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(code: c_int, words: &mut *const c_char) -> c_int {
    let known = [(OUT_OF_MEMORY, c"out of memory"), (NO_DEVICE, c"no device"), (ILLEGAL_ADDRESS, c"a fault")];
    *words = known.iter().find(|(own, _)| *own == code).map_or(c"refused", |(_, words)| words).as_ptr();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut c_int) -> c_int {
    *count = DEVICES.get() as c_int;
    on_device(0, |_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut c_int, ordinal: c_int) -> c_int {
    *device = ordinal;
    on_device(ordinal as usize, |_| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, len: c_int, _device: c_int) -> c_int {
    // SAFETY: the caller has room for `len` bytes.
    unsafe { libc::snprintf(name, len as usize, c"stand-in, not a GPU".as_ptr()) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut usize, ordinal: c_int) -> c_int {
    on_device(ordinal as usize, |device| {
        (device.is_retained, *context) = (true, ordinal as usize + 1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: usize) -> c_int {
    on_device(context.wrapping_sub(1), |device| {
        require(device.is_retained, "the context has not been retained")?;
        CONTEXTS.with_borrow_mut(|stack| stack.push(context));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(_popped: *mut usize) -> c_int {
    CONTEXTS.with_borrow_mut(Vec::pop).map_or(INVALID_CONTEXT, |_| 0)
}

#[unsafe(no_mangle)]
extern "C" fn cuThreadExchangeStreamCaptureMode(mode: &mut c_int) -> c_int {
    *mode = CAPTURE_MODE.replace(*mode);
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut u64, len: usize) -> c_int {
    beside_capture(|device| {
        require(len > 0, "an allocation has no bytes")?;
        if len as u64 > MEMORY.get().saturating_sub(device.memory.bytes_in_use()) {
            return Err(Failure::Code(OUT_OF_MEMORY));
        }
        *address = device.memory.allocate(len);
        ALLOCATIONS.add(1);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: &mut u64, len: usize, _flags: c_uint) -> c_int {
    beside_capture(|device| {
        require(len > 0, "an allocation has no bytes")?;
        // The driver's are aligned to pages, and the allocator's are not.
        let bytes = vec![0xAB; len + 4096];
        *address = (bytes.as_ptr() as u64).next_multiple_of(4096);
        device.pinned.insert(bytes.as_ptr() as u64, bytes);
        ALLOCATIONS.add(1);
        Ok(())
    })
}

/// Frees memory without running queued work first, so that work which still needs it is a fault.
#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> c_int {
    FREES.add(1);
    blocking(|device| require(device.memory.free(address), "freed memory was not allocated"))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> c_int {
    FREES.add(1);
    blocking(|device| {
        let start = device.pinned.keys().copied().find(|start| start.next_multiple_of(4096) == address);
        require(
            start.and_then(|start| device.pinned.remove(&start)).is_some(),
            "freed memory was not allocated",
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: &mut Handle, flags: c_uint) -> c_int {
    in_context(|device| {
        *stream = device.create_stream();
        require(flags == NON_BLOCKING, "the stream would wait for all work on the default stream")
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> c_int {
    in_context(|device| Ok(device.destroy_stream(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> c_int {
    blocking(|device| Ok(device.end_of(stream).and_then(|end| device.run_until(end))?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: c_uint) -> c_int {
    in_context(|device| {
        Ok(device.event(event).copied().and_then(|mark| device.enqueue(stream, Work::Wait(mark)))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: &mut Handle, _flags: c_uint) -> c_int {
    in_context(|device| {
        *event = device.new_handle();
        device.events.insert(*event, Mark::default());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> c_int {
    in_context(|device| Ok(device.events.remove(&event).map(drop).ok_or_else(|| not_live("event"))?))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> c_int {
    in_context(|device| {
        *device.event(event)? = device.end_of(stream)?;
        Ok(())
    })
}

/// Runs the work before an event. It is "not ready" the first time all the same, so that a caller must ask again.
#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> c_int {
    beside_capture(|device| {
        let mark = *device.event(event)?;
        if device.is_reached(mark) || SKIP_HOST.is_on() && device.copies_from_host(mark) {
            return Ok(());
        }
        if !STALL.is_on() {
            device.run_until(mark)?;
        }
        Err(Failure::Code(NOT_READY))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, len: usize, stream: Handle) -> c_int {
    BUS_BYTES.add(len as u64);
    enqueue(stream, Work::Upload { to, from, len })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, len: usize, stream: Handle) -> c_int {
    enqueue(stream, Work::Download { to, from, len })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, len: usize, stream: Handle) -> c_int {
    enqueue(stream, Work::Copy { to, from, len })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: &mut Handle, image: *const c_char) -> c_int {
    blocking(|device| {
        // SAFETY: PTX is passed as a string.
        let mut kernels = ptx::parse(unsafe { text(image) })?;
        if let Some(other) = SUBSTITUTE.as_deref().map(ptx::parse).transpose()?
            && other[0].name == kernels[0].name
        {
            kernels = other;
        }
        *module = device.new_handle();
        device.modules.insert(*module, kernels.into_iter().map(Arc::new).collect());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(kernel: &mut Handle, module: Handle, name: *const c_char) -> c_int {
    // SAFETY: the name is a string.
    let name = unsafe { text(name) };
    in_context(|device| {
        let kernels = device.modules.get(&module).ok_or_else(|| not_live("module"))?;
        let found =
            kernels.iter().find(|kernel| kernel.name == name).ok_or(Failure::Code(NOT_FOUND))?.clone();
        *kernel = device.new_handle();
        device.kernels.insert(*kernel, found);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    kernel: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    threads: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    arguments: *const *const u8,
    _extra: usize,
) -> c_int {
    LAUNCHES.add(1);
    in_context(|device| {
        let kernel = device.kernels.get(&kernel).ok_or_else(|| not_live("kernel"))?.clone();
        let fits = (1..1 << 31).contains(&grid_x) && (1..1 << 16).contains(&grid_y);
        require(
            fits && (1..=kernel.max_threads.unwrap_or(1024)).contains(&threads),
            "no GPU takes such a launch",
        )?;
        let is_plain = (grid_z, block_y, block_z, shared_bytes, threads as usize % LANES) == (1, 1, 1, 0, 0);
        require(is_plain, "the stand-in runs only flat grids of whole warps")?;
        // SAFETY: there is a pointer for each parameter, to a value of its size.
        let argument = |(n, &size)| unsafe { std::slice::from_raw_parts(*arguments.add(n), size) }.to_vec();
        let arguments = kernel.parameter_sizes.iter().enumerate().map(argument).collect();
        Ok(device
            .enqueue(stream, Work::Launch(Launch { kernel, grid: [grid_x, grid_y], threads, arguments }))?)
    })
}

/// Passes off host memory as the current device's, until `standin_take_back`.
#[unsafe(no_mangle)]
unsafe extern "C" fn standin_lend(start: *mut u8, len: usize) -> c_int {
    // SAFETY: the caller keeps the memory for that long, and leaves it alone while the stand-in runs.
    let bytes = Bytes::Lent(unsafe { std::slice::from_raw_parts_mut(start, len) });
    in_context(|device| {
        device.memory.insert(start as u64, len, bytes);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn standin_take_back(start: u64) -> c_int {
    in_context(|device| require(device.memory.free(start), "the memory was not lent"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn standin_get(name: *const c_char) -> u64 {
    // SAFETY: the name is a string.
    Control::named(unsafe { text(name) }).get()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn standin_set(name: *const c_char, value: u64) {
    // SAFETY: the name is a string.
    Control::named(unsafe { text(name) }).set(value);
}
