//! The worker threads, which serve a loader's batches, plain iteration, `select` and a stream's `cache` alike.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::Result;
use tarfeed_base::{call_lock, threads};

use super::stats::Clocks;
use crate::dataset::{Work, Workers};
use crate::output::Pools;

/// How long closing waits. A thread that is stuck on a dead disk for longer is left to end by itself.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// The threads of one reader. They end by themselves once nobody can give them work.
pub(crate) struct Pool {
    threads: Vec<JoinHandle<()>>,
    /// The sender that each thread holds a clone of until it ends.
    alive: Sender<()>,
    running: Receiver<()>,
    stop: CancellationToken,
}

impl Pool {
    /// Starts workers that report their time to `clocks`, and whose waits `stop` ends.
    pub(crate) fn start(
        threads: usize,
        clocks: &Arc<Clocks>,
        stop: CancellationToken,
    ) -> Result<(Self, Workers)> {
        let ((alive, running), (workers, queue)) = (crossbeam_channel::bounded(0), Workers::new(threads));
        let mut pool = Self { threads: Vec::new(), alive, running, stop };
        for _ in 0..threads {
            let (queue, clocks) = (queue.clone(), clocks.clone());
            pool.spawn("tarfeed-decode", move || serve(&queue, &clocks))?;
        }
        Ok((pool, workers))
    }

    /// Starts one more thread, which is stopped and waited for with the workers.
    pub(super) fn spawn(&mut self, name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
        let (alive, stop) = (self.alive.clone(), self.stop.clone());
        self.threads.push(threads::spawn(name, move || {
            let _watch = stop.enter();
            body();
            drop(alive);
        })?);
        Ok(())
    }

    /// Tells the threads to end, and adds them to those that `closing` waits for.
    pub(super) fn retire(self, closing: &mut Closing) {
        self.stop.cancel();
        closing.threads.retain(|(_, running)| running.try_recv() != Err(TryRecvError::Disconnected));
        closing.threads.push((self.threads, self.running));
    }
}

fn serve(queue: &Receiver<Work>, clocks: &Clocks) {
    loop {
        let work = queue.try_recv().or_else(|_| {
            let before = clocks.fetching.nanos();
            let work = queue.recv();
            clocks.starved.fetch_add(clocks.fetching.nanos().saturating_sub(before), Relaxed);
            work
        });
        let Ok(work) = work else { return };
        let started = Instant::now();
        // A panic drops the work, and whoever waits for its result gets an error.
        let reading = catch_unwind(AssertUnwindSafe(work)).unwrap_or_default();
        let queued = call_lock::take_time_waited();
        let working = started.elapsed().saturating_sub(reading + queued);
        clocks.starved.fetch_add(reading.as_nanos() as u64, Relaxed);
        clocks.awaiting_function.fetch_add(queued.as_nanos() as u64, Relaxed);
        clocks.decoding.fetch_add(working.as_nanos() as u64, Relaxed);
    }
}

/// Threads that have been told to end. Dropping it waits for them, which must not be done while holding
/// a lock that the user's functions take.
#[derive(Default)]
pub struct Closing {
    threads: Vec<(Vec<JoinHandle<()>>, Receiver<()>)>,
    /// The memory that they worked in. It goes last, since freeing a device's waits for the device.
    pub(crate) pools: Option<Arc<[Pools]>>,
}

impl Drop for Closing {
    fn drop(&mut self) {
        let (deadline, own) = (Instant::now() + SHUTDOWN_TIMEOUT, std::thread::current().id());
        for (threads, running) in self.threads.drain(..) {
            // A garbage collector can drop a loader on one of its own threads.
            if threads.iter().all(|thread| thread.thread().id() != own)
                && running.recv_deadline(deadline) != Err(RecvTimeoutError::Timeout)
            {
                threads.into_iter().for_each(|thread| _ = thread.join());
            }
        }
    }
}
