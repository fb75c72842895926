//! Which sample stands at each position of a run, and which positions make each step.
//!
//! Invariant: both are pure functions of the settings. Nothing here does I/O or knows of threads.

mod permutation;
mod random;
mod schedule;

use permutation::Permutation;
pub(crate) use random::{Purpose, Random};
pub use schedule::Tail;
pub(crate) use schedule::{Cursor, Schedule, Step};

/// How the samples of an epoch are ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shuffle {
    /// As they are stored.
    #[default]
    Off,
    /// A new permutation of all samples for each epoch.
    Full,
}

pub(crate) struct Order {
    samples: u64,
    shuffle: Shuffle,
    seed: u64,
}

impl Order {
    /// `samples` must not be zero.
    pub(crate) fn new(samples: u64, shuffle: Shuffle, seed: u64) -> Self {
        Self { samples, shuffle, seed }
    }

    /// The number of the sample at a position of the run.
    pub(crate) fn sample(&self, position: u64) -> u64 {
        let (epoch, index) = (position / self.samples, position % self.samples);
        match self.shuffle {
            Shuffle::Off => index,
            Shuffle::Full => {
                Permutation::new(self.samples, Random::new(Purpose::FullShuffle, &[self.seed, epoch]))
                    .get(index)
            }
        }
    }

    /// The generator for one choice about one position. `subject` tells choices of a purpose apart.
    pub(crate) fn random(&self, purpose: Purpose, position: u64, subject: u64) -> Random {
        Random::new(purpose, &[self.seed, position / self.samples, position % self.samples, subject])
    }
}
