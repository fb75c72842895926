//! Where a loader stands in its run, and in the pass that is under way.

use crate::error::Result;
use crate::order::{Cursor, Schedule, Step};

#[derive(Clone, Copy)]
pub(crate) struct Position {
    /// After the last batch that was handed over.
    pub(crate) cursor: Cursor,
    /// Where an unfinished pass began.
    pass_start: Option<Cursor>,
    /// A pass has handed over its last batch, and has yet to say so.
    pass_ended: bool,
}

impl Position {
    /// Outside any pass.
    pub(crate) fn at(cursor: Cursor) -> Self {
        Self { cursor, pass_start: None, pass_ended: false }
    }

    /// Goes back to the start of an unfinished pass, and returns how many steps that undoes.
    pub(crate) fn begin_pass(&mut self) -> u64 {
        let start = self.pass_start.unwrap_or(self.cursor);
        let undone = self.cursor.steps - start.steps;
        *self = Self { pass_start: Some(start), ..Self::at(start) };
        undone
    }

    /// Makes the steps so far final, so that the next pass goes on from here.
    pub(crate) fn commit(&mut self) {
        self.pass_start = None;
    }

    pub(crate) fn steps_left(&self, schedule: &Schedule, batch_size: u64) -> u64 {
        if self.pass_ended { 0 } else { schedule.steps_left(self.cursor, batch_size) }
    }

    /// `None` at the end of the pass.
    pub(crate) fn next_step(&self, schedule: &Schedule, batch_size: u64) -> Result<Option<Step>> {
        if self.pass_ended {
            return Ok(None);
        }
        schedule.check(self.cursor, batch_size)?;
        Ok(schedule.step(self.cursor, batch_size))
    }

    pub(crate) fn advance(&mut self, step: Step) {
        *self = Self {
            cursor: step.next,
            pass_start: self.pass_start.filter(|_| !step.is_last),
            pass_ended: step.is_last,
        };
    }

    /// Call when the caller has been told that there is no next step.
    pub(crate) fn end_pass(&mut self, schedule: &Schedule) {
        if !self.pass_ended && !schedule.has_totals() {
            // Too little of the epoch was left for a step, and the tail is dropped.
            self.cursor.position = schedule.pass_end(self.cursor.position);
        }
        *self = Self::at(self.cursor);
    }
}
