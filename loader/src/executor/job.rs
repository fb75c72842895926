//! One batch in the making: its tasks, and its assembly by whoever finishes the last of them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::OnceLock;

use super::batch_channel::{BatchSender, Finished, abandoned};
use super::row_claims::Claim;
use crate::order::Step;
use crate::output::batch::Batch;
use crate::output::memory::{Buffer, BufferPool, Conversion};
use crate::output::{ArrayLayout, BatchSchema, Pools, Ragged, Usage};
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
    /// The finished rows of 16-bit pictures, by the number of their array, where that only holds bytes.
    pub(super) deep_rows: Vec<(usize, Vec<u8>)>,
    /// The whole sample, if the schema keeps those.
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

    /// Returns the rows that have been made.
    pub(super) fn made(&self) -> impl Iterator<Item = &RowOutput> + Clone {
        self.outcomes.iter().filter_map(|outcome| outcome.get()?.as_ref().ok()?.made.as_ref())
    }
}

/// Some rows of a batch, for one worker.
pub(super) struct Task {
    pub(super) claim: Claim<BatchJob>,
    pub(super) reads: Vec<LocalRead>,
}

impl Task {
    /// Gives up the rows. Whoever is last to do so lets `inspect` see them all, and delivers the batch.
    pub(super) fn finish(self, schema: &BatchSchema, pools: &Pools, inspect: impl FnOnce(&BatchJob)) {
        if let Some((buffers, job)) = self.claim.release()
            && job.sender.is_wanted()
        {
            inspect(&job);
            job.sender.send(assemble(schema, pools, job.plan.step, buffers, job.outcomes).map(Some));
        }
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
    let (mut bad, mut usage, mut deep_rows) = (Vec::new(), Usage::default(), HashMap::new());
    for (row, outcome) in outcomes.into_iter().enumerate() {
        let Outcome { made, fault } = outcome.into_inner().ok_or_else(abandoned)??;
        bad.extend(fault);
        let Some(made) = made else { continue };
        if keys.len() < row {
            for (buffer, size) in buffers.iter_mut().zip(schema.arrays.iter().map(|spec| spec.row_bytes())) {
                buffer.bytes_mut().copy_within(row * size..(row + 1) * size, keys.len() * size);
            }
        }
        deep_rows.extend(made.deep_rows.into_iter().map(|(array, floats)| ((array, keys.len()), floats)));
        keys.push(made.key);
        ragged.push(made.ragged);
        samples.extend(made.sample);
        usage += made.usage;
    }

    let finish = |(number, (mut buffer, layout)): (usize, (Box<dyn Buffer>, &ArrayLayout))| {
        let &ArrayLayout { ref deferred, dtype, ref shape, .. } = layout;
        if let (Some(conversion), Some(pool)) = (deferred, &pools.converted[number])
            && deep_rows.keys().any(|&(array, _)| array == number)
        {
            let deep = (0..keys.len()).map(|row| deep_rows.get(&(number, row)));
            buffer = converted(buffer, (conversion, layout.row_bytes()), deep, &**pool)?;
        }
        buffer.filled(keys.len())?;
        Ok(Array { dtype, shape: [&[keys.len()], &shape[..]].concat(), buffer })
    };
    let arrays = buffers.into_iter().zip(&schema.arrays).enumerate().map(finish).collect::<Result<_>>()?;
    let columns = schema.columns(arrays, ragged, &keys, pools)?;
    Ok(Finished { batch: Batch { keys, columns, samples }, step, usage, bad })
}

/// Returns a batch of images that the CPU has converted, because some rows have 16 bits and a device converts only
/// bytes. A row has `values` of those.
fn converted<'a>(
    mut bytes: Box<dyn Buffer>,
    (conversion, values): (&Conversion, usize),
    deep_rows: impl ExactSizeIterator<Item = Option<&'a Vec<u8>>>,
    pool: &dyn BufferPool,
) -> Result<Box<dyn Buffer>> {
    let mut floats = pool.take(deep_rows.len())?;
    let rows = floats.bytes_mut().chunks_exact_mut(values * conversion.element_size);
    for ((row, bytes), deep) in rows.zip(bytes.bytes_mut().chunks_exact(values)).zip(deep_rows) {
        match deep {
            Some(deep) => row.copy_from_slice(deep),
            None => conversion.apply(bytes, row),
        }
    }
    Ok(floats)
}
