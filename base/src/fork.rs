//! State that a forked child makes anew.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use once_cell::race::OnceBox;

/// Returns a number that changes in the child of a fork. Unlike the process's id, it takes no system call to read.
pub fn fork_generation() -> u32 {
    static FORKS: AtomicU32 = AtomicU32::new(0);
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    extern "C" fn count() {
        FORKS.fetch_add(1, Relaxed);
    }
    if !IS_WATCHED.load(Relaxed) {
        // SAFETY: the handler touches one atomic, which is allowed after a fork. Adding it twice does no harm.
        unsafe { libc::pthread_atfork(None, None, Some(count)) };
        IS_WATCHED.store(true, Relaxed);
    }
    FORKS.load(Relaxed)
}

/// A value for each process. A child never touches its parent's, whose threads are gone and whose locks may be
/// held for ever.
pub struct PerProcess<T>(OnceBox<(u32, T, PerProcess<T>)>);

impl<T> PerProcess<T> {
    /// Returns one that has no value yet.
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// Returns this process's value. Threads that race may each call `make`, and all get the same one.
    pub fn get(&self, make: impl Fn() -> T) -> &T {
        let (process, mut link) = (fork_generation(), self);
        loop {
            let (owner, value, next) = link.0.get_or_init(|| Box::new((process, make(), Self::new())));
            if *owner == process {
                return value;
            }
            link = next;
        }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.0.get().is_some_and(|(owner, ..)| *owner != fork_generation()) {
            std::mem::forget(std::mem::take(&mut self.0));
        }
    }
}
