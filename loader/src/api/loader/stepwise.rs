//! Drives a pass one call at a time, for the bindings, which cannot hold a borrow of the loader as `Batches` does.
//!
//! None of this is part of the stable interface.

use super::{Loader, Settings};
use crate::executor::Ready;
use crate::output::batch::Batch;
use tarfeed_base::error::Result;

#[doc(hidden)]
impl Loader {
    /// Returns the number of steps from here to the end of the pass, if that can be known.
    pub fn steps_left(&self) -> Option<u64> {
        self.position.steps_left(&*self.settings.sampler, self.settings.batch_size)
    }

    /// Returns the number of samples, over all ranks, that the pass has beyond its full steps and hands over in short
    /// batches. Zero if every batch is full.
    pub fn short_tail(&self) -> u64 {
        self.settings.sampler.short_tail(self.position.cursor, self.settings.batch_size)
    }

    /// Returns the number of its workers.
    pub fn threads(&self) -> usize {
        self.settings.threads
    }

    /// As [`Loader::state`], but before the last batch, for a caller that has fetched one ahead.
    pub fn state_before_last(&self) -> String {
        self.before_last.map_or_else(|| self.state(), |(before, _)| self.settings.sampler.save(before.cursor))
    }

    /// As [`Loader::state`], but of where the next pass would start.
    pub fn next_pass_state(&self) -> String {
        self.settings.sampler.save(self.position.next_pass_start(&*self.settings.sampler))
    }

    /// Begins a pass as [`Loader::iter`] does, for a caller that goes on with [`Loader::next_batch`].
    pub fn begin_pass(&mut self) -> Result<()> {
        self.check_ranks()?;
        self.position.begin_pass(&*self.settings.sampler, self.settings.batch_size)?;
        self.before_last = None;
        self.warnings.total(self.settings.on_error, "in the loop that stopped early");
        Ok(())
    }

    /// Says that the caller of [`Loader::begin_pass`] will ask for no more of that pass.
    pub fn drop_pass(&mut self) {
        self.position.drop_pass();
    }

    /// Passes over this many steps of the pass, or the rest of it, without making their batches.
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
    pub fn last_step_start(&self) -> u64 {
        self.before_last
            .filter(|_| self.settings.data.len().is_some())
            .map_or(0, |(before, _)| before.cursor.position)
    }

    /// Returns the next batch of the pass, or `None` from its end until the next one begins. An error leaves the
    /// position as it was.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.position.pass_is_over {
            return Ok(None);
        }
        self.check_pass()?;
        self.take_step(self.settings.batch_size)
    }

    /// Starts work on the next step of the pass, or on a read of `batch_size`, and returns a way to wait
    /// for it with a time limit.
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
    pub fn unread(&mut self) {
        if let Some(before) = self.before_last.take() {
            (self.position, self.tally) = before;
        }
    }

    fn check_pass(&self) -> Result<()> {
        self.position.check_pass(&*self.settings.sampler, self.settings.batch_size)
    }
}
