//! One batch in the making, from the request for it to its delivery.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::Plan;
use super::slot::Claim;
use crate::array::Array;
use crate::batch::{Batch, Column};
use crate::dataset::Place;
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::order::Step;
use crate::shard::{Blob, Excerpt};

/// A batch, and what the statistics need to know of it.
pub(crate) struct Finished {
    pub(crate) batch: Batch,
    pub(crate) bytes: u64,
}

/// The makers' end of a request. Dropping it wakes whoever waits.
pub(super) struct Promise {
    result: Sender<Result<Finished>>,
    /// Never sent on, only dropped, and after `result` has been filled.
    _ended: Sender<()>,
    wanted: std::sync::Weak<()>,
}

impl Promise {
    /// False once the request has been dropped, after which work on it is wasted.
    pub(super) fn is_wanted(&self) -> bool {
        self.wanted.strong_count() > 0
    }

    pub(super) fn fulfil(self, result: Result<Finished>) {
        _ = self.result.send(result);
    }
}

/// The caller's end of a request. Dropping it cancels the work.
pub(crate) struct Pending {
    pub(crate) step: Step,
    result: Receiver<Result<Finished>>,
    pub(crate) ready: Ready,
    _wanted: Arc<()>,
}

impl Pending {
    pub(super) fn new(step: Step) -> (Self, Promise) {
        let (result_sender, result) = crossbeam_channel::bounded(1);
        let (ended, ready) = crossbeam_channel::bounded(0);
        let wanted = Arc::new(());
        let promise = Promise { result: result_sender, _ended: ended, wanted: Arc::downgrade(&wanted) };
        (Self { step, result, ready: Ready(Some(ready)), _wanted: wanted }, promise)
    }

    pub(crate) fn wait(self) -> Result<Finished> {
        self.result.recv().unwrap_or_else(|_| Err(Error::internal("a thread of the loader has panicked")))
    }
}

/// Tells when the next step can be read without waiting. It does not borrow the loader, so any thread
/// can wait on it, and waiting consumes nothing.
#[derive(Clone, Debug)]
pub struct Ready(Option<Receiver<()>>);

impl Ready {
    pub(crate) const NOW: Self = Self(None);

    /// Waits at most `timeout`, and says whether the step is ready.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.0.as_ref().is_none_or(|ended| ended.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout))
    }
}

/// One sample to be made.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) position: u64,
    pub(super) place: Place,
    pub(super) is_valid: bool,
}

/// What a sample gives besides its rows of the arrays.
pub(super) struct Made {
    pub(super) key: OsString,
    /// One for each bytes output.
    pub(super) blobs: Vec<Blob>,
    pub(super) bytes: u64,
}

impl Made {
    pub(super) fn new(key: &[u8]) -> Self {
        Self { key: OsStr::from_bytes(key).to_owned(), blobs: Vec::new(), bytes: 0 }
    }
}

pub(super) struct Job {
    pub(super) rows: Vec<Row>,
    pub(super) outcomes: Vec<OnceLock<Result<Made>>>,
    pub(super) promise: Promise,
}

/// A range of a shard that a task needs. If it has not been fetched, the worker reads it.
pub(super) struct Span {
    pub(super) shard: usize,
    pub(super) range: Range<u64>,
    pub(super) fetched: Option<Excerpt>,
}

/// Some rows of a batch, for one worker.
pub(super) struct Task {
    pub(super) claim: Claim<Job>,
    pub(super) spans: Vec<Span>,
}

impl Task {
    /// Gives up the rows. Whoever is last to do so delivers the batch.
    pub(super) fn finish(self, plan: &Plan) {
        if let Some((buffers, job)) = self.claim.release()
            && job.promise.is_wanted()
        {
            job.promise.fulfil(assemble(plan, buffers, job.outcomes));
        }
    }
}

/// Of several bad samples the first is reported, whichever failed first.
fn assemble(
    plan: &Plan,
    buffers: Vec<Box<dyn Buffer>>,
    outcomes: Vec<OnceLock<Result<Made>>>,
) -> Result<Finished> {
    let unmade = || Err(Error::internal("a thread of the loader has panicked"));
    let samples = outcomes.into_iter().map(|outcome| outcome.into_inner().unwrap_or_else(unmade));
    let samples: Vec<Made> = samples.collect::<Result<_>>()?;
    let (rows, bytes) = (samples.len(), samples.iter().map(|made| made.bytes).sum());
    let (keys, mut blobs): (Vec<_>, Vec<_>) =
        samples.into_iter().map(|made| (made.key, made.blobs.into_iter())).unzip();

    let mut arrays = buffers.into_iter().zip(&plan.recipe.arrays).map(|(mut buffer, spec)| {
        buffer.filled(rows)?;
        let array = Array { dtype: spec.dtype, shape: [&[rows], &spec.shape[..]].concat(), buffer };
        Ok((spec.name.clone(), Column::Array(array)))
    });
    let mut columns = Vec::new();
    for output in &plan.recipe.outputs {
        if output.arrays.is_empty() {
            columns.push(Ok((
                output.name.clone(),
                Column::Bytes(blobs.iter_mut().filter_map(Iterator::next).collect()),
            )));
        }
        columns.extend(arrays.by_ref().take(output.arrays.len()));
    }
    let columns = columns.into_iter().chain(arrays).collect::<Result<_>>()?;
    Ok(Finished { batch: Batch { keys, columns }, bytes })
}
