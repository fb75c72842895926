//! The threads behind a loader. Steps go in; the prefetcher fetches their bytes; workers fill their
//! batches, and the worker that finishes one delivers it.
//!
//! Invariant: a batch is a function of its step and the [`Plan`]. Threads only decide when it is ready.

mod backpressure;
pub(crate) mod bad_samples;
#[cfg(test)]
mod hand_over_tests;
mod job;
mod planner;
mod prefetch;
mod promise;
mod slot;
pub(crate) mod stats;
mod worker;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use prefetch::Prefetcher;
use promise::Promise;
pub use promise::Ready;
pub(crate) use promise::{Finished, Pending};

use crate::dataset::stages::Pipeline;
use crate::executor::bad_samples::OnError;
use crate::executor::stats::Clocks;
use crate::order::Step;
use crate::output::{Pools, Recipe};
use crate::sampler::Dealer;
use tarfeed_base::cancel::Stop;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::threads;
use tarfeed_shards::io::Ring;

/// A thread that is stuck on a dead disk for longer is left to end by itself.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);

/// All that the threads need to know. It never changes.
pub(crate) struct Plan {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) recipe: Arc<Recipe>,
    pub(crate) pools: Pools,
    pub(crate) on_error: OnError,
    /// Whether any sample can be had, as opposed to only those that a stream has come to.
    pub(crate) is_indexed: bool,
    pub(crate) threads: usize,
    /// No batch is begun while those under way take this many bytes, stored and decoded.
    pub(crate) prefetch_bytes: u64,
    pub(crate) clocks: Arc<Clocks>,
}

/// Its threads end once it is gone.
pub(crate) struct Engine {
    steps: Sender<(Step, Promise)>,
    threads: Vec<JoinHandle<()>>,
    /// Disconnects when every thread has ended.
    running: Receiver<()>,
    stop: Stop,
}

impl Engine {
    /// A dealer that reads a stream must not hold up fetched tasks, so then there is no fetching ahead.
    pub(crate) fn start(plan: Plan, dealer: Box<dyn Dealer>, stop: Stop) -> Result<Self> {
        let plan = Arc::new(plan);
        let (step_sender, steps) = crossbeam_channel::unbounded();
        let (task_sender, tasks) = crossbeam_channel::unbounded();
        let prefetcher =
            Prefetcher::new(plan.clone(), dealer, if plan.is_indexed { ring()? } else { None }, task_sender);
        let (alive, running) = crossbeam_channel::bounded(0);
        let spawn = |name, body: Box<dyn FnOnce() + Send>| {
            let (alive, stop) = (alive.clone(), stop.clone());
            threads::spawn(name, move || {
                let _watch = stop.watch();
                body();
                drop(alive);
            })
        };
        let mut threads = vec![spawn("tarfeed-fetch", Box::new(move || prefetcher.run(&steps)))?];
        for _ in 0..plan.threads {
            let (plan, tasks) = (plan.clone(), tasks.clone());
            threads.push(spawn("tarfeed-decode", Box::new(move || worker::run(&plan, &tasks)))?);
        }
        Ok(Self { steps: step_sender, threads, running, stop })
    }

    pub(crate) fn submit(&self, step: Step) -> Pending {
        let (pending, promise) = Pending::new(step);
        _ = self.steps.send((step, promise));
        pending
    }

    /// Tells the threads to end, and adds them to those that `closing` waits for.
    pub(crate) fn retire(self, closing: &mut Closing) {
        self.stop.raise();
        closing.0.retain(|(_, running)| running.try_recv() != Err(TryRecvError::Disconnected));
        closing.0.push((self.threads, self.running));
    }
}

/// Threads that have been told to end. Dropping it waits for them, which must not be done while holding
/// a lock that the user's functions take.
#[derive(Default)]
pub struct Closing(Vec<(Vec<JoinHandle<()>>, Receiver<()>)>);

impl Drop for Closing {
    fn drop(&mut self) {
        let (deadline, own) = (Instant::now() + LONGEST_SHUTDOWN, std::thread::current().id());
        for (threads, running) in self.0.drain(..) {
            // A garbage collector can drop a loader on one of its own threads.
            if threads.iter().all(|thread| thread.thread().id() != own)
                && running.recv_deadline(deadline) != Err(RecvTimeoutError::Timeout)
            {
                threads.into_iter().for_each(|thread| _ = thread.join());
            }
        }
    }
}

/// `None` where plain reads are asked for, or io_uring is refused.
fn ring() -> Result<Option<Ring<prefetch::Tag>>> {
    let choice = std::env::var_os("TARFEED_IO").unwrap_or_default();
    match choice.to_str() {
        Some("pread") => Ok(None),
        Some("" | "io_uring") => {
            let refused =
                |error: &_| tracing::info!("io_uring is not available ({error}); using plain reads");
            Ok(Ring::new().inspect_err(refused).ok())
        }
        _ => {
            Err(Error::usage(format!("TARFEED_IO is {choice:?}"), "set it to pread or io_uring, or unset it"))
        }
    }
}
