//! Drains one loader as fast as it goes, and records how that went.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tarfeed::{Batch, Column, Loader, Stats};
use tarfeed_gpu::{Gpu, Receiver};

use super::process;
use crate::terminal::{count, progress_bar};

/// The share of a run that is not measured. It lets buffers be faulted in, and uses up the batches made at start-up.
const WARM_UP_SHARE: f64 = 0.1;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The measurements of one thread count.
pub(super) struct Run {
    pub(super) stats: Stats,
    pub(super) first_batch: Duration,
    pub(super) cpu: Duration,
    pub(super) peak_memory: Option<u64>,
    /// The time from asking for each batch to having it, sorted.
    waits: Vec<Duration>,
}

impl Run {
    pub(super) fn samples_per_second(&self) -> f64 {
        self.stats.samples as f64 / self.stats.elapsed.as_secs_f64()
    }

    pub(super) fn megabytes_per_second(&self) -> f64 {
        self.stats.bytes as f64 / 1e6 / self.stats.elapsed.as_secs_f64()
    }

    pub(super) fn cpu_ms_per_sample(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e3 / self.stats.samples.max(1) as f64
    }

    pub(super) fn wait(&self, percentile: usize) -> Duration {
        self.waits[(self.waits.len() * percentile).div_ceil(100).max(1) - 1]
    }
}

/// Does what a training program must do to have a batch.
struct Consumer {
    receiver: Option<Receiver>,
    copy: Vec<u8>,
}

impl Consumer {
    fn take(&mut self, batch: Batch) -> tarfeed::Result<()> {
        self.copy.clear();
        for (_, column) in batch.columns {
            match (column, &mut self.receiver) {
                (Column::Array(array), Some(receiver)) => receiver.receive(array)?,
                (Column::Bytes(blobs), _) => {
                    blobs
                        .iter()
                        .try_for_each(|blob| blob.read(|bytes| self.copy.extend_from_slice(bytes)))?;
                }
                _ => {}
            }
        }
        std::hint::black_box(&self.copy);
        self.receiver.as_ref().map_or(Ok(()), Receiver::synchronize)
    }

    /// Takes the next batch, if there is one, and returns how long that took.
    fn step(&mut self, loader: &mut Loader) -> tarfeed::Result<Option<Duration>> {
        let asked = Instant::now();
        loader.next_batch()?.map(|batch| self.take(batch).map(|()| asked.elapsed())).transpose()
    }
}

/// Drains a loader and measures it. A cold run has no warm-up, since it has only one epoch to measure.
pub(super) fn measure(mut loader: Loader, gpu: Option<&Gpu>, length: Duration, cold: bool) -> Result<Run> {
    let mut consumer = Consumer { receiver: gpu.map(Gpu::receiver).transpose()?, copy: Vec::new() };
    let bar = progress_bar(format!("{} threads", loader.stats().threads), length.as_millis() as u64);
    let (mut started, mut cpu_before) = (Instant::now(), process::cpu_time());
    let first_batch = consumer.step(&mut loader)?.context("the source gave no batch")?;
    let mut waits = vec![first_batch];
    if !cold {
        while started.elapsed() < length.mul_f64(WARM_UP_SHARE) {
            consumer.step(&mut loader)?;
        }
        loader.reset_stats();
        (started, cpu_before, waits) = (Instant::now(), process::cpu_time(), Vec::new());
    }

    let (mut peak_memory, mut polled) = (process::anonymous_memory(), started);
    while (waits.is_empty() || started.elapsed() < length)
        && let Some(wait) = consumer.step(&mut loader)?
    {
        waits.push(wait);
        if polled.elapsed() >= POLL_INTERVAL {
            polled = Instant::now();
            peak_memory = peak_memory.max(process::anonymous_memory());
            bar.set_position(started.elapsed().as_millis() as u64);
            bar.set_message(format!("{} samples", count(loader.stats().samples)));
        }
    }
    let (stats, cpu) = (loader.stats(), process::cpu_time() - cpu_before);
    waits.sort_unstable();
    Ok(Run { stats, first_batch, cpu, peak_memory: peak_memory.max(process::anonymous_memory()), waits })
}
