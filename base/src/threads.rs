//! How many threads to use, and how they are started.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{Builder, JoinHandle};

use crate::cancel::CancellationToken;
use crate::error::{Error, Result, check_range, guarded};

/// The number of threads for work that mostly waits for a server.
pub const FOR_NETWORK: usize = 32;
const MAX_THREADS: usize = 4096;
/// The size of a thread's stack. Users' functions run on these threads, and expect what a Python thread has.
const STACK_BYTES: usize = 8 << 20;

/// Returns a builder for a thread of this name, with room for the user's functions on its stack.
pub fn builder(name: &str) -> Builder {
    Builder::new().name(name.into()).stack_size(STACK_BYTES)
}

/// Starts such a thread.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    builder(name).spawn(body).map_err(|error| Error::io("start a thread", &error))
}

/// Returns what `work` gives for each number below `count`, worked out on at most this many threads.
///
/// Each thread has a state of its own. The first failure is returned, and cancels the work on the other threads.
pub fn map<State: Default, T: Send + Sync>(
    count: usize,
    threads: usize,
    work: impl Fn(&mut State, usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let results: Vec<_> = (0..count).map(|_| OnceLock::new()).collect();
    let (next, failure, stop) = (AtomicUsize::new(0), OnceLock::new(), CancellationToken::default());
    let run = || {
        let (_watch, mut state) = (stop.enter(), State::default());
        while let number = next.fetch_add(1, Relaxed)
            && let Some(result) = results.get(number).filter(|_| !stop.is_cancelled())
        {
            match guarded(|| work(&mut state, number)) {
                Ok(value) => _ = result.set(value),
                Err(error) => {
                    _ = failure.set(error);
                    stop.cancel();
                }
            }
        }
    };
    std::thread::scope(|scope| {
        // This thread works too, so the loop ends even where no other can be started.
        (1..threads.min(count)).for_each(|_| _ = builder("tarfeed-helper").spawn_scoped(scope, run));
        run();
    });
    failure
        .into_inner()
        .map_or_else(|| Ok(results.into_iter().filter_map(OnceLock::into_inner).collect()), Err)
}

/// Returns the number of threads for work that mostly waits for the disk, where it pays to have more than CPUs.
pub fn for_disk() -> usize {
    (std::thread::available_parallelism().map_or(1, usize::from) * 2).clamp(8, 32)
}

/// Returns the number of threads that was asked for, or else this rank's share of the CPUs.
pub fn checked(threads: Option<usize>) -> Result<usize> {
    let by_default = || crate::launcher::cpu_share().min(MAX_THREADS);
    check_range("threads", threads.unwrap_or_else(by_default), MAX_THREADS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cancel::check_cancelled;

    #[test]
    fn results_come_in_order() {
        assert_eq!(map(100, 4, |(), number| Ok(number * 2)).unwrap(), Vec::from_iter((0..200).step_by(2)));
    }

    #[test]
    fn a_failure_ends_the_waits_of_the_others_and_is_the_one_returned() {
        let work = |_: &mut (), number| -> Result<()> {
            if number == 2 {
                return Err(Error::usage("two", "avoid it"));
            }
            loop {
                check_cancelled()?;
                std::thread::yield_now();
            }
        };
        assert_eq!(map(100, 3, work).unwrap_err().cause(), "two");
    }
}
