//! The loader, which hands over a run's batches one by one and keeps its position.
//!
//! `running` asks the executor for the batches that follow, and `stepwise` has the methods that only the bindings use.

mod running;
mod stepwise;

use std::sync::Arc;
use std::time::Instant;

use running::Running;

use crate::api::builder::{LoaderBuilder, check_batch_size};
use crate::dataset::{Dataset, Graph};
use crate::executor::Closing;
use crate::executor::bad_samples::{OnError, Warnings};
use crate::executor::stats::{Clocks, Stats, Tally};
use crate::order::Cursor;
use crate::output::batch::Batch;
use crate::output::memory::BatchMemory;
use crate::output::{BatchSchema, Pools};
use crate::sampler::{Position, Sampler};
use tarfeed_base::error::{Error, Result};

/// What a loader was built with, checked and with the defaults filled in.
pub(crate) struct Settings {
    pub(crate) data: Dataset,
    pub(crate) sampler: Box<dyn Sampler>,
    /// The schema of each aspect bucket, or the one of all batches.
    pub(crate) schemas: Vec<Arc<BatchSchema>>,
    pub(crate) memory: Arc<dyn BatchMemory>,
    pub(crate) on_error: OnError,
    pub(crate) batch_size: u64,
    /// Whether the ranks of a stream may make different numbers of steps.
    pub(crate) allows_uneven: bool,
    pub(crate) shuffles: bool,
    pub(crate) seed: u64,
    pub(crate) threads: usize,
    pub(crate) prefetch: usize,
    pub(crate) prefetch_bytes: u64,
}

/// Feeds the samples of a [`Dataset`] in batches, which are made ahead on other threads.
///
/// A *pass* runs to the end of the epoch, or of the run if that has a set length.
pub struct Loader {
    settings: Settings,
    position: Position,
    /// The position and the tally as they were before the last batch.
    before_last: Option<(Position, Tally)>,
    last_batch_size: u64,
    /// Whether the next pass is begun ahead. A server's bytes cost more, so there it takes a finished pass.
    runs_on: bool,
    running: Option<Running>,
    /// The memory of its batches. It outlasts the threads, so that a jump frees nothing on a device.
    pools: Option<Arc<[Pools]>>,
    closing: Closing,
    /// The fork generation of the process that the threads belong to.
    generation: u32,
    clocks: Arc<Clocks>,
    tally: Tally,
    waiting_since: Option<Instant>,
    warnings: Warnings,
}

impl Loader {
    /// Starts on the settings for batches of `batch_size` samples on each rank.
    pub fn builder(data: Dataset, batch_size: usize) -> LoaderBuilder {
        LoaderBuilder::new(data, batch_size)
    }

    pub(crate) fn new(settings: Settings, position: Position) -> Self {
        Self {
            position,
            before_last: None,
            last_batch_size: settings.batch_size,
            runs_on: !settings.data.is_remote(),
            running: None,
            pools: None,
            closing: Closing::default(),
            generation: tarfeed_base::fork::fork_generation(),
            clocks: Arc::default(),
            tally: Tally::default(),
            waiting_since: None,
            warnings: Warnings::default(),
            settings,
        }
    }

    /// Returns the number of steps of a pass that starts at the beginning. It is the same on all ranks. A stream
    /// has none unless `steps_per_epoch` is set, or `steps` alone.
    pub fn steps(&self) -> Option<u64> {
        self.settings.sampler.steps_left(Cursor::default(), self.settings.batch_size)
    }

    /// Returns the epoch of the next batch.
    pub fn epoch(&self) -> u64 {
        self.position.epoch(&*self.settings.sampler)
    }

    /// Goes to the start of an epoch, unless the next batch is of that epoch already. A resumed stream that
    /// has to be replayed learns its epoch only with its first batch, and stays where it is until then.
    pub fn set_epoch(&mut self, epoch: u64) -> Result<()> {
        self.before_last = None;
        self.position.set_epoch(&*self.settings.sampler, epoch)
    }

    /// Returns the position after the last batch, as a few hundred bytes of JSON. It is the same on all ranks.
    pub fn state(&self) -> String {
        self.settings.sampler.save(self.position.settled().cursor)
    }

