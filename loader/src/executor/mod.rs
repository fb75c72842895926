//! The threads behind a loader. Steps go in; the prefetcher fetches their bytes; workers fill their
//! batches, and the worker that finishes one delivers it. If a device decodes its pictures, one more thread
//! waits for that and delivers it.
//!
//! Invariant: a batch is a function of its step and the [`ExecutorConfig`]. Threads only decide when it is ready.

mod backpressure;
pub(crate) mod bad_samples;
mod batch_channel;
#[cfg(test)]
mod hand_over_tests;
mod job;
mod planner;
mod pool;
mod prefetch;
mod row_claims;
pub(crate) mod stats;
mod worker;

use std::sync::Arc;

use batch_channel::BatchSender;
pub use batch_channel::Ready;
pub(crate) use batch_channel::{BatchHandle, Finished};
use crossbeam_channel::{Receiver, Sender};
use job::FilledBatch;
pub use pool::Closing;
pub(crate) use pool::Pool;
use prefetch::Prefetcher;

use crate::dataset::stages::Pipeline;
use crate::executor::bad_samples::OnError;
use crate::executor::stats::Clocks;
use crate::order::Step;
use crate::output::{BatchSchema, Pools};
use crate::sampler::Sampler;
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::{Error, Result};
use tarfeed_shards::io::Ring;

/// The settings that the threads work by. They never change.
pub(crate) struct ExecutorConfig {
    pub(crate) pipeline: Arc<Pipeline>,
    /// The schema of each aspect bucket, or the one of all batches.
    pub(crate) schemas: Vec<Arc<BatchSchema>>,
    /// The pools of each schema.
    pub(crate) pools: Arc<[Pools]>,
    pub(crate) on_error: OnError,
    /// Whether any sample can be had, as opposed to only those that a stream has come to.
    pub(crate) is_indexed: bool,
    pub(crate) threads: usize,
    /// The limit on the bytes of batches under way, stored and decoded. No batch is begun at it.
    pub(crate) prefetch_bytes: u64,
    pub(crate) clocks: Arc<Clocks>,
    /// The way to the device's thread, which [`Executor::start`] fills in.
    pub(crate) device_queue: Option<Sender<DeviceWork>>,
}

type DeviceWork = (Arc<ExecutorConfig>, FilledBatch);

/// A loader's prefetcher and workers. They end once it is gone.
pub(crate) struct Executor {
    steps: Sender<(Step, BatchSender)>,
    pool: Pool,
}

impl Executor {
    pub(crate) fn start(mut config: ExecutorConfig, sampler: &dyn Sampler) -> Result<Self> {
        // A batch sampler that reads a stream must not hold up fetched tasks, so then there is no fetching ahead.
        let (ring, stop) = (if config.is_indexed { ring()? } else { None }, CancellationToken::default());
        let (mut pool, workers) = Pool::start(config.threads, &config.clocks, stop.clone())?;
        if config.pools[0].decoder.is_some() {
            let (queue, batches) = crossbeam_channel::unbounded();
            config.device_queue = Some(queue);
            pool.spawn("tarfeed-device", move || serve_device(&batches))?;
        }
        let batch_sampler = sampler.batch_sampler(&config.pipeline, &workers, stop);
        let prefetcher = Prefetcher::new(Arc::new(config), batch_sampler, ring, workers);
        let (steps, requests) = crossbeam_channel::unbounded();
        pool.spawn("tarfeed-fetch", move || prefetcher.run(&requests))?;
        Ok(Self { steps, pool })
    }

    pub(crate) fn submit(&self, step: Step) -> BatchHandle {
        let (pending, sender) = BatchHandle::new(step);
        _ = self.steps.send((step, sender));
        pending
    }

    /// Tells the threads to end, and adds them to those that `closing` waits for.
    pub(crate) fn retire(self, closing: &mut Closing) {
        self.pool.retire(closing);
    }
}

fn serve_device(batches: &Receiver<DeviceWork>) {
    for (config, batch) in batches.iter().filter(|(_, batch)| batch.job.sender.is_wanted()) {
        config.clocks.on_device.set_running(true);
        worker::run_on_device(&config, batch);
        config.clocks.on_device.set_running(false);
    }
}

/// Returns an io_uring, or `None` where plain reads are asked for or io_uring is refused.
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
