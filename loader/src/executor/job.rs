//! One batch in the making: its tasks, and its assembly by whoever finishes the last of them.

use std::ffi::OsString;
use std::sync::OnceLock;

use super::batch_channel::{BatchSender, Finished, abandoned};
use super::row_claims::Claim;
use crate::order::Step;
use crate::output::batch::Batch;
use crate::output::memory::Buffer;
use crate::output::{BatchSchema, Deferred, Pools, Ragged, Usage};
use crate::sampler::BatchPlan;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::Sample;
use tarfeed_base::value::array::Array;
use tarfeed_shards::shard::LocalRead;

/// What a sample gives besides its rows of the arrays.
#[derive(Default)]
pub(super) struct RowOutput {
    pub(super) key: OsString,
    /// The sample's part of each output that has no array of a fixed shape.
    pub(super) ragged: Vec<Ragged>,
    pub(super) deferred: Deferred,
    /// The whole sample, if the schema keeps those or a device may hand it back.
    pub(super) sample: Option<Sample>,
    pub(super) usage: Usage,
}

/// What became of a row that did not fail its step.
pub(super) struct Outcome {
    /// The row's output, or `None` if it was skipped.
    pub(super) made: Option<RowOutput>,
    /// Why it was skipped or replaced.
    pub(super) fault: Option<Error>,
}

/// One batch in the making: its plan, each row's outcome, and where to send it.
pub(super) struct BatchJob {
    pub(super) plan: BatchPlan,
    pub(super) outcomes: Vec<OnceLock<Result<Outcome>>>,
    pub(super) sender: BatchSender,
}

impl BatchJob {
    pub(super) fn new(plan: BatchPlan, sender: BatchSender) -> Self {
        Self { outcomes: plan.rows.iter().map(|_| OnceLock::new()).collect(), plan, sender }
    }

    /// Returns the rows that have been made, each with its number.
    pub(super) fn made(&self) -> impl Iterator<Item = (usize, &RowOutput)> + Clone {
        let numbered = self.outcomes.iter().enumerate();
        numbered.filter_map(|(number, outcome)| Some((number, outcome.get()?.as_ref().ok()?.made.as_ref()?)))
    }

    pub(super) fn waits_for_device(&self) -> bool {
        self.made().any(|(_, made)| !made.deferred.pictures.is_empty())
    }
}

/// Some rows of a batch, for one worker.
pub(super) struct Task {
    pub(super) claim: Claim<BatchJob>,
    pub(super) reads: Vec<LocalRead>,
}

/// A batch all of whose rows have been seen to.
pub(crate) struct FilledBatch {
    pub(super) buffers: Vec<Box<dyn Buffer>>,
    pub(super) job: BatchJob,
}

impl FilledBatch {
    /// Gives up a claim. Whoever is last to do so gets the batch, if that is still wanted.
    pub(super) fn release(claim: Claim<BatchJob>) -> Option<Self> {
        claim
            .release()
            .map(|(buffers, job)| Self { buffers, job })
            .filter(|filled| filled.job.sender.is_wanted())
    }

    pub(super) fn deliver(self, schema: &BatchSchema, pools: &Pools) {
        let Self { buffers, job } = self;
        job.sender.send(assemble(schema, pools, job.plan.step, buffers, job.outcomes).map(Some));
    }
}

/// Puts a batch together from its rows. Of several bad samples the first is reported, whichever failed first.
fn assemble(
    schema: &BatchSchema,
    pools: &Pools,
    step: Step,
    mut buffers: Vec<Box<dyn Buffer>>,
    outcomes: Vec<OnceLock<Result<Outcome>>>,
) -> Result<Finished> {
    let (mut keys, mut ragged, mut samples) = (Vec::with_capacity(outcomes.len()), Vec::new(), Vec::new());
    let (mut bad, mut usage) = (Vec::new(), Usage::default());
    let mut overlays: Vec<_> = buffers.iter().map(|_| Vec::new()).collect();
    for (row, outcome) in outcomes.into_iter().enumerate() {
        let Outcome { made, fault } = outcome.into_inner().ok_or_else(abandoned)??;
        bad.extend(fault.map(|fault| (row, fault)));
        let Some(made) = made else { continue };
        for (array, buffer) in buffers.iter_mut().enumerate().filter(|_| keys.len() < row) {
            if !made.deferred.makes(array) {
                let size = schema.arrays[array].row_bytes();
                buffer.bytes_mut().copy_within(row * size..(row + 1) * size, keys.len() * size);
            }
        }
        for (slot, overlay) in made.deferred.overlays {
            overlays[slot.array].push((keys.len() * schema.arrays[slot.array].views + slot.view, overlay));
        }
        keys.push(made.key);
        ragged.push(made.ragged);
        samples.extend(made.sample.filter(|_| schema.keeps_samples));
        usage += made.usage;
    }

    let mut arrays = Vec::with_capacity(buffers.len());
    for ((number, mut buffer), overlays) in buffers.into_iter().enumerate().zip(overlays) {
        if !overlays.is_empty() {
            pools.fixed[number].overlay(&mut *buffer, overlays)?;
        }
        buffer.filled(keys.len())?;
        let layout = &schema.arrays[number];
        arrays.push(Array {
            dtype: layout.dtype,
            shape: [&[keys.len()], &layout.shape[..]].concat(),
            buffer,
        });
    }
    let columns = schema.columns(arrays, ragged, &keys, pools)?;
    Ok(Finished { batch: Batch { keys, columns, samples }, step, usage, bad })
}
