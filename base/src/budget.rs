//! What the whole process may take of the machine, however many datasets, loaders and threads it has.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::fork::PerProcess;

use crate::error::Result;

/// Work that takes less than this never waits.
const MIN_COUNTED_BYTES: u64 = 32 << 20;
/// The budget grows with the CPUs that can work at once, and not with the threads that ask.
const BYTES_PER_CPU: u64 = 64 << 20;
const MIN_BYTES: u64 = 768 << 20;
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
struct UnderWay {
    bytes: Mutex<u64>,
    freed: Condvar,
}

/// A share of the budget for large scratch memory, which is given back when this is dropped.
#[must_use]
pub struct Permit(Option<(&'static UnderWay, u64)>);

/// Waits until `bytes` more fit the budget, or nothing else is under way. A thread must hold one permit at a time.
pub fn wait_for_bytes(bytes: u64) -> Result<Permit> {
    static UNDER_WAY: PerProcess<(UnderWay, u64)> = PerProcess::new();
    if bytes < MIN_COUNTED_BYTES {
        return Ok(Permit(None));
    }
    let cpus = || std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let (under_way, limit) = UNDER_WAY.get(|| (UnderWay::default(), (cpus() * BYTES_PER_CPU).max(MIN_BYTES)));
    loop {
        let taken = under_way.bytes.lock().unwrap_or_else(PoisonError::into_inner);
        let waited =
            under_way.freed.wait_timeout_while(taken, POLL, |taken| *taken > 0 && *taken + bytes > *limit);
        let (mut taken, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if !wait.timed_out() {
            *taken += bytes;
            return Ok(Permit(Some((under_way, bytes))));
        }
        drop(taken);
        crate::cancel::check_stop()?;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((under_way, bytes)) = self.0 {
            *under_way.bytes.lock().unwrap_or_else(PoisonError::into_inner) -= bytes;
            under_way.freed.notify_all();
        }
    }
}

/// Returns what `ulimit -n` says. Connections and shards share that with the user's own program.
pub fn open_file_limit() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 0 };
    // SAFETY: writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur
}
