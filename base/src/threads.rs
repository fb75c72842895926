//! How many threads to use, and how they are started.

use std::thread::{Builder, JoinHandle};

use crate::error::{Error, Result, check_range};

/// For work that mostly waits for a server.
pub const FOR_NETWORK: usize = 32;
const MAX_THREADS: usize = 4096;
/// Users' functions run on these threads, and expect what a Python thread has.
const STACK_BYTES: usize = 8 << 20;

/// Returns a builder for a thread of this name, with room for the user's functions on its stack.
pub fn builder(name: &str) -> Builder {
    Builder::new().name(name.into()).stack_size(STACK_BYTES)
}

/// Starts such a thread.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    builder(name).spawn(body).map_err(|error| Error::io("start a thread", &error))
}

/// Runs `work` on this many threads at once, and waits for all of them.
pub fn each<T: Send>(threads: usize, work: impl Fn() -> Result<T> + Sync) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let start = |_| builder("tarfeed-index").spawn_scoped(scope, &work);
        let started: std::io::Result<Vec<_>> = (0..threads).map(start).collect();
        let started = started.map_err(|error| Error::io("start a thread", &error))?;
        started
            .into_iter()
            .map(|thread| thread.join().map_err(|_| Error::internal("a thread panicked"))?)
            .collect()
    })
}

/// For work that mostly waits for the disk, where it pays to have more threads than CPUs.
pub fn for_disk() -> usize {
    (std::thread::available_parallelism().map_or(1, usize::from) * 2).clamp(8, 32)
}

/// Returns the number of threads that was asked for, or else this rank's share of the CPUs.
pub fn checked(threads: Option<usize>) -> Result<usize> {
    let by_default = || crate::launcher::cpu_share().min(MAX_THREADS);
    check_range("threads", threads.unwrap_or_else(by_default), MAX_THREADS)
}
