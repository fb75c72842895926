//! Where a loader stands in its run, and in the pass that is under way.

use super::Course;
use crate::error::Result;
use crate::order::{Cursor, Step};

#[derive(Clone, Copy)]
pub(crate) struct Position {
    /// After the last batch that was handed over.
    pub(crate) cursor: Cursor,
    /// Where the pass began, unless its steps have been made final.
    pass_start: Option<Cursor>,
    /// The last batch of an epoch or of the run has been handed over, and the caller has yet to be told.
    at_end: bool,
    /// The pass has told of its end, and has nothing more for whoever else is reading it.
    pub(crate) pass_is_over: bool,
}

impl Position {
    /// Outside any pass.
    pub(crate) fn at(cursor: Cursor) -> Self {
        Self { cursor, pass_start: None, at_end: false, pass_is_over: false }
    }

    /// A jump to where it stands already does not hide the end of an epoch.
    pub(crate) fn jump(&mut self, cursor: Cursor) {
        *self = Self { cursor, pass_start: None, at_end: self.at_end && cursor == self.cursor, ..*self };
    }

    /// Where an unfinished pass began, or else here.
    pub(crate) fn next_pass_start(&self) -> Cursor {
        self.pass_start.filter(|_| !self.at_end).unwrap_or(self.cursor)
    }

    /// Whether a pass's first batch was also its last, and the caller asked for no more.
    pub(crate) fn was_ended_by_a_peek(&self) -> bool {
        self.at_end && self.pass_start.is_some_and(|start| start.steps + 1 == self.cursor.steps)
    }

    /// Returns how many steps of an unfinished pass that undoes.
    pub(crate) fn begin_pass(&mut self) -> u64 {
        let start = self.next_pass_start();
        let undone = self.cursor.steps - start.steps;
        *self = Self { pass_start: Some(start), ..Self::at(start) };
        undone
    }

    /// Makes the steps so far final, so that the next pass goes on from here.
    pub(crate) fn commit(&mut self) {
        self.pass_start = None;
    }

    pub(crate) fn steps_left(&self, course: &dyn Course, batch_size: u64) -> Option<u64> {
        if self.at_end { Some(0) } else { course.steps_left(self.cursor, batch_size) }
    }

    pub(crate) fn check_pass(&self, course: &dyn Course, batch_size: u64) -> Result<()> {
        if self.at_end { Ok(()) } else { course.check_pass(self.cursor, batch_size) }
    }

    /// `None` at the end of the pass.
    pub(crate) fn next_step(&self, course: &dyn Course, batch_size: u64) -> Result<Option<Step>> {
        if self.at_end { Ok(None) } else { course.step(self.cursor, batch_size) }
    }

    pub(crate) fn advance(&mut self, step: Step) {
        (self.cursor, self.at_end) = (step.next, step.is_last);
    }

    /// Call when the caller has been told that there is no next step.
    pub(crate) fn end_pass(&mut self, course: &dyn Course) {
        let cursor = if self.at_end { self.cursor } else { course.after_pass(self.cursor) };
        *self = Self { pass_is_over: true, ..Self::at(cursor) };
    }
}
