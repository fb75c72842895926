//! Keeps calls of the user's functions from overlapping, since most tokenizers and transforms are not safe on threads.
//!
//! A lock is taken once for a chunk of samples, and before Python's own. Taking it for each call, under
//! the GIL, would make the threads hand both back and forth.

use std::cell::Cell;
use std::sync::{Arc, Condvar, Mutex};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use crate::fork::PerProcess;

use crate::error::{Error, Result};
use crate::sync::Unpoisoned;
use crate::value::foreign;

/// How often a thread that waits asks whether its work is still wanted.
const POLL: Duration = Duration::from_millis(50);

thread_local! {
    static WAITED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Returns how long this thread has waited for locks since it last asked.
pub fn take_time_waited() -> Duration {
    WAITED.take()
}

/// A lock that its holder may take again, that a wait for can be cancelled, and that is free after a fork.
#[derive(Default)]
pub struct CallLock(PerProcess<Holder>);

#[derive(Default)]
struct Holder {
    thread: Mutex<Option<ThreadId>>,
    left: Condvar,
}

/// A guard that frees the lock when it is dropped.
struct Held<'a>(&'a Holder);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        *self.0.thread.lock().unpoisoned() = None;
        self.0.left.notify_one();
    }
}

impl CallLock {
    /// Waits for the lock and returns its guard, or `None` if this thread holds it already.
    fn take(&self, is_wanted: &dyn Fn() -> bool) -> Result<Option<Held<'_>>> {
        let (holder, own) = (self.0.get(Holder::default), std::thread::current().id());
        loop {
            let (started, thread) = (Instant::now(), holder.thread.lock().unpoisoned());
            let waited =
                holder.left.wait_timeout_while(thread, POLL, |thread| thread.is_some_and(|it| it != own));
            let (mut thread, wait) = waited.unpoisoned();
            WAITED.set(WAITED.get() + started.elapsed());
            if !wait.timed_out() {
                return Ok(thread.replace(own).is_none().then(|| Held(holder)));
            }
            drop(thread);
            if !is_wanted() || crate::cancel::check_cancelled().is_err() {
                return Err(Error::stopped());
            }
        }
    }
}

/// The locks of the functions that one stage calls. With none, its calls run side by side.
#[derive(Clone, Default)]
pub struct CallLocks(Arc<[Arc<CallLock>]>);

impl FromIterator<Arc<CallLock>> for CallLocks {
    /// Sorts the locks, so that all threads take them in one order and none waits for another in a circle.
    fn from_iter<I: IntoIterator<Item = Arc<CallLock>>>(locks: I) -> Self {
        let mut locks = Vec::from_iter(locks);
        locks.sort_by_key(Arc::as_ptr);
        Self(locks.into())
    }
}

impl CallLocks {
    /// Runs `work` while no other thread calls these functions, and under the language's own lock.
    ///
    /// The caller must not hold that lock, which the thread that it waits for may need. `turn` is a lock that
    /// all stages of one reader take too, since their functions may share a tokenizer.
    pub fn during<T>(
        &self,
        turn: Option<&CallLock>,
        is_wanted: &dyn Fn() -> bool,
        work: impl FnOnce() -> T,
    ) -> Result<T> {
        let locks = turn.filter(|_| !self.0.is_empty()).into_iter().chain(self.0.iter().map(Arc::as_ref));
        let _held = locks.map(|lock| lock.take(is_wanted)).collect::<Result<Vec<_>>>()?;
        foreign::within(work)
    }
}

/// One of the user's functions, with the locks that its calls take.
pub struct Function<F: ?Sized> {
    /// The locks that a call takes.
    pub locks: CallLocks,
    /// The function.
    pub call: F,
}
