//! A shuffle that reads few places of the data at a time.
//!
//! Shuffled shards are laid end to end and cut into runs. An epoch takes a sample from each run in turn,
//! and each run is shuffled within windows. Ranks take turns too, so each meets only some of the runs.

use super::permutation::Permutation;
use tarfeed_base::random::{Random, RngDomain};

const WINDOW: u64 = 128;
/// The fewest runs: three times a power of two, so that most world sizes divide the number of runs.
const MIN_RUNS: u64 = 192;
const MAX_RUNS: u64 = 3072;
/// The length below which runs are not split further. More runs mix better and suit more ranks, but each has a
/// window of data in use.
const MIN_RUN: u64 = 8192;

/// The number of runs and the size of a window. Saved states hold these, so the defaults may change without
/// changing a run that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Windows {
    pub(crate) runs: u64,
    pub(crate) size: u64,
}

impl Windows {
    pub(super) fn for_samples(samples: u64) -> Self {
        let mut runs = MIN_RUNS;
        while runs < MAX_RUNS && samples / (runs * 2) >= MIN_RUN {
            runs *= 2;
        }
        Self { runs, size: WINDOW }
    }
}

/// One epoch's line of shards.
pub(super) struct WindowedEpoch {
    windows: Windows,
    seed: u64,
    pub(super) epoch: u64,
    /// Where each shard in the line ends there, and where it ends in the dataset.
    ends: Vec<(u64, u64)>,
    /// Which run has each turn. The longer ones go first, since the last round has only them.
    turns: Vec<u64>,
}

impl WindowedEpoch {
    /// Lays out an epoch. `starts` has the number of each shard's first sample, and then the total.
    pub(super) fn new(windows: Windows, starts: &[u64], seed: u64, epoch: u64) -> Self {
        let shards = starts.len() as u64 - 1;
        let line = Permutation::new(shards, Random::new(RngDomain::ShardShuffle, &[seed, epoch]));
        let mut end = 0;
        let ends = (0..shards).map(|place| {
            let shard = line.get(place) as usize;
            end += starts[shard + 1] - starts[shard];
            (end, starts[shard + 1])
        });
        let samples = starts[shards as usize];
        let longer_runs = samples % windows.runs;
        let turns = [0..longer_runs, longer_runs..windows.runs.min(samples)].into_iter().flat_map(|runs| {
            let order = Permutation::new(
                runs.end - runs.start,
                Random::new(RngDomain::RunShuffle, &[seed, epoch, runs.start]),
            );
            runs.clone().map(move |turn| runs.start + order.get(turn - runs.start))
        });
        Self { windows, seed, epoch, ends: ends.collect(), turns: turns.collect() }
    }

    /// Returns the number of the sample at `index`, which must be below `samples`, the total.
    pub(super) fn sample(&self, index: u64, samples: u64) -> u64 {
        let Windows { runs, size } = self.windows;
        let (run, in_run) = (self.turns[(index % runs) as usize], index / runs);
        let (shortest, longer_runs) = (samples / runs, samples % runs);
        let (run_start, run_len) =
            (run * shortest + run.min(longer_runs), shortest + u64::from(run < longer_runs));

        let window = in_run / size;
        let random = Random::new(RngDomain::WindowShuffle, &[self.seed, self.epoch, run, window]);
        let in_window = Permutation::new(size.min(run_len - window * size), random).get(in_run % size);
        let in_line = run_start + window * size + in_window;

        let (line_end, data_end) = self.ends[self.ends.partition_point(|&(end, _)| end <= in_line)];
        data_end - (line_end - in_line)
    }
}
