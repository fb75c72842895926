//! The threads behind a loader. Steps go in; the prefetcher fetches their bytes; workers fill their
//! batches, and the worker that finishes one delivers it.
//!
//! Invariant: a batch is a function of its step and the [`Plan`]. Threads only decide when it is ready.

#[cfg(test)]
mod hand_over_tests;
mod job;
mod planner;
mod prefetch;
mod promise;
mod recipe;
mod slot;
mod worker;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use prefetch::Prefetcher;
use promise::Promise;
pub use promise::Ready;
pub(crate) use promise::{Finished, Pending};
pub(crate) use recipe::Recipe;

use crate::bad_samples::OnError;
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::io::Ring;
use crate::memory::{BatchMemory, BufferPool};
use crate::order::{Order, Schedule, Step};
use crate::stats::Clocks;

/// A thread that is stuck on a dead disk for longer is left to end by itself.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(2);

type ThreadBody = Box<dyn FnOnce() + Send>;

/// All that the threads need to know. It never changes.
pub(crate) struct Plan {
    pub(crate) data: Dataset,
    pub(crate) order: Order,
    pub(crate) schedule: Schedule,
    pub(crate) recipe: Arc<Recipe>,
    /// One for each of the recipe's arrays.
    pub(crate) pools: Vec<Box<dyn BufferPool>>,
    pub(crate) on_error: OnError,
    pub(crate) threads: usize,
    pub(crate) clocks: Arc<Clocks>,
}

impl Recipe {
    pub(crate) fn pools(&self, memory: &dyn BatchMemory, spares: usize) -> Result<Vec<Box<dyn BufferPool>>> {
        self.arrays
            .iter()
            .map(|array| memory.pool(array.row_bytes(), array.deferred.as_ref(), spares))
            .collect()
    }
}

pub(crate) struct Engine {
    /// `None` only while being dropped.
    steps: Option<Sender<(Step, Promise)>>,
    threads: Vec<JoinHandle<()>>,
    /// Disconnects when every thread has ended.
    running: Receiver<()>,
}

impl Engine {
    pub(crate) fn start(plan: Plan) -> Result<Self> {
        let plan = Arc::new(plan);
        let (step_sender, steps) = crossbeam_channel::unbounded();
        let (task_sender, tasks) = crossbeam_channel::unbounded();
        let prefetcher = Prefetcher::new(plan.clone(), ring()?, task_sender);
        let mut bodies: Vec<(&str, ThreadBody)> =
            vec![("tarfeed-fetch", Box::new(move || prefetcher.run(&steps)))];
        for _ in 0..plan.threads {
            let (plan, tasks) = (plan.clone(), tasks.clone());
            bodies.push(("tarfeed-decode", Box::new(move || worker::run(&plan, &tasks))));
        }

        let (alive, running) = crossbeam_channel::bounded(0);
        let spawn = |(name, body): (&str, ThreadBody)| {
            let alive = alive.clone();
            std::thread::Builder::new().name(name.into()).spawn(move || {
                body();
                drop(alive);
            })
        };
        let threads = bodies.into_iter().map(spawn).collect::<std::io::Result<_>>();
        let threads = threads.map_err(|error| Error::io("start a thread", &error))?;
        Ok(Self { steps: Some(step_sender), threads, running })
    }

    pub(crate) fn submit(&self, step: Step) -> Pending {
        let (pending, promise) = Pending::new(step);
        if let Some(steps) = &self.steps {
            _ = steps.send((step, promise));
        }
        pending
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.steps = None;
        if self.running.recv_timeout(LONGEST_SHUTDOWN) != Err(RecvTimeoutError::Timeout) {
            self.threads.drain(..).for_each(|thread| _ = thread.join());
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
