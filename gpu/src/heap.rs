//! Owns the memory, events and stream of one loader, and frees them all together at the end.
//!
//! A free waits for all of a device's work. During training that would stall each rank at another step, and could hang
//! beside a collective. So memory that is outgrown stays until the loader is closed.
//!
//! Invariant: all queued work that uses a heap's memory is followed by the recording of one of its events.

use std::ffi::c_uint;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tarfeed::Result;
use tarfeed::internal::{Unpoisoned, check_cancelled};

use crate::context::{Context, Outcome};
use crate::driver::{Driver, Handle, Status};

const NON_BLOCKING: c_uint = 1;
const WITHOUT_TIMING: c_uint = 2;
/// The shortest and the longest sleep between two looks at an event. The driver's own wait cannot be cancelled.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(5));
/// How long closing waits for the device. After that the memory is left to the end of the process.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);

static RECLAIM: OnceLock<fn()> = OnceLock::new();

/// Names a function that makes a framework give its cached device memory back. It is called before an allocation fails.
pub fn on_out_of_memory(reclaim: fn()) {
    _ = RECLAIM.set(reclaim);
}

/// The driver's objects of one loader. Making it calls nothing.
pub(crate) struct Heap {
    pub(crate) context: &'static Context,
    owned: Mutex<Owned>,
}

#[derive(Default)]
struct Owned {
    stream: Option<Handle>,
    events: Vec<Handle>,
    pinned: Vec<usize>,
    device: Vec<u64>,
}

impl Heap {
    pub(crate) fn new(context: &'static Context) -> Arc<Self> {
        Arc::new(Self { context, owned: Mutex::default() })
    }

    /// Runs `calls` in its context, with its stream. `action` completes "cannot ...".
    pub(crate) fn run<T>(
        &self,
        action: &str,
        calls: impl FnOnce(&Driver, Handle) -> Outcome<T>,
    ) -> Result<T> {
        self.context.run(action, |driver| calls(driver, self.stream(driver)?))
    }

    fn stream(&self, driver: &Driver) -> Outcome<Handle> {
        let (mut owned, mut raw) = (self.owned.lock().unpoisoned(), 0);
        if owned.stream.is_none() {
            // SAFETY: writes only to `raw`.
            unsafe { (driver.cuStreamCreate)(&mut raw, NON_BLOCKING) }.ok()?;
        }
        Ok(*owned.stream.get_or_insert(raw))
    }

    pub(crate) fn event(self: &Arc<Self>) -> Result<Event> {
        let mut raw = 0;
        self.context.run("create an event", |driver| {
            // SAFETY: writes only to `raw`.
            unsafe { (driver.cuEventCreate)(&mut raw, WITHOUT_TIMING) }.ok()
        })?;
        self.owned.lock().unpoisoned().events.push(raw);
        Ok(Event { heap: self.clone(), raw })
    }

    /// Returns the address of memory on the device, which lasts as long as the heap.
    pub(crate) fn allocate(&self, len: usize) -> Result<u64> {
        let mut address = 0;
        self.context.run("allocate GPU memory", |driver| {
            // SAFETY: writes only to `address`.
            let mut attempt = || unsafe { (driver.cuMemAlloc_v2)(&mut address, len.max(1)) };
            match (attempt(), RECLAIM.get()) {
                (Status::OUT_OF_MEMORY, Some(reclaim)) => {
                    reclaim();
                    attempt().ok()
                }
                (status, _) => status.ok(),
            }
        })?;
        self.owned.lock().unpoisoned().device.push(address);
        Ok(address)
    }

    pub(crate) fn mirror(self: &Arc<Self>, len: usize) -> Result<Mirror> {
        let (address, mut start) = (self.allocate(len)?, std::ptr::null_mut());
        // It is not write-combined, which would make moving rows within a batch very slow.
        // SAFETY: the driver returns at least `len` bytes, which are zeroed before anything reads them.
        let bytes = self.context.run("allocate pinned memory", |driver| unsafe {
            (driver.cuMemHostAlloc)(&mut start, len.max(1), 0).ok()?;
            start.write_bytes(0, len);
            Ok(NonNull::from(std::slice::from_raw_parts_mut(start, len)))
        })?;
        self.owned.lock().unpoisoned().pinned.push(start as usize);
        Ok(Mirror { bytes, address, _heap: self.clone() })
    }

