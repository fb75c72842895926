//! Where a loader stands in its run, and what becomes of a pass that is left before its end.
//!
//! Invariant: the next pass's start follows from the calls that were made and never from timing, so ranks
//! that make the same calls stay in step.

use super::Sampler;
use crate::order::{Cursor, Step};
use tarfeed_base::error::{Error, Result};

/// How many peeks in a row are undone. Any more are taken for a loop that calls `next(iter(loader))` in each step.
const PEEKS_UNDONE: u32 = 2;

/// One `for` over the loader, until it has told of its end.
#[derive(Clone, Copy)]
struct LoopPass {
    start: Cursor,
    batches: u64,
    /// Whether its iterator is gone.
    is_dropped: bool,
    /// Where `set_epoch` has said that the next pass starts, while this one can still go on.
    chosen: Option<Cursor>,
}

impl LoopPass {
    fn from(start: Cursor) -> Self {
        Self { start, batches: 0, is_dropped: false, chosen: None }
    }
}

/// Where a loader stands in its run, and in the current pass.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    /// The cursor after the last batch that was handed over.
    pub(crate) cursor: Cursor,
    /// Where the run starts, which is past the first sample if there is an offset.
    first: Cursor,
    /// Whether each epoch has another order.
    shuffles: bool,
    pass: Option<LoopPass>,
    /// How many of the passes just before this one were peeks.
    peeks: u32,
    /// Whether the last batch of an epoch or of the run has been handed over, and the caller has yet to be told.
    at_end: bool,
    /// Whether the pass has told of its end, and has nothing more for whoever else is reading it.
    pub(crate) pass_is_over: bool,
    /// Whether it came here by reading, as opposed to loading a state.
    has_run: bool,
}

impl Position {
    pub(crate) fn new(first: Cursor, shuffles: bool) -> Self {
        let (pass, peeks, at_end, pass_is_over, has_run) = (None, 0, false, false, false);
        Self { cursor: first, first, shuffles, pass, peeks, at_end, pass_is_over, has_run }
    }

    /// Says that the iterator of the pass is gone.
    pub(crate) fn drop_pass(&mut self) {
        if let Some(pass) = &mut self.pass {
            pass.is_dropped = true;
        }
    }

    /// Returns the position with a dropped peek undone. A longer pass keeps its place until the next one begins.
    pub(crate) fn settled(self) -> Self {
        match self.pass.filter(|pass| pass.is_dropped).and_then(|pass| self.undone(pass)) {
            Some(cursor) => Self { cursor, pass: None, peeks: self.next_peeks(), at_end: false, ..self },
            None => self,
        }
    }

    /// Returns where the loader goes back to, if the pass's batches are not to count.
    fn undone(&self, pass: LoopPass) -> Option<Cursor> {
        let is_repeated = self.peeks >= PEEKS_UNDONE && (self.shuffles || self.at_end);
        pass.chosen.or((pass.batches == 0 || pass.batches == 1 && !is_repeated).then_some(pass.start))
    }

    fn next_peeks(&self) -> u32 {
        match self.pass {
            None | Some(LoopPass { batches: 0, .. }) => self.peeks,
            Some(LoopPass { batches: 1, chosen: None, .. }) => self.peeks.saturating_add(1),
            Some(_) => 0,
        }
    }

    pub(crate) fn next_pass_start(&self, sampler: &dyn Sampler) -> Cursor {
        let Some(pass) = self.pass else { return self.cursor };
        match self.undone(pass) {
            Some(start) => start,
            None if self.at_end => self.cursor,
            None if self.shuffles => sampler.end_of_epoch(self.cursor),
            None if sampler.schedule().is_one_pass() => pass.start,
            None => self.start_of_epoch(sampler, pass.start),
        }
    }

    /// Returns the start of the epoch that `at` is in. What an offset left out of the first epoch stays left out.
    fn start_of_epoch(&self, sampler: &dyn Sampler, at: Cursor) -> Cursor {
        let epoch = sampler.epoch(at);
        if sampler.epoch(self.first) == epoch && self.first.position <= at.position {
            return self.first;
        }
        sampler.start_of(epoch, at).unwrap_or(at)
    }

