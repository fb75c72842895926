//! One batch in the making: its tasks, and its assembly by whoever finishes the last of them.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use super::promise::{Finished, Promise, abandoned};
use super::recipe::Recipe;
use super::slot::Claim;
use crate::array::Array;
use crate::batch::{Batch, Column};
use crate::error::{Error, Result};
use crate::memory::Buffer;
use crate::shard::{Blob, Excerpt};

/// One sample to be made.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub(super) position: u64,
    /// The sample's number in the dataset.
    pub(super) sample: u64,
    pub(super) is_valid: bool,
}

/// What a sample gives besides its rows of the arrays.
pub(super) struct Made {
    pub(super) key: OsString,
    /// One for each bytes output.
    pub(super) blobs: Vec<Blob>,
    /// Every field, if the recipe keeps whole samples.
    pub(super) members: Vec<(String, Blob)>,
    pub(super) bytes: u64,
}

impl Made {
    pub(super) fn new(key: &[u8]) -> Self {
        Self { key: OsStr::from_bytes(key).to_owned(), blobs: Vec::new(), members: Vec::new(), bytes: 0 }
    }
}

/// What became of a row that did not fail its step.
pub(super) struct Outcome {
    /// `None` if it was skipped.
    pub(super) made: Option<Made>,
    /// Why it was skipped or replaced.
    pub(super) fault: Option<Error>,
}

pub(super) struct Job {
    pub(super) rows: Vec<Row>,
    pub(super) outcomes: Vec<OnceLock<Result<Outcome>>>,
    pub(super) promise: Promise,
}

impl Job {
    pub(super) fn new(rows: Vec<Row>, promise: Promise) -> Self {
        Self { outcomes: rows.iter().map(|_| OnceLock::new()).collect(), rows, promise }
    }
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
    pub(super) fn finish(self, recipe: &Recipe) {
        if let Some((buffers, job)) = self.claim.release()
            && job.promise.is_wanted()
        {
            job.promise.fulfil(assemble(recipe, buffers, job.outcomes));
        }
    }
}

/// Of several bad samples the first is reported, whichever failed first.
fn assemble(
    recipe: &Recipe,
    mut buffers: Vec<Box<dyn Buffer>>,
    outcomes: Vec<OnceLock<Result<Outcome>>>,
) -> Result<Finished> {
    let (mut keys, mut blobs, mut samples) = (Vec::with_capacity(outcomes.len()), Vec::new(), Vec::new());
    let (mut bad, mut bytes) = (Vec::new(), 0);
    for (row, outcome) in outcomes.into_iter().enumerate() {
        let Outcome { made, fault } = outcome.into_inner().ok_or_else(abandoned)??;
        bad.extend(fault);
        let Some(made) = made else { continue };
        if keys.len() < row {
            for (buffer, size) in buffers.iter_mut().zip(recipe.arrays.iter().map(|spec| spec.row_bytes())) {
                buffer.bytes_mut().copy_within(row * size..(row + 1) * size, keys.len() * size);
            }
        }
        keys.push(made.key);
        blobs.push(made.blobs.into_iter());
        samples.extend(recipe.keeps_samples.then_some(made.members));
        bytes += made.bytes;
    }

    let mut arrays = buffers.into_iter().zip(&recipe.arrays).map(|(mut buffer, spec)| {
        buffer.filled(keys.len())?;
        let array = Array { dtype: spec.dtype, shape: [&[keys.len()], &spec.shape[..]].concat(), buffer };
        Ok((spec.name.clone(), Column::Array(array)))
    });
    let mut columns = Vec::new();
    for output in &recipe.outputs {
        if output.arrays.is_empty() {
            let own = blobs.iter_mut().filter_map(Iterator::next).collect();
            columns.push(Ok((output.name.clone(), Column::Bytes(own))));
        }
        columns.extend(arrays.by_ref().take(output.arrays.len()));
    }
    let columns = columns.into_iter().chain(arrays).collect::<Result<_>>()?;
    Ok(Finished { batch: Batch { keys, columns, samples }, bytes, bad })
}
