//! Keeps a run's position, and asks the engine for the steps that follow it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use crate::batch::Batch;
use crate::builder::LoaderBuilder;
use crate::dataset::Dataset;
use crate::engine::{Engine, Finished, Pending, Plan, Ready, Recipe};
use crate::error::Result;
use crate::memory::BatchMemory;
use crate::order::{Cursor, Order, Schedule, Step};
use crate::stats::{Clocks, Stats, Tally};

/// The caller holds one batch, and the one before it until its variable is reassigned.
const HELD_BATCHES: usize = 2;

pub(crate) struct Settings {
    pub(crate) data: Dataset,
    pub(crate) order: Arc<Order>,
    pub(crate) schedule: Schedule,
    pub(crate) recipe: Arc<Recipe>,
    pub(crate) memory: Arc<dyn BatchMemory>,
    pub(crate) batch_size: u64,
    pub(crate) shuffled: bool,
    pub(crate) threads: usize,
    pub(crate) prefetch: usize,
}

/// Feeds the samples of a [`Dataset`] in batches, which are made ahead on other threads.
///
/// A *pass* runs to the end of the epoch, or of the run if that has a set length.
pub struct Loader {
    settings: Settings,
    /// After the last batch that was handed over.
    cursor: Cursor,
    /// Where an unfinished pass began.
    pass_start: Option<Cursor>,
    /// A pass has handed over its last batch, and has yet to say so.
    pass_ended: bool,
    /// `cursor` and `pass_start` as they were before the last batch.
    before_last: Option<(Cursor, Option<Cursor>)>,
    running: Option<Running>,
    clocks: Arc<Clocks>,
    tally: Tally,
    waiting_since: Option<Instant>,
}

struct Running {
    // Dropped first, which cancels the work, so that the engine's threads end at once.
    ahead: VecDeque<Pending>,
    engine: Engine,
    process: u32,
}

impl Loader {
    /// Starts on the settings for batches of `batch_size` samples on each rank.
    pub fn builder(data: Dataset, batch_size: usize) -> LoaderBuilder {
        LoaderBuilder::new(data, batch_size)
    }

    pub(crate) fn new(settings: Settings) -> Self {
        let (cursor, clocks, tally) = Default::default();
        Self {
            settings,
            cursor,
            pass_start: None,
            pass_ended: false,
            before_last: None,
            running: None,
            clocks,
            tally,
            waiting_since: None,
        }
    }

    /// The steps of a pass that starts at the beginning. It is the same on all ranks.
    pub fn steps(&self) -> u64 {
        self.settings.schedule.steps_left(Cursor::default(), self.settings.batch_size)
    }

    /// The epoch of the next batch.
    pub fn epoch(&self) -> u64 {
        self.cursor.position / self.settings.schedule.samples
    }

    /// Goes to the start of an epoch, unless the next batch is of that epoch already.
    pub fn set_epoch(&mut self, epoch: u64) -> Result<()> {
        if epoch != self.epoch() {
            self.jump(Cursor { position: self.settings.schedule.start_of(epoch)?, ..self.cursor });
        }
        Ok(())
    }

    fn jump(&mut self, cursor: Cursor) {
        (self.cursor, self.pass_start, self.pass_ended, self.before_last) = (cursor, None, false, None);
    }