    /// Returns the epoch of the next batch, which after a dropped pass is the first of the next pass.
    pub(crate) fn epoch(&self, sampler: &dyn Sampler) -> u64 {
        let is_dropped = self.pass.is_some_and(|pass| pass.is_dropped);
        sampler.epoch(if is_dropped { self.next_pass_start(sampler) } else { self.cursor })
    }

    /// Begins a pass. It refuses one over a run that this loader has finished, which would be empty.
    pub(crate) fn begin_pass(&mut self, sampler: &dyn Sampler, batch_size: u64) -> Result<()> {
        let (cursor, peeks) = (self.next_pass_start(sampler), self.next_peeks());
        if self.has_run
            && sampler.schedule().is_one_pass()
            && matches!(sampler.step(cursor, batch_size), Ok(None))
        {
            return Err(Error::usage(
                "this loader has come to the end of its `steps` or `epochs`, so another loop would be empty",
                "to loop once for each epoch, give steps_per_epoch in their place, or leave them out",
            ));
        }
        let pass = Some(LoopPass::from(cursor));
        *self = Self { cursor, pass, peeks, at_end: false, pass_is_over: false, ..*self };
        Ok(())
    }

    /// Goes to the start of an epoch. An iterator that is in that epoch goes on undisturbed, and so does a resumed
    /// run.
    pub(crate) fn set_epoch(&mut self, sampler: &dyn Sampler, epoch: u64) -> Result<()> {
        let here = self.settled();
        let start = sampler.start_of(epoch, here.cursor)?;
        *self = Self { peeks: 0, ..here };
        if !sampler.may_be_in_epoch(self.cursor, epoch) {
            self.jump(start);
        } else if let Some(pass) = &mut self.pass {
            pass.chosen = Some(if sampler.may_be_in_epoch(pass.start, epoch) { pass.start } else { start });
        }
        Ok(())
    }

    pub(crate) fn resume(&mut self, cursor: Cursor) {
        self.jump(cursor);
        self.has_run = false;
    }

    /// Moves to a cursor. A jump to where it stands already does not hide the end of an epoch.
    fn jump(&mut self, cursor: Cursor) {
        (self.at_end, self.cursor) = (self.at_end && cursor == self.cursor, cursor);
        self.commit();
    }

    /// Makes the steps so far final. An iterator that is still in use goes on from here.
    pub(crate) fn commit(&mut self) {
        self.pass = self.pass.filter(|pass| !pass.is_dropped).map(|_| LoopPass::from(self.cursor));
        self.peeks = 0;
    }

    pub(crate) fn steps_left(&self, sampler: &dyn Sampler, batch_size: u64) -> Option<u64> {
        if self.at_end { Some(0) } else { sampler.steps_left(self.cursor, batch_size) }
    }

    pub(crate) fn check_pass(&self, sampler: &dyn Sampler, batch_size: u64) -> Result<()> {
        if self.at_end { Ok(()) } else { sampler.check_pass(self.cursor, batch_size) }
    }

    /// `None` at the end of the pass.
    pub(crate) fn next_step(&self, sampler: &dyn Sampler, batch_size: u64) -> Result<Option<Step>> {
        if self.at_end { Ok(None) } else { sampler.step(self.cursor, batch_size) }
    }

    pub(crate) fn advance(&mut self, step: Step) {
        (self.cursor, self.at_end, self.has_run) = (step.next, step.is_last, true);
        self.pass = self.pass.map(|pass| LoopPass { batches: pass.batches + 1, chosen: None, ..pass });
    }

    /// Call when the caller has been told that there is no next step.
    pub(crate) fn end_pass(&mut self, sampler: &dyn Sampler) {
        let cursor = if self.at_end { self.cursor } else { sampler.after_pass(self.cursor) };
        *self =
            Self { cursor, pass: None, peeks: 0, at_end: false, pass_is_over: true, has_run: true, ..*self };
    }
}