    /// Goes on from a [`Loader::state`], reading nothing that came before it. The world size, batch
    /// size and threads may differ, and the shards may have moved; other data, seed or shuffle is refused.
    ///
    /// A stream is read again up to the position, and needs the same world size and batch size.
    pub fn load_state(&mut self, state: &str) -> Result<()> {
        let (cursor, has_another_order) = self.settings.sampler.load(state)?;
        if has_another_order {
            self.retire();
        }
        self.position.resume(cursor);
        self.before_last = None;
        Ok(())
    }

    /// Returns the batches of one pass. It stops after an error.
    ///
    /// Leaving a shuffled pass unfinished ends its epoch, and an unshuffled one starts again. A pass that is
    /// dropped after one batch is a peek, which is undone; from the third in a row, a shuffled one is not.
    /// A pass over a run that this loader has finished gives an error.
    pub fn iter(&mut self) -> Batches<'_> {
        let begun = self.begin_pass();
        // The borrow ensures that the iterator is gone before anything else is asked of the loader.
        self.drop_pass();
        Batches(Some(begun.map(|()| self)))
    }

    /// Refuses a stream whose ranks would run out of batches at different steps.
    fn check_ranks(&self) -> Result<()> {
        let Settings { data, sampler, allows_uneven, .. } = &self.settings;
        let schedule = sampler.schedule();
        if schedule.world_size == 1 || data.len().is_some() || schedule.fixes_steps() || *allows_uneven {
            return Ok(());
        }
        Err(Error::usage(
            format!(
                "the {} ranks of a stream may make different numbers of steps, which hangs synchronous training",
                schedule.world_size
            ),
            "set steps_per_epoch, or steps without epochs, or use `open`; if ranks never wait for each other, set uneven=True",
        ))
    }

    /// Reads one step outside any pass, at `batch_size` or else the loader's own. All ranks must ask for the
    /// same size. It gives `None` once where a pass would end, and then goes on to the next epoch, if any.
    pub fn read(&mut self, batch_size: Option<usize>) -> Result<Option<Batch>> {
        let batch_size = self.begin_read(batch_size)?;
        let batch = self.take_step(batch_size)?;
        self.position.commit();
        Ok(batch)
    }

    /// Undoes a peek, and returns the size to read at.
    fn begin_read(&mut self, batch_size: Option<usize>) -> Result<u64> {
        self.check_ranks()?;
        self.position = self.position.settled();
        batch_size.map_or(Ok(self.settings.batch_size), check_batch_size)
    }

    /// Ends the threads and frees their memory, and waits for that as the result is dropped. The position
    /// stays, and asking for a batch starts them again.
    pub fn close(&mut self) -> Closing {
        self.retire();
        self.warnings.total(self.settings.on_error, "before the loader was closed");
        self.closing.pools = self.pools.take();
        std::mem::take(&mut self.closing)
    }

    /// Returns the tree of its dataset's stages, under its own settings.
    pub fn graph(&self) -> Graph {
        let Settings { data, batch_size, shuffles, seed, schemas, .. } = &self.settings;
        let settings = vec![
            ("fields", format!("{:?}", schemas[0].names().collect::<Vec<_>>())),
            ("batch_size", batch_size.to_string()),
            ("shuffle", shuffles.to_string()),
            ("seed", seed.to_string()),
        ];
        Graph { name: "Loader", settings, inputs: [data.graph().clone()].into() }
    }

    /// Returns where the time has gone.
    pub fn stats(&self) -> Stats {
        self.tally.stats(&self.clocks, self.settings.threads)
    }

    /// Starts the statistics afresh, to leave out a warm-up.
    pub fn reset_stats(&mut self) {
        (self.tally, self.before_last) = (Tally::starting_now(&self.clocks), None);
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.close();
    }
}

/// The batches of one pass, from [`Loader::iter`].
pub struct Batches<'a>(Option<Result<&'a mut Loader>>);

impl Iterator for Batches<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let loader = match self.0.take()? {
            Ok(loader) => loader,
            Err(error) => return Some(Err(error)),
        };
        let item = loader.next_batch().transpose();
        self.0 = matches!(item, Some(Ok(_))).then_some(Ok(loader));
        item
    }
}

impl<'a> IntoIterator for &'a mut Loader {
    type Item = Result<Batch>;
    type IntoIter = Batches<'a>;

    fn into_iter(self) -> Batches<'a> {
        self.iter()
    }
}
