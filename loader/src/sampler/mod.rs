//! Decides which samples make each step of a run, for an indexed dataset, for buckets and for a stream.
//!
//! A [`Sampler`] does the arithmetic on the caller's thread, and its [`BatchSampler`] finds the rows on the
//! prefetcher's.

mod batch_plan;
mod bucketed;
mod indexed;
mod position;
mod state;
mod stream_batches;
mod streamed;
#[cfg(test)]
mod tests;

pub(crate) use batch_plan::{BatchPlan, BatchSampler, Row};
pub(crate) use bucketed::Bucketed;
pub(crate) use indexed::Indexed;
pub(crate) use position::Position;
pub(crate) use streamed::Streamed;

use std::sync::Arc;

use crate::dataset::Workers;
use crate::dataset::stages::Pipeline;
use crate::order::{Cursor, Schedule, Step};
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::Result;

/// The rules of a run: its steps, its epochs and its saved states.
///
/// It does not know where the run stands. Every answer is a function of a [`Cursor`], which makes resuming exact.
pub(crate) trait Sampler: Send + Sync {
    fn schedule(&self) -> &Schedule;

    /// Returns the steps from `at` to the end of the pass, if that can be known.
    fn steps_left(&self, at: Cursor, batch_size: u64) -> Option<u64>;

    /// See [`Loader::short_tail`](crate::Loader::short_tail).
    fn short_tail(&self, at: Cursor, batch_size: u64) -> u64;

    fn epoch(&self, at: Cursor) -> u64;

    fn may_be_in_epoch(&self, at: Cursor, epoch: u64) -> bool {
        epoch == self.epoch(at)
    }

    /// Returns where `epoch` starts, for a run that stands at `from`.
    fn start_of(&self, epoch: u64, from: Cursor) -> Result<Cursor>;

    /// Returns where a run goes on that leaves out the rest of its epoch.
    fn end_of_epoch(&self, at: Cursor) -> Cursor;

    /// Refuses a pass that cannot end well.
    fn check_pass(&self, at: Cursor, batch_size: u64) -> Result<()>;

    /// Returns the step to ask for, or `None` at the end of the pass. A stream's may turn out shorter, or not to exist.
    fn step(&self, at: Cursor, batch_size: u64) -> Result<Option<Step>>;

    /// Returns what `step` does, for a step that will not be read.
    fn skipped_step(&self, at: Cursor, batch_size: u64) -> Result<Option<Step>> {
        self.step(at, batch_size)
    }

    /// Returns where the next pass starts, if this one has no step left at `at`.
    fn after_pass(&self, at: Cursor) -> Cursor;

    fn save(&self, at: Cursor) -> String;

    /// Returns the cursor of a saved state, and whether the order has changed, so that work under way is void.
    fn load(&mut self, state: &str) -> Result<(Cursor, bool)>;

    /// Returns what gives the executor each step's rows.
    fn batch_sampler(
        &self,
        pipeline: &Arc<Pipeline>,
        workers: &Workers,
        stop: CancellationToken,
    ) -> Box<dyn BatchSampler>;
}
