//! A loader's settings, their defaults and their limits.

use std::sync::Arc;

use crate::api::loader::{Loader, Settings};
use crate::dataset::Dataset;
use crate::executor::bad_samples::OnError;
use crate::order::{Buckets, Cursor, Schedule, Shuffle, Tail};
use crate::output::memory::{BatchMemory, HostMemory};
use crate::output::{BatchForm, BatchSchema, Field};
use crate::sampler::{Bucketed, Indexed, Position, Sampler, Streamed};
use tarfeed_base::error::{Error, ErrorKind, Result, check_range};
use tarfeed_base::threads;

const MAX_BATCH_SIZE: usize = 1 << 24;
const MAX_WORLD_SIZE: usize = 1 << 24;
const MAX_PREFETCH: usize = 4096;
/// About how much memory the batches that are made ahead take by default.
const PREFETCH_BYTES: usize = 64 << 20;
/// The batches that a device which decodes has in hand, besides those of the workers.
const BATCHES_ON_DEVICE: usize = 2;
/// The default limit on the bytes of batches under way. No batch is begun at it, however many threads there are.
const MAX_DEFAULT_PREFETCH_BYTES: u64 = 256 << 20;

/// The settings of a [`Loader`], from [`Loader::builder`].
#[derive(Clone)]
#[must_use]
pub struct LoaderBuilder {
    data: Dataset,
    batch_size: usize,
    fields: Vec<(String, Field)>,
    buckets: Option<Buckets>,
    shuffle: Shuffle,
    seed: u64,
    epochs: Option<u64>,
    steps: Option<u64>,
    steps_per_epoch: Option<u64>,
    uneven: bool,
    offset: u64,
    whole_samples: bool,
    on_error: OnError,
    tail: Tail,
    rank: usize,
    world_size: usize,
    threads: Option<usize>,
    prefetch: Option<usize>,
    memory: Arc<dyn BatchMemory>,
}

impl LoaderBuilder {
    pub(crate) fn new(data: Dataset, batch_size: usize) -> Self {
        Self {
            data,
            batch_size,
            fields: Vec::new(),
            buckets: None,
            shuffle: Shuffle::default(),
            seed: 0,
            epochs: None,
            steps: None,
            steps_per_epoch: None,
            uneven: false,
            offset: 0,
            whole_samples: false,
            on_error: OnError::default(),
            tail: Tail::default(),
            rank: 0,
            world_size: 1,
            threads: None,
            prefetch: None,
            memory: Arc::new(HostMemory),
        }
    }

    /// Adds an output. Only the members that outputs name are read, unless a `map`, `select` or `cache`
    /// comes first.
    pub fn field(mut self, name: impl Into<String>, field: impl Into<Field>) -> Self {
        self.fields.push((name.into(), field.into()));
        self
    }

    /// Sets whether each sample is also handed over with all its fields, in [`Batch::samples`](crate::Batch::samples).
    pub fn whole_samples(self, whole_samples: bool) -> Self {
        Self { whole_samples, ..self }
    }

