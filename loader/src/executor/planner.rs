//! Cuts a step into tasks, each with the byte ranges that it needs.

use super::ExecutorConfig;
use super::batch_channel::BatchSender;
use super::job::{BatchJob, Task};
use super::row_claims::Claim;
use crate::output::memory::Buffer;
use crate::sampler::BatchPlan;
use tarfeed_base::error::{Result, guarded};

/// About how much a task has to read or write, so that a photo is one and tiny samples share its cost.
const TASK_BYTES: u64 = 64 << 10;
/// The same where a device decodes. A photo then takes a worker only some microseconds, so about 16 share the cost.
const DEVICE_TASK_BYTES: u64 = 4 << 20;
const MAX_TASK_ROWS: usize = 64;

/// Returns the tasks of the batch that `next_batch` gives, and the bytes that they read and write in all. If it has
/// no rows or no memory, the sender is told so and there are no tasks.
pub(super) fn plan_tasks(
    config: &ExecutorConfig,
    next_batch: impl FnOnce() -> Result<Option<BatchPlan>>,
    sender: BatchSender,
) -> (Vec<Task>, u64) {
    let with_buffers = |plan: BatchPlan| take_buffers(config, &plan).map(|buffers| (buffers, plan));
    let (buffers, plan) = match guarded(next_batch).and_then(|plan| plan.map(with_buffers).transpose()) {
        Ok(Some(planned)) => planned,
        nothing => {
            sender.send(nothing.map(|_| None));
            return (Vec::new(), 0);
        }
    };

    config.pipeline.warm(plan.rows.iter().map(|row| &row.item), false);
    let (count, sample_bytes) = (plan.rows.len(), config.schemas[plan.bucket].sample_bytes() as u64);
    let most_rows = count.div_ceil(config.threads).clamp(1, MAX_TASK_ROWS);
    let task_bytes = if config.pools[plan.bucket].decoder.is_some() { DEVICE_TASK_BYTES } else { TASK_BYTES };
    let mut rest = Claim::new(buffers, count, BatchJob::new(plan, sender));
    let (mut tasks, mut total_bytes) = (Vec::new(), 0);
    loop {
        let (mut reads, mut taken, mut bytes) = (Vec::new(), 0, 0);
        for row in rest.shared().plan.rows[rest.rows()].iter().take(most_rows) {
            bytes += config.pipeline.add_reads(&row.item, &mut reads) + sample_bytes;
            taken += 1;
            if bytes >= task_bytes {
                break;
            }
        }
        total_bytes += bytes;
        if taken == rest.rows().len() {
            tasks.push(Task { claim: rest, reads });
            return (tasks, total_bytes);
        }
        tasks.push(Task { claim: rest.split_front(taken), reads });
    }
}

/// Takes a buffer for each array of a fixed shape, and returns each with the bytes in one of its rows.
fn take_buffers(config: &ExecutorConfig, plan: &BatchPlan) -> Result<Vec<(Box<dyn Buffer>, usize)>> {
    config.clocks.fetching.set_running(false);
    config.clocks.awaiting_memory.set_running(true);
    let pools = config.pools[plan.bucket].fixed.iter().zip(&config.schemas[plan.bucket].arrays);
    let buffers = pools.map(|(pool, spec)| Ok((pool.take(plan.rows.len())?, spec.row_bytes()))).collect();
    config.clocks.awaiting_memory.set_running(false);
    config.clocks.fetching.set_running(true);
    buffers
}
