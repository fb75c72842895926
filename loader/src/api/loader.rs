//! Hands over a run's batches one by one, and asks the executor for those that follow.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::api::builder::{LoaderBuilder, check_batch_size};
use crate::dataset::{Dataset, Graph};
use crate::executor::bad_samples::{OnError, Warnings};
use crate::executor::stats::{Clocks, Stats, Tally};
use crate::executor::{BatchHandle, Closing, Executor, ExecutorConfig, Finished, Ready};
use crate::order::{Cursor, Step};
use crate::output::batch::Batch;
use crate::output::memory::BatchMemory;
use crate::output::{BatchSchema, Pools};
use crate::sampler::{Position, Sampler};
use tarfeed_base::error::{Error, ErrorKind, Result};

/// How many batches the caller holds. It has the latest, and the one before it until its variable is reassigned.
const HELD_BATCHES: usize = 2;
/// How many bad samples a stream may begin with before it is taken to have no good one.
const MAX_FAILURES_AT_START: u64 = 10_000;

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

/// A started executor, and the batches that have been asked of it, oldest first.
struct Running {
    ahead: VecDeque<BatchHandle>,
    executor: Executor,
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

    /// Returns the number of steps from here to the end of the pass, if that can be known.
    #[doc(hidden)]
    pub fn steps_left(&self) -> Option<u64> {
        self.position.steps_left(&*self.settings.sampler, self.settings.batch_size)
    }

    /// Returns the number of samples, over all ranks, that the pass has beyond its full steps and hands over in short
    /// batches. Zero if every batch is full.
    #[doc(hidden)]
    pub fn short_tail(&self) -> u64 {
        self.settings.sampler.short_tail(self.position.cursor, self.settings.batch_size)
    }