    /// Sets what happens to a bad sample.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { on_error, ..self }
    }

    /// Makes each batch of like samples, and of at most the batch size. An epoch is then an order of whole batches,
    /// and positions count those.
    pub fn buckets(self, buckets: impl Into<Buckets>) -> Self {
        Self { buckets: Some(buckets.into()), ..self }
    }

    /// Sets how each epoch is ordered.
    pub fn shuffle(self, shuffle: Shuffle) -> Self {
        Self { shuffle, ..self }
    }

    /// Decides the order and every crop. It must be the same on all ranks.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Makes one pass run this many epochs, with batches that span them.
    pub fn epochs(self, epochs: u64) -> Self {
        Self { epochs: Some(epochs), ..self }
    }

    /// Makes one pass run this many steps, with batches that span epochs. With
    /// [`epochs`](Self::epochs) as well, the first to be reached ends the run.
    pub fn steps(self, steps: u64) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// Makes each pass this many full steps, and the next go on through the order. Epochs are then counted
    /// in those. It cannot be combined with [`epochs`](Self::epochs) or [`steps`](Self::steps).
    pub fn steps_per_epoch(self, steps: u64) -> Self {
        Self { steps_per_epoch: Some(steps), ..self }
    }

    /// Allows the ranks of a stream to make different numbers of steps, which would hang synchronous training.
    pub fn uneven(self, uneven: bool) -> Self {
        Self { uneven, ..self }
    }

    /// Starts at this position, which counts samples over all ranks and epochs.
    pub fn offset(self, offset: u64) -> Self {
        Self { offset, ..self }
    }

    /// Sets what happens to the samples that do not fill the last step.
    pub fn tail(self, tail: Tail) -> Self {
        Self { tail, ..self }
    }

    /// Sets this process's rank, and the number of ranks.
    pub fn rank(self, rank: usize, world_size: usize) -> Self {
        Self { rank, world_size, ..self }
    }

    /// Sets the number of worker threads. The default is this process's share of the usable CPUs.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Sets how many batches are made ahead. By default there are enough to occupy the threads, within 256 MiB.
    pub fn prefetch(self, prefetch: usize) -> Self {
        Self { prefetch: Some(prefetch), ..self }
    }

    /// Sets where batches are written. It takes a `tarfeed_gpu::Gpu`, and is ordinary memory by default.
    pub fn memory(self, memory: Arc<dyn BatchMemory>) -> Self {
        Self { memory, ..self }
    }

    /// Checks the settings. No thread starts before the first batch is asked for, unless aspect buckets have to read
    /// the pictures' shapes.
    pub fn build(self) -> Result<Loader> {
        self.data.check_limits()?;
        check_batch_size(self.batch_size)?;
        check_range("world_size", self.world_size, MAX_WORLD_SIZE)?;
        let threads = threads::checked(self.threads)?;
        if self.rank >= self.world_size {
            let cause = format!("rank {} does not exist in a world of {}", self.rank, self.world_size);
            return Err(Error::usage(cause, "count ranks from 0"));
        }
        let lengths =
            [("epochs", self.epochs), ("steps", self.steps), ("steps_per_epoch", self.steps_per_epoch)];
        for (name, total) in lengths {
            if total == Some(0) {
                return Err(Error::usage(format!("{name} is 0"), "give at least 1, or leave it out"));
            }
        }
        if self.steps_per_epoch.is_some() && self.epochs.or(self.steps).is_some() {
            return Err(Error::usage(
                "steps_per_epoch makes each loop one epoch, and `epochs` or `steps` makes it the whole run",
                "keep one of them",
            ));
        }
        if self.data.is_empty() {
            let (cause, remedy) = match self.data.is_just_shards() {
                true => (
                    "the shards hold no samples",
                    "name members like 0001.jpg and 0001.cls; `tar -tf` lists what a shard holds",
                ),
                false => {
                    ("the dataset has no samples", "check its sources, and what its stages keep of them")
                }
            };
            return Err(Error::new(ErrorKind::Shard, cause, remedy));
        }
        let sizes = if let Some(Buckets::Aspect(buckets)) = &self.buckets { &buckets.sizes[..] } else { &[] };
        let schemas = BatchSchema::for_buckets(
            &self.fields,
            BatchForm {
                keeps_samples: self.whole_samples,
                is_padded: self.tail == Tail::Pad,
                memory_converts: self.memory.converts(),
            },
            sizes,
        )?;
        schemas[0]
            .picture_uses()
            .try_for_each(|image| self.data.check_decoding(&image, self.whole_samples))?;
        let sample_bytes = schemas.iter().map(|schema| schema.sample_bytes()).max().unwrap_or(0);
        let by_memory = (PREFETCH_BYTES / (sample_bytes * self.batch_size).max(1)).clamp(2, 4);
        let to_occupy_threads = (4 * threads).div_ceil(self.batch_size) + 1;
        let default =
            by_memory.max(to_occupy_threads) + if self.memory.decodes() { BATCHES_ON_DEVICE } else { 0 };
        let prefetch =
            check_range("prefetch", self.prefetch.unwrap_or(default.min(MAX_PREFETCH)), MAX_PREFETCH)?;
        let (sampler, start) = self.sampler()?;
        let position = Position::new(start, self.shuffle != Shuffle::Off || self.data.shuffles());
        let settings = Settings {
            data: self.data,
            sampler,
            schemas,
            memory: self.memory,
            on_error: self.on_error,
            batch_size: self.batch_size as u64,
            allows_uneven: self.uneven,
            shuffles: self.shuffle != Shuffle::Off,
            seed: self.seed,
            threads,
            prefetch,
            prefetch_bytes: self.prefetch.map_or(MAX_DEFAULT_PREFETCH_BYTES, |_| u64::MAX),
        };
        Ok(Loader::new(settings, position))
    }

    fn sampler(&self) -> Result<(Box<dyn Sampler>, Cursor)> {
        let (data, rank, world_size) = (self.data.clone(), self.rank as u64, self.world_size as u64);
        let samples = data.len().unwrap_or(0);
        let Self { epochs, steps, steps_per_epoch, tail, .. } = *self;
        let schedule = Schedule { samples, epochs, steps, steps_per_epoch, tail, rank, world_size };
        if let Some(buckets) = &self.buckets {
            let buckets = buckets.for_loader(&data, &self.fields, self.on_error, &|_, _| ())?;
            let sampler =
                Bucketed::new((data, &buckets), schedule, (self.shuffle, self.seed), self.batch_size as u64)?;
            let start = sampler.start_at(self.offset)?;
            return Ok((Box::new(sampler), start));
        }
        if data.len().is_some() {
            let sampler = Indexed::new(data, schedule, (self.shuffle, self.seed), self.batch_size as u64);
            let start = sampler.start_at(self.offset)?;
            return Ok((Box::new(sampler), start));
        }
        let replaces = self.on_error == OnError::Replace;
        let sampler =
            Streamed::new(data, schedule, (self.shuffle, self.seed), self.batch_size as u64, replaces)?;
        let start = sampler.start_at(self.offset)?;
        Ok((Box::new(sampler), start))
    }
}

pub(crate) fn check_batch_size(batch_size: usize) -> Result<u64> {
    check_range("batch_size", batch_size, MAX_BATCH_SIZE).map(|size| size as u64)
}
