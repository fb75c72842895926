//! Keeps a thread awake for a moment after it has answered.
//!
//! A program makes three or four requests for each file, some microseconds apart. Waking a CPU that has gone idle in
//! between takes longer than answering, above all in a virtual machine.

use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const LONGEST: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(crate) struct Linger {
    /// The connection to the kernel, once there is one.
    device: OnceLock<OwnedFd>,
    /// Whether a thread is at it. One is enough.
    is_taken: AtomicBool,
}

impl Linger {
    pub(crate) fn attach(&self, device: OwnedFd) {
        _ = self.device.set(device);
    }

    /// Returns when the next request has come or the moment is over. Other threads have the CPU if they want it.
    pub(crate) fn for_next_request(&self) {
        let Some(device) = self.device.get().filter(|_| !self.is_taken.swap(true, Relaxed)) else { return };
        let started = Instant::now();
        while poll(&mut [PollFd::new(device, PollFlags::IN)], Some(&Timespec::default())) == Ok(0)
            && started.elapsed() < LONGEST
        {
            std::thread::yield_now();
        }
        self.is_taken.store(false, Relaxed);
    }
}