    /// Returns the number of its workers.
    #[doc(hidden)]
    pub fn threads(&self) -> usize {
        self.settings.threads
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

    /// As [`Loader::state`], but before the last batch, for a caller that has fetched one ahead.
    #[doc(hidden)]
    pub fn state_before_last(&self) -> String {
        self.before_last.map_or_else(|| self.state(), |(before, _)| self.settings.sampler.save(before.cursor))
    }

    /// As [`Loader::state`], but of where the next pass would start.
    #[doc(hidden)]
    pub fn next_pass_state(&self) -> String {
        self.settings.sampler.save(self.position.next_pass_start(&*self.settings.sampler))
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

    /// Begins a pass as [`Loader::iter`] does, for a caller that goes on with [`Loader::next_batch`].
    #[doc(hidden)]
    pub fn begin_pass(&mut self) -> Result<()> {
        self.check_ranks()?;
        self.position.begin_pass(&*self.settings.sampler, self.settings.batch_size)?;
        self.before_last = None;
        self.warnings.total(self.settings.on_error, "in the loop that stopped early");
        Ok(())
    }

    /// Says that the caller of [`Loader::begin_pass`] will ask for no more of that pass.
    #[doc(hidden)]
    pub fn drop_pass(&mut self) {
        self.position.drop_pass();
    }

    /// Passes over this many steps of the pass, or the rest of it, without making their batches.
    #[doc(hidden)]
    pub fn skip(&mut self, steps: u64) -> Result<()> {
        let Settings { sampler, batch_size, .. } = &self.settings;
        for _ in 0..steps {
            if self.position.steps_left(&**sampler, *batch_size) == Some(0) {
                break;
            }
            let Some(step) = sampler.skipped_step(self.position.cursor, *batch_size)? else { break };
            self.position.advance(step);
        }
        self.before_last = None;
        Ok(())
    }

    /// Returns the first position of the last batch's step, which tells how the ranks' rows interleave.
    #[doc(hidden)]
    pub fn last_step_start(&self) -> u64 {
        self.before_last
            .filter(|_| self.settings.data.len().is_some())
            .map_or(0, |(before, _)| before.cursor.position)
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

    /// Returns the next batch of the pass, or `None` from its end until the next one begins. An error leaves the
    /// position as it was.
    #[doc(hidden)]
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.position.pass_is_over {
            return Ok(None);
        }
        self.check_pass()?;
        self.take_step(self.settings.batch_size)
    }

    /// Reads one step outside any pass, at `batch_size` or else the loader's own. All ranks must ask for the
    /// same size. It gives `None` once where a pass would end, and then goes on to the next epoch, if any.
    pub fn read(&mut self, batch_size: Option<usize>) -> Result<Option<Batch>> {
        let batch_size = self.begin_read(batch_size)?;
        let batch = self.take_step(batch_size)?;
        self.position.commit();
        Ok(batch)
    }

    /// Starts work on the next step of the pass, or on a read of `batch_size`, and returns a way to wait
    /// for it with a time limit.
    #[doc(hidden)]
    pub fn ready(&mut self, batch_size: Option<usize>) -> Result<Ready> {
        let batch_size = match batch_size {
            None if self.position.pass_is_over => return Ok(Ready::NOW),
            None => self.check_pass().map(|()| self.settings.batch_size)?,
            Some(_) => self.begin_read(batch_size)?,
        };
        let step = self.prepare(batch_size)?;
        let front = step.and_then(|_| self.running.as_ref()?.ahead.front());
        Ok(front.map_or(Ready::NOW, |pending| pending.ready.clone()))
    }

    /// Takes back the last batch, so that it comes again. For a caller that failed to pass it on.
    #[doc(hidden)]
    pub fn unread(&mut self) {
        if let Some(before) = self.before_last.take() {
            (self.position, self.tally) = before;
        }
    }

    fn check_pass(&self) -> Result<()> {
        self.position.check_pass(&*self.settings.sampler, self.settings.batch_size)
    }

    /// Undoes a peek, and returns the size to read at.
    fn begin_read(&mut self, batch_size: Option<usize>) -> Result<u64> {
        self.check_ranks()?;
        self.position = self.position.settled();
        batch_size.map_or(Ok(self.settings.batch_size), check_batch_size)
    }

    fn take_step(&mut self, batch_size: u64) -> Result<Option<Batch>> {
        let pending = self.prepare(batch_size)?.and_then(|_| self.running.as_mut()?.ahead.pop_front());
        let finished = pending.map_or(Ok(None), BatchHandle::wait);
        self.tally.waited += self.waiting_since.take().map(|since| since.elapsed()).unwrap_or_default();
        let is_stream = self.settings.data.len().is_none();
        // A stream can be tried again only by replaying it, and a thread that has panicked may be gone.
        let needs_new_threads = |kind| kind == ErrorKind::Internal || is_stream && kind != ErrorKind::Sample;
        if finished.as_ref().is_err_and(|error| needs_new_threads(error.kind())) {
            self.retire();
        }
        let Some(Finished { batch, step, usage, bad }) = finished? else {
            self.position.end_pass(&*self.settings.sampler);
            self.before_last = None;
            return Ok(None);
        };

        self.check_any_is_good(step, &bad)?;
        let Settings { on_error, prefetch, .. } = self.settings;
        bad.iter().for_each(|(_, error)| self.warnings.note(error, on_error));
        if step.is_last {
            let sampler = &self.settings.sampler;
            let period = match sampler.schedule().is_one_pass() {
                true => "in the run".into(),
                false => format!("in epoch {}", sampler.epoch(self.position.cursor)),
            };
            self.warnings.total(on_error, &period);
        }
        self.before_last = Some((self.position, self.tally));
        self.position.advance(step);
        self.tally.count(batch.len(), usage, bad.len());
        // While the size keeps changing there is no telling what the next step will be. A stream's next
        // epoch may never be wanted, and would start its commands again.
        if std::mem::replace(&mut self.last_batch_size, batch_size) == batch_size
            && !(step.is_last && (is_stream || !self.runs_on))
        {
            self.ask_ahead(prefetch, batch_size);
        }
        self.runs_on |= step.is_last;
        Ok(Some(batch))
    }

    /// Refuses to go on skipping when every sample fails, which is a mistake in the settings and not in the data.
    fn check_any_is_good(&self, step: Step, bad: &[(usize, Error)]) -> Result<()> {
        let Some((_, first)) = bad.first().filter(|_| !self.settings.schemas[0].has_made_any()) else {
            return Ok(());
        };
        // Workers have looked all over an indexed dataset. A stream can only be read on.
        let failures = self.tally.bad_samples + bad.len() as u64;
        let is_whole_pass = step.is_last && failures >= step.end;
        match self.settings.data.len().is_some() || is_whole_pass || failures >= MAX_FAILURES_AT_START {
            true => Err(first.clone().of_batch().and_also("every other sample that was tried is bad too")),
            false => Ok(()),
        }
    }

    /// Makes sure that the next step, if there is one, is at the front of those under way.
    fn prepare(&mut self, batch_size: u64) -> Result<Option<Step>> {
        let Some(step) = self.position.next_step(&*self.settings.sampler, batch_size)? else {
            return Ok(None);
        };
        self.leave_parents_threads();
        if self.running.is_none() {
            self.running = Some(self.start()?);
        }
        if let Some(running) = &mut self.running
            && running.ahead.front().is_some_and(|pending| !pending.step.asks_the_same(step))
        {
            while running.ahead.pop_back().is_some() {}
        }
        // After a start or a jump the caller is waiting, and later steps would take CPU time from it.
        self.ask_ahead(1, batch_size);
        self.waiting_since.get_or_insert_with(Instant::now);
        Ok(Some(step))
    }

    /// Asks for batches until `steps` are under way. It may run on into the next epoch, so that its start is ready
    /// too.
    fn ask_ahead(&mut self, steps: usize, batch_size: u64) {
        let Some(Running { ahead, executor }) = &mut self.running else { return };
        while ahead.len() < steps && (self.runs_on || ahead.back().is_none_or(|last| !last.step.is_last)) {
            let at = ahead.back().map_or(self.position.cursor, |pending| pending.step.next);
            let Ok(Some(step)) = self.settings.sampler.step(at, batch_size) else { break };
            ahead.push_back(executor.submit(step));
        }
    }

    fn start(&mut self) -> Result<Running> {
        if !self.tally.has_started() {
            self.reset_stats();
        }
        let Settings { data, sampler, schemas, memory, on_error, threads, prefetch, .. } = &self.settings;
        let pools = match &self.pools {
            Some(pools) => pools,
            None => self.pools.insert(Pools::for_buckets(schemas, &**memory, prefetch + HELD_BATCHES)?),
        };
        let config = ExecutorConfig {
            pipeline: data.pipeline(&schemas[0].projection(), !schemas[0].keeps_samples, Arc::default()),
            schemas: schemas.clone(),
            pools: pools.clone(),
            on_error: *on_error,
            is_indexed: data.len().is_some(),
            threads: *threads,
            prefetch_bytes: self.settings.prefetch_bytes,
            clocks: self.clocks.clone(),
            device_queue: None,
        };
        Ok(Running { ahead: VecDeque::new(), executor: Executor::start(config, &**sampler)? })
    }

    /// Forgets the parent's threads in a forked child. They are gone, and what they held may be locked for ever.
    /// None of it is touched.
    fn leave_parents_threads(&mut self) {
        if std::mem::replace(&mut self.generation, tarfeed_base::fork::fork_generation()) != self.generation {
            std::mem::forget((self.running.take(), self.pools.take(), std::mem::take(&mut self.closing)));
            self.warnings = Warnings::default();
        }
    }

    fn retire(&mut self) {
        self.leave_parents_threads();
        self.waiting_since = None;
        if let Some(Running { ahead, executor }) = self.running.take() {
            // Cancels the work, so that the threads end at once.
            drop(ahead);
            executor.retire(&mut self.closing);
        }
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