    /// Waits for the work before an event, for as long as `go_on` allows.
    fn wait(&self, event: Handle, go_on: impl Fn() -> Result<()>) -> Result<()> {
        // SAFETY: the event is live.
        let is_pending = |driver: &Driver| match unsafe { (driver.cuEventQuery)(event) } {
            Status::NOT_READY => Ok(true),
            status => status.ok().map(|()| false),
        };
        let started = Instant::now();
        while self.context.run("wait for the GPU", is_pending)? {
            go_on()?;
            std::thread::sleep((started.elapsed() / 16).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1));
        }
        Ok(())
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        let Owned { stream, events, pinned, device } = std::mem::take(self.owned.get_mut().unpoisoned());
        let started = Instant::now();
        let go_on =
            || if started.elapsed() < CLOSING_TIMEOUT { Ok(()) } else { Err(tarfeed::Error::stopped()) };
        if device.is_empty() && events.is_empty()
            || events.iter().any(|&event| self.wait(event, go_on).is_err())
        {
            return;
        }
        // SAFETY: all of these are live, no object refers to them, and the device has finished with them.
        _ = self.context.run("free GPU memory", |driver| unsafe {
            device.into_iter().try_for_each(|address| (driver.cuMemFree_v2)(address).ok())?;
            pinned.into_iter().try_for_each(|start| (driver.cuMemFreeHost)(start).ok())?;
            events.into_iter().try_for_each(|event| (driver.cuEventDestroy_v2)(event).ok())?;
            stream.into_iter().try_for_each(|stream| (driver.cuStreamDestroy_v2)(stream).ok())
        });
    }
}

/// A place in a stream. Waiting for one that was never recorded returns at once.
pub(crate) struct Event {
    heap: Arc<Heap>,
    raw: Handle,
}

impl Event {
    /// Waits on the host, unless this thread's work is cancelled.
    pub(crate) fn wait(&self) -> Result<()> {
        self.heap.wait(self.raw, check_cancelled)
    }

    /// Moves it to the end of a live stream of the current context.
    pub(crate) fn record(&self, driver: &Driver, stream: Handle) -> Outcome {
        // SAFETY: the event is live.
        unsafe { (driver.cuEventRecord)(self.raw, stream) }.ok()
    }

    /// Holds back later work on a live stream of the current context.
    pub(crate) fn hold_back(&self, driver: &Driver, stream: Handle) -> Outcome {
        // SAFETY: the event is live.
        unsafe { (driver.cuStreamWaitEvent)(stream, self.raw, 0) }.ok()
    }
}

/// Pinned memory, which the device copies from without the CPU, and as much memory on the device.
pub(crate) struct Mirror {
    bytes: NonNull<[u8]>,
    /// Where its twin is on the device.
    pub(crate) address: u64,
    _heap: Arc<Heap>,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for Mirror {}
// SAFETY: as above.
unsafe impl Sync for Mirror {}

impl Mirror {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Returns the pinned bytes. Its owner waits for the copies of them first.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: it owns the bytes.
        unsafe { self.bytes.as_mut() }
    }

    /// Returns some of the pinned bytes, for an owner that shares them out.
    pub(crate) fn part(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.len());
        std::ptr::slice_from_raw_parts_mut(
            self.bytes.as_ptr().cast::<u8>().wrapping_add(range.start),
            range.len(),
        )
    }

    /// Queues a copy to the device.
    ///
    /// # Safety
    /// The stream must be live and its context current. These bytes must not be written until the copy has run.
    pub(crate) unsafe fn upload(&self, driver: &Driver, range: Range<usize>, stream: Handle) -> Outcome {
        let (address, bytes) = (self.address + range.start as u64, self.part(range));
        // SAFETY: both sides hold the range.
        unsafe { (driver.cuMemcpyHtoDAsync_v2)(address, bytes.cast(), bytes.len(), stream) }.ok()
    }

    /// Queues a copy of the first `len` bytes from the device.
    ///
    /// # Safety
    /// The stream must be live and its context current. These bytes must not be touched until the copy has run.
    pub(crate) unsafe fn download(&self, driver: &Driver, len: usize, stream: Handle) -> Outcome {
        // SAFETY: both sides hold the range.
        unsafe { (driver.cuMemcpyDtoHAsync_v2)(self.part(0..len).cast(), self.address, len, stream) }.ok()
    }
}

/// Returns `mirror`, which is first replaced if it has fewer than `len` bytes. It doubles, since the old one stays.
pub(crate) fn with_room<'a>(
    mirror: &'a mut Option<Mirror>,
    heap: &Arc<Heap>,
    len: usize,
) -> Result<&'a mut Mirror> {
    let roomy = mirror.take().filter(|mirror| mirror.len() >= len);
    Ok(mirror.insert(roomy.map_or_else(|| heap.mirror(len.next_power_of_two()), Ok)?))
}
