//! Where a loader's time goes.

use crate::output::Usage;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

/// The share of their time spent decoding above which the workers are what holds the loader back.
const SATURATED: f64 = 0.85;
/// The share of their time spent waiting for a function above which workers would gain by running it side by side.
const QUEUED: f64 = 0.25;

/// The stage that sets the pace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bottleneck {
    /// Workers wait for storage.
    Read,
    /// Workers are busy.
    Decode,
    /// Workers wait for their turn at a Python function that runs one call at a time.
    Function,
    /// Workers wait for memory that a GPU is still copying from.
    Copy,
    /// The GPU is busy decoding, or is too busy to.
    Gpu,
    /// Batches are ready before they are asked for.
    Consumer,
}

impl Bottleneck {
    /// Returns `read`, `decode`, `function`, `copy`, `gpu` or `consumer`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Decode => "decode",
            Self::Function => "function",
            Self::Copy => "copy",
            Self::Gpu => "gpu",
            Self::Consumer => "consumer",
        }
    }
}

/// How one stage spent its time, summed over its threads.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct StageTimes {
    /// The time spent doing its job.
    pub working: Duration,
    /// The time spent waiting for the stage before it.
    pub starved: Duration,
    /// The time spent waiting for the stage after it.
    pub blocked: Duration,
}

impl StageTimes {
    /// Splits `total` into the three times. Workers count a stretch when it ends, so one that began before a reset
    /// can overrun `total`.
    fn within(total: Duration, working: Duration, starved: Duration) -> Self {
        let counted = working + starved;
        if counted <= total {
            return Self { working, starved, blocked: total - counted };
        }
        let working = total.mul_f64(working.div_duration_f64(counted)).min(total);
        Self { working, starved: total - working, blocked: Duration::ZERO }
    }
}

/// Counts and times since a loader started, or since [`Loader::reset_stats`](crate::Loader::reset_stats).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// How shards are read: `io_uring` or `pread`.
    pub io: &'static str,
    /// The number of worker threads.
    pub threads: usize,
    /// The number of batches handed over.
    pub batches: u64,
    /// The number of samples in those batches.
    pub samples: u64,
    /// The bytes of the fields that those were made from.
    pub bytes: u64,
    /// The number of images in them, one for each sample and `Image` output.
    pub images: u64,
    /// The share of those, from 0 to 1, that were decoded from the seek points of `tarfeed index --jpeg`.
    pub seek_share: f64,
    /// The share of those, from 0 to 1, that a GPU decoded.
    pub gpu_share: f64,
    /// The number of samples that were skipped or replaced.
    pub bad_samples: u64,
    /// The time that all this covers.
    pub elapsed: Duration,
    /// The times of the thread that fetches ranges ahead of the workers.
    pub read: StageTimes,
    /// The times of the workers.
    pub decode: StageTimes,
    /// The times of the caller, which is starved while it waits for a batch.
    pub consumer: StageTimes,
    /// The stage that sets the pace.
    pub bottleneck: Bottleneck,
}

/// Adds up the stretches in which it runs. One thread starts and stops it, and any may read it.
pub(crate) struct Stopwatch {
    origin: Instant,
    /// Twice the nanoseconds so far; or while running, twice that less the start, plus one.
    state: AtomicI64,
}

impl Default for Stopwatch {
    fn default() -> Self {
        Self { origin: Instant::now(), state: AtomicI64::new(0) }
    }
}

impl Stopwatch {
    fn now(&self) -> i64 {
        self.origin.elapsed().as_nanos() as i64
    }

    pub(crate) fn set_running(&self, running: bool) {
        let state = self.state.load(Relaxed);
        match (state & 1 == 1, running) {
            (false, true) => self.state.store(state - 2 * self.now() + 1, Relaxed),
            (true, false) => self.state.store(state + 2 * self.now() - 1, Relaxed),
            _ => {}
        }
    }

    pub(crate) fn nanos(&self) -> u64 {
        let state = self.state.load(Relaxed);
        ((state >> 1) + if state & 1 == 1 { self.now() } else { 0 }).max(0) as u64
    }
}

