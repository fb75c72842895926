//! Starts and ends a loader's executor, keeps steps requested of it, and takes their batches in order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::{Loader, Settings};
use crate::executor::bad_samples::Warnings;
use crate::executor::{BatchHandle, Executor, ExecutorConfig, Finished};
use crate::order::Step;
use crate::output::Pools;
use crate::output::batch::Batch;
use tarfeed_base::error::{Error, ErrorKind, Result};

/// How many batches the caller holds. It has the latest, and the one before it until its variable is reassigned.
const HELD_BATCHES: usize = 2;
/// How many bad samples a stream may begin with before it is taken to have no good one.
const MAX_FAILURES_AT_START: u64 = 10_000;

/// A started executor, and the batches that have been asked of it, oldest first.
pub(super) struct Running {
    pub(super) ahead: VecDeque<BatchHandle>,
    executor: Executor,
}

impl Loader {
    pub(super) fn take_step(&mut self, batch_size: u64) -> Result<Option<Batch>> {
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
    pub(super) fn prepare(&mut self, batch_size: u64) -> Result<Option<Step>> {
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

    pub(super) fn retire(&mut self) {
        self.leave_parents_threads();
        self.waiting_since = None;
        if let Some(Running { ahead, executor }) = self.running.take() {
            // Cancels the work, so that the threads end at once.
            drop(ahead);
            executor.retire(&mut self.closing);
        }
    }
}
