//! What a sampler hands to the executor: the rows of each batch.

use crate::dataset::stages::Item;
use crate::order::Step;
use tarfeed_base::error::Result;

/// Says which samples make a step. It runs on the prefetcher's thread.
pub(crate) trait BatchSampler: Send {
    /// Returns a step's rows, or `None` if the pass turns out to have ended before it. The caller has yet to take
    /// `steps_behind` earlier steps, and may ask for those again.
    fn next_batch(&mut self, step: Step, steps_behind: u64) -> Result<Option<BatchPlan>>;
}

/// Another item to try for a row that is bad, given the row's number, the row, and the number of the attempt.
type Substitute = dyn Fn(usize, &Row, u64) -> Item + Send + Sync;

/// The rows that this rank makes for one step.
pub(crate) struct BatchPlan {
    /// The step as it turned out to be: a stream's may be shorter than the one asked for.
    pub(crate) step: Step,
    /// The number of its aspect bucket, which decides the size of its images, or else 0.
    pub(crate) bucket: usize,
    pub(crate) rows: Vec<Row>,
    pub(crate) substitute: Box<Substitute>,
}

/// One sample to be made.
#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) item: Item,
    pub(crate) position: u64,
    pub(crate) is_valid: bool,
}