/// What the loader's threads count, in nanoseconds. Nothing is ever taken away.
#[derive(Default)]
pub(crate) struct Clocks {
    pub(crate) uses_io_uring: AtomicBool,
    /// The time during which samples have been asked for that have not reached the workers.
    pub(crate) fetching: Stopwatch,
    /// The time spent waiting for batch memory, during which `fetching` stands still.
    pub(crate) awaiting_memory: Stopwatch,
    /// The time during which a batch was with the device that decodes its pictures.
    pub(crate) on_device: Stopwatch,
    pub(crate) decoding: AtomicU64,
    /// The time that workers spent reading for themselves, or idle while `fetching` ran.
    pub(crate) starved: AtomicU64,
    /// The time that workers waited for their turn at one of the user's functions.
    pub(crate) awaiting_function: AtomicU64,
}

/// What the caller counts, and where the clocks stood when it began to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    batches: u64,
    samples: u64,
    usage: Usage,
    pub(crate) bad_samples: u64,
    pub(crate) waited: Duration,
    started: Option<Instant>,
    clocks_at_start: [u64; 6],
}

impl Clocks {
    fn read(&self) -> [u64; 6] {
        [
            self.fetching.nanos(),
            self.awaiting_memory.nanos(),
            self.decoding.load(Relaxed),
            self.starved.load(Relaxed),
            self.awaiting_function.load(Relaxed),
            self.on_device.nanos(),
        ]
    }
}

impl Tally {
    pub(crate) fn starting_now(clocks: &Clocks) -> Self {
        Self { started: Some(Instant::now()), clocks_at_start: clocks.read(), ..Self::default() }
    }

    pub(crate) fn count(&mut self, samples: usize, usage: Usage, bad_samples: usize) {
        self.batches += 1;
        self.samples += samples as u64;
        self.usage += usage;
        self.bad_samples += bad_samples as u64;
    }

    pub(crate) fn has_started(&self) -> bool {
        self.started.is_some()
    }

    pub(crate) fn stats(&self, clocks: &Clocks, threads: usize) -> Stats {
        let now = clocks.read();
        let [fetching, awaiting_memory, decoding, starved, awaiting_function, on_device] =
            std::array::from_fn(|n| Duration::from_nanos(now[n].saturating_sub(self.clocks_at_start[n])));
        let elapsed = self.started.map_or(Duration::ZERO, |started| started.elapsed());
        let worker_time = elapsed * threads as u32;
        let decode = StageTimes::within(worker_time, decoding, starved);
        let is_behind =
            decode.working + awaiting_function > worker_time.mul_f64(SATURATED) || self.waited > elapsed / 2;
        let bottleneck = if is_behind && awaiting_function > worker_time.mul_f64(QUEUED) {
            Bottleneck::Function
        } else if decode.working > worker_time.mul_f64(SATURATED) {
            Bottleneck::Decode
        } else if on_device > elapsed.mul_f64(SATURATED) && self.waited > elapsed / 2 {
            Bottleneck::Gpu
        } else if decode.starved > decode.blocked {
            Bottleneck::Read
        } else if awaiting_memory * threads as u32 > decode.blocked / 2 {
            Bottleneck::Copy
        } else if self.waited > elapsed / 2 {
            // Too few samples were under way to keep every worker busy.
            if decode.working >= decode.starved { Bottleneck::Decode } else { Bottleneck::Read }
        } else {
            Bottleneck::Consumer
        };
        Stats {
            io: if clocks.uses_io_uring.load(Relaxed) { "io_uring" } else { "pread" },
            threads,
            batches: self.batches,
            samples: self.samples,
            bytes: self.usage.bytes,
            images: self.usage.images,
            seek_share: self.usage.from_seek_points as f64 / self.usage.images.max(1) as f64,
            gpu_share: self.usage.on_device as f64 / self.usage.images.max(1) as f64,
            bad_samples: self.bad_samples,
            elapsed,
            read: StageTimes::within(elapsed, fetching, Duration::ZERO),
            decode,
            consumer: StageTimes::within(elapsed, elapsed.saturating_sub(self.waited), self.waited),
            bottleneck,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_that_began_before_a_reset_is_cut_to_the_time_since() {
        let clocks = Clocks::default();
        let tally = Tally::starting_now(&clocks);
        std::thread::sleep(Duration::from_millis(1));
        clocks.decoding.store(1_000_000_000_000, Relaxed);
        clocks.starved.store(3_000_000_000_000, Relaxed);
        let Stats { decode, elapsed, bottleneck, .. } = tally.stats(&clocks, 2);
        assert_eq!(decode.working + decode.starved + decode.blocked, 2 * elapsed);
        assert!((decode.starved.div_duration_f64(decode.working) - 3.0).abs() < 1e-3);
        assert_eq!(bottleneck, Bottleneck::Read);
    }
}
