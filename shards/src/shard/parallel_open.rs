//! Opens many shards on several threads.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;

use super::{Opener, ShardSlot};
use tarfeed_base::error::{Error, ErrorKind, Result, guarded};
use tarfeed_base::threads;

const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// How far opening has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OpenProgress {
    /// Shards that are ready.
    pub shards_done: usize,
    /// Shards in all.
    pub shards: usize,
    /// Bytes of the shards that had to be scanned, so far.
    pub bytes_scanned: u64,
}

/// Opens the shards for good, and calls `report` on this thread several times a second. Of several bad shards, the
/// error names the first.
pub fn open_all(
    slots: &[&ShardSlot],
    opener: &Opener,
    mut report: impl FnMut(OpenProgress) -> ControlFlow<()>,
) -> Result<()> {
    let (next, done, scanned) = Default::default();
    let failures = slots.iter().map(|_| OnceLock::new()).collect();
    let work = Work { slots, opener, failures, next, done, scanned, wanted: Arc::new(slots.len().into()) };
    let is_remote = slots.iter().any(|slot| slot.location.is_remote());
    let threads = if is_remote { threads::FOR_NETWORK } else { threads::for_disk() }.min(slots.len());
    std::thread::scope(|scope| {
        let (running, finished) = crossbeam_channel::bounded::<()>(0);
        for started in 0..threads {
            let (work, running) = (&work, running.clone());
            let spawned = threads::builder("tarfeed-index").spawn_scoped(scope, move || {
                work.run();
                drop(running);
            });
            if let (Err(error), 0) = (spawned, started) {
                return Err(Error::io("start a thread", &error));
            }
        }
        drop(running);
        while finished.recv_timeout(REPORT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if report(work.progress()).is_break() {
                work.wanted.store(0, Relaxed);
                return Err(interrupted());
            }
        }
        Ok(())
    })?;
    work.failures.into_iter().find_map(OnceLock::into_inner).map_or(Ok(()), Err)
}

struct Work<'a> {
    slots: &'a [&'a ShardSlot],
    opener: &'a Opener,
    failures: Vec<OnceLock<Error>>,
    next: AtomicUsize,
    done: AtomicUsize,
    scanned: AtomicU64,
    /// How many shards are wanted, from the front. After a failure, earlier ones are finished in case they fail too.
    wanted: Arc<AtomicUsize>,
}

impl Work<'_> {
    fn run(&self) {
        loop {
            let (number, wanted) = (self.next.fetch_add(1, Relaxed), self.wanted.clone());
            let is_unwanted = move || number >= wanted.load(Relaxed);
            if is_unwanted() {
                return;
            }
            let _watch = tarfeed_base::cancel::cancel_when(is_unwanted);
            let progress = |bytes| _ = self.scanned.fetch_add(bytes, Relaxed);
            if let Err(error) = guarded(|| self.slots[number].pin(self.opener, &progress)) {
                self.wanted.fetch_min(number, Relaxed);
                _ = self.failures[number].set(error);
            }
            self.done.fetch_add(1, Relaxed);
        }
    }

    fn progress(&self) -> OpenProgress {
        let (shards_done, bytes_scanned) = (self.done.load(Relaxed), self.scanned.load(Relaxed));
        OpenProgress { shards_done, shards: self.slots.len(), bytes_scanned }
    }
}

fn interrupted() -> Error {
    Error::new(
        ErrorKind::Interrupted,
        "indexing was stopped",
        "open the data again to go on where it left off",
    )
}
