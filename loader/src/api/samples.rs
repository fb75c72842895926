//! Reading a dataset's samples one by one, without a loader.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::dataset::stages::Projection;
use crate::dataset::{Dataset, EpochContext, OrderedParallelMap, Share};
use crate::executor::Pool;
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::threads;
use tarfeed_base::value::{FieldSelector, Sample};

/// The settings of [`Dataset::read`].
#[derive(Clone)]
#[must_use]
pub struct Reading {
    share: Share,
    epoch: u64,
    stretch: Range<u64>,
    threads: Option<usize>,
    fields: Option<Vec<FieldSelector>>,
}

impl Default for Reading {
    fn default() -> Self {
        Self { share: Share::ALL, epoch: 0, stretch: 0..u64::MAX, threads: None, fields: None }
    }
}

impl Reading {
    /// Returns the settings that read all of epoch 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads only the share of one of `count` readers.
    pub fn share(self, index: u64, count: u64) -> Self {
        Self { share: Share { index, count }, ..self }
    }

    /// Sets the epoch that shuffles, mixes and the seeds of `map` go by.
    pub fn epoch(self, epoch: u64) -> Self {
        Self { epoch, ..self }
    }

    /// Reads only these numbers of an indexed dataset. Unlike a slice, they follow the epoch.
    #[doc(hidden)]
    pub fn stretch(self, stretch: Range<u64>) -> Self {
        Self { stretch, ..self }
    }

    /// Sets the number of threads for the stages. The default is this process's share of the usable CPUs.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Gives only these fields, and reads no other members unless a `map` or `cache` comes first.
    pub fn fields(self, fields: Option<&[&str]>) -> Self {
        Self {
            fields: fields
                .map(|names| names.iter().flat_map(|name| FieldSelector::new(name).one_by_one()).collect()),
            ..self
        }
    }
}

/// The samples of one pass, made ahead on other threads. It goes on after a bad sample.
pub struct Samples {
    /// The source of the samples, or `None` once a fork has been noticed.
    parallel_map: Option<OrderedParallelMap>,
    fields: Option<Vec<FieldSelector>>,
    generation: u32,
}

impl Dataset {
    /// Returns an iterator over every sample, in order.
    pub fn iter(&self) -> Result<Samples> {
        self.read(Reading::new())
    }

    /// Runs `keep` now, on samples that have only `fields` if those are given. The result is still indexed.
    pub fn subset(&self, fields: Option<&[&str]>, mut keep: impl FnMut(Sample) -> bool) -> Result<Self> {
        // What cannot give a subset is refused before all of it has been read.
        _ = self.take([])?;
        let mut numbers = Vec::new();
        for (sample, number) in self.read(Reading::new().fields(fields))?.zip(0..) {
            numbers.extend(keep(sample?).then_some(number));
        }
        self.take(numbers)
    }

    /// As [`Dataset::iter`], with other settings.
    pub fn read(&self, Reading { share, epoch, stretch, threads, fields }: Reading) -> Result<Samples> {
        self.check_limits()?;
        if share.index >= share.count {
            return Err(Error::usage(
                format!("reader {} does not exist among {}", share.index, share.count),
                "count from 0",
            ));
        }
        let (turn, stop) = (Arc::default(), CancellationToken::default());
        let (_, workers) = Pool::start(threads::checked(threads)?, &Arc::default(), stop.clone())?;
        let pass = EpochContext {
            sample_seed: [0, epoch],
            order: [0, epoch],
            shuffles: false,
            share,
            stretch,
            workers,
            turn,
            stop,
        };
        let parallel_map = OrderedParallelMap::start(
            self,
            &pass,
            &fields.clone().map_or_else(Projection::all, Projection::of),
            None,
        )?;
        Ok(Samples {
            parallel_map: Some(parallel_map),
            fields,
            generation: tarfeed_base::fork::fork_generation(),
        })
    }
}

impl Samples {
    /// Waits at most `timeout`, and says whether `next` would then return at once.
    #[doc(hidden)]
    pub fn wait(&mut self, timeout: Duration) -> bool {
        self.own_map()
            .map_or(true, |parallel_map| parallel_map.wait(timeout.min(Duration::from_secs(1 << 30))))
    }

    /// Forgets the parent's threads in a forked child. They are gone, and what they held may be locked for ever.
    fn leave_parents_threads(&mut self) {
        if self.own_map().is_err() {
            std::mem::forget(self.parallel_map.take());
        }
    }

    fn own_map(&mut self) -> Result<&mut OrderedParallelMap> {
        self.parallel_map
            .as_mut()
            .filter(|_| self.generation == tarfeed_base::fork::fork_generation())
            .ok_or_else(|| {
                Error::usage("the iterator was made before the process forked", "iterate the dataset anew")
            })
    }
}

impl Iterator for Samples {
    type Item = Result<Sample>;

    fn next(&mut self) -> Option<Self::Item> {
        self.parallel_map.as_ref()?;
        let made = self.own_map().map(Iterator::next).transpose()?;
        self.leave_parents_threads();
        Some(made.and_then(|made| made?.1).map(|mut sample| {
            if let Some(fields) = &self.fields {
                sample.entries.retain(|entry| fields.iter().any(|field| field.has(&entry.name)));
            }
            sample
        }))
    }
}

impl Drop for Samples {
    fn drop(&mut self) {
        self.leave_parents_threads();
    }
}
