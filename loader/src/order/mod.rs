//! Which sample stands at each position of a run, and which positions make each step.
//!
//! Invariant: both are pure functions of the settings. Nothing here does I/O or knows of threads. Saved
//! states depend on every detail, as docs/formats.md spells out.

mod buckets;
mod packing;
mod permutation;
mod schedule;
#[cfg(test)]
mod tests;
mod window;

use std::sync::Arc;

pub use buckets::{AspectBuckets, Buckets, LengthBuckets};
pub(crate) use buckets::{Batches, BucketBatch};
pub(crate) use packing::{PackedRows, Piece};
pub(crate) use permutation::Permutation;
pub use schedule::Tail;
pub(crate) use schedule::{Cursor, ENDLESS, Schedule, Step};
use tarfeed_base::random::{Random, RngDomain, SampleSeed};
use window::WindowedEpoch;
pub(crate) use window::Windows;

/// How the samples of an epoch are ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shuffle {
    /// Samples come as they are stored.
    #[default]
    Off,
    /// `Full` for plain local shards and `Window` for others, or whichever a loaded state has. For a
    /// stream, which takes no other kind: its shards, and then a buffer.
    Auto,
    /// A new permutation of all samples for each epoch.
    Full,
    /// Shuffled shards, read in many runs at once and shuffled within windows of each. A rank reads
    /// only its share of the data, in long stretches.
    Window,
}

/// A [`Shuffle`] with all its choices made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Method {
    #[default]
    Off,
    Full,
    Window(Windows),
}

/// The sample that stands at each position of a run.
#[derive(Clone)]
pub(crate) struct Order {
    /// The number of each shard's first sample, and then the total, which is not zero.
    starts: Arc<[u64]>,
    pub(crate) method: Method,
    pub(crate) seed: u64,
}

impl Order {
    pub(crate) fn new(starts: Arc<[u64]>, shuffle: Shuffle, seed: u64) -> Self {
        let method = match shuffle {
            Shuffle::Off => Method::Off,
            Shuffle::Auto | Shuffle::Full => Method::Full,
            Shuffle::Window => Method::Window(Windows::for_samples(starts[starts.len() - 1])),
        };
        Self { starts, method, seed }
    }

    fn samples(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    pub(crate) fn sample_seed(&self, position: u64) -> SampleSeed {
        SampleSeed([self.seed, position / self.samples(), position % self.samples()])
    }
}

/// Returns another sample to try in place of number `bad` of `samples`, whose seed is `seed`. Later attempts reach
/// further, to get out of a damaged stretch.
pub(crate) fn substitute(seed: SampleSeed, (bad, samples): (u64, u64), attempt: u64) -> u64 {
    const NEAREST_REACH: u64 = 32;
    let mut random = seed.random(RngDomain::Substitute, attempt);
    let reach = NEAREST_REACH + attempt * attempt;
    let (first, last) = (bad.saturating_sub(reach), (bad + reach).min(samples - 1));
    let pick = first + random.below(last - first);
    (pick + u64::from(pick >= bad)).min(last)
}

/// Looks up positions in an [`Order`], and remembers what an epoch's positions have in common.
pub(crate) struct Lookup {
    order: Order,
    windowed: Option<WindowedEpoch>,
}

impl Lookup {
    pub(crate) fn new(order: Order) -> Self {
        Self { order, windowed: None }
    }

    /// Returns the number of the sample at a position of the run.
    pub(crate) fn sample(&mut self, position: u64) -> u64 {
        let (samples, seed) = (self.order.samples(), self.order.seed);
        let (epoch, index) = (position / samples, position % samples);
        match self.order.method {
            Method::Off => index,
            Method::Full => {
                Permutation::new(samples, Random::new(RngDomain::FullShuffle, &[seed, epoch])).get(index)
            }
            Method::Window(windows) => {
                self.windowed.take_if(|windowed| windowed.epoch != epoch);
                let lay_out = || WindowedEpoch::new(windows, &self.order.starts, seed, epoch);
                self.windowed.get_or_insert_with(lay_out).sample(index, samples)
            }
        }
    }
}