    /// The batches of one pass. It stops after an error.
    ///
    /// If the pass before was left unfinished, this one starts where that one did, so a peek on one
    /// rank does no harm.
    pub fn iter(&mut self) -> Batches<'_> {
        self.begin_pass();
        Batches(Some(self))
    }

    /// What [`Loader::iter`] does first, for a caller that goes on with [`Loader::next_batch`].
    pub fn begin_pass(&mut self) {
        let start = self.pass_start.unwrap_or(self.cursor);
        let repeated = self.cursor.steps - start.steps;
        if repeated > 1 && self.settings.shuffled {
            tracing::warn!(
                "the last loop over this loader stopped early, so this one repeats its {repeated} batches; \
                 to go on instead, keep the iterator, or call set_epoch for a new epoch"
            );
        }
        self.jump(start);
        self.pass_start = Some(start);
    }

    /// The next batch of the pass, or `None` at its end. An error leaves the position as it was.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(step) = self.prepare()? else {
            self.end_pass();
            return Ok(None);
        };
        let finished = self.running.as_mut().and_then(|running| running.ahead.pop_front()).map(Pending::wait);
        self.tally.waited += self.waiting_since.take().map(|since| since.elapsed()).unwrap_or_default();
        let Some(Finished { batch, bytes }) = finished.transpose()? else { return Ok(None) };
        self.before_last = Some((self.cursor, self.pass_start));
        self.cursor = step.next;
        if step.is_last {
            (self.pass_start, self.pass_ended) = (None, true);
        }
        self.tally.batches += 1;
        self.tally.samples += batch.len() as u64;
        self.tally.bytes += bytes;
        self.ask_ahead(self.settings.prefetch);
        Ok(Some(batch))
    }

    /// Takes back the last batch, so that it comes again. For a caller that failed to pass it on.
    pub fn unread(&mut self) {
        if let Some((cursor, pass_start)) = self.before_last {
            self.jump(cursor);
            self.pass_start = pass_start;
        }
    }

    /// Starts work on the next batch, and returns a way to wait for it with a time limit.
    pub fn ready(&mut self) -> Result<Ready> {
        let front = self.prepare()?.and_then(|_| self.running.as_ref()?.ahead.front());
        Ok(front.map_or(Ready::NOW, |pending| pending.ready.clone()))
    }

    fn end_pass(&mut self) {
        let schedule = &self.settings.schedule;
        let mut cursor = self.cursor;
        if !self.pass_ended && !schedule.has_totals() {
            // Too little of the epoch was left for a step, and the tail is dropped.
            cursor.position = schedule.pass_end(cursor.position);
        }
        self.jump(cursor);
    }

    /// Makes sure that the next step, if there is one, is at the front of those under way.
    fn prepare(&mut self) -> Result<Option<Step>> {
        let Settings { schedule, batch_size, .. } = self.settings;
        if self.pass_ended {
            return Ok(None);
        }
        schedule.check(self.cursor, batch_size)?;
        let Some(step) = schedule.step(self.cursor, batch_size) else { return Ok(None) };
        self.leave_parents_threads();
        if self.running.is_none() {
            self.running = Some(self.start()?);
        }
        if let Some(running) = &mut self.running
            && running.ahead.front().is_some_and(|pending| pending.step != step)
        {
            running.ahead.clear();
        }
        // After a start or a jump the caller is waiting, and later steps would take CPU time from it.
        self.ask_ahead(1);
        self.waiting_since.get_or_insert_with(Instant::now);
        Ok(Some(step))
    }

    /// Runs on into the next epoch, so that its first batches are ready too.
    fn ask_ahead(&mut self, steps: usize) {
        let Settings { schedule, batch_size, .. } = self.settings;
        let Some(Running { ahead, engine, .. }) = &mut self.running else { return };
        while ahead.len() < steps {
            let at = ahead.back().map_or(self.cursor, |pending| pending.step.next);
            match schedule.check(at, batch_size).ok().and_then(|()| schedule.step(at, batch_size)) {
                Some(step) => ahead.push_back(engine.submit(step)),
                None => break,
            }
        }
    }

    fn start(&mut self) -> Result<Running> {
        if !self.tally.has_started() {
            self.reset_stats();
        }
        let settings = &self.settings;
        let engine = Engine::start(Plan {
            data: settings.data.clone(),
            order: settings.order.clone(),
            schedule: settings.schedule,
            recipe: settings.recipe.clone(),
            pools: settings.recipe.pools(&*settings.memory, settings.prefetch + HELD_BATCHES)?,
            threads: settings.threads,
            clocks: self.clocks.clone(),
        })?;
        Ok(Running { ahead: VecDeque::new(), engine, process: std::process::id() })
    }

    /// After a fork the threads are gone, and what they held may be locked for ever. None of it is touched.
    fn leave_parents_threads(&mut self) {
        std::mem::forget(self.running.take_if(|running| running.process != std::process::id()));
    }

    /// Ends the threads and frees their memory. The position stays, and asking for a batch starts them again.
    pub fn close(&mut self) {
        self.leave_parents_threads();
        (self.running, self.waiting_since) = (None, None);
    }

    /// Where the time has gone.
    pub fn stats(&self) -> Stats {
        self.tally.stats(&self.clocks, self.settings.threads)
    }

    /// Starts the statistics afresh, to leave out a warm-up.
    pub fn reset_stats(&mut self) {
        self.tally = Tally::starting_now(&self.clocks);
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.close();
    }
}

/// The batches of one pass, from [`Loader::iter`].
pub struct Batches<'a>(Option<&'a mut Loader>);

impl Iterator for Batches<'_> {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.0.as_mut()?.next_batch().transpose();
        self.0.take_if(|_| !matches!(item, Some(Ok(_))));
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
