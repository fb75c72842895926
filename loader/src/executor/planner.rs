//! Cuts a step into tasks, each with the byte ranges that it needs.

use super::Plan;
use super::job::{Job, Task};
use super::promise::Promise;
use super::slot::Claim;
use crate::output::memory::Buffer;
use crate::sampler::Hand;
use tarfeed_base::error::{Result, guarded};

/// A task has about this much to read or write, so that a photo is one and tiny samples share its cost.
const TASK_BYTES: u64 = 64 << 10;
const MOST_TASK_ROWS: usize = 64;

/// Returns the tasks of the batch that `deal` gives, and the bytes that they read and write in all. If it has no rows
/// or no memory, the promise is told so and there are no tasks.
pub(super) fn plan_tasks(
    plan: &Plan,
    deal: impl FnOnce() -> Result<Option<Hand>>,
    promise: Promise,
) -> (Vec<Task>, u64) {
    let with_buffers = |hand: Hand| take_buffers(plan, hand.rows.len()).map(|buffers| (buffers, hand));
    let (buffers, hand) = match guarded(deal).and_then(|hand| hand.map(with_buffers).transpose()) {
        Ok(Some(dealt)) => dealt,
        nothing => {
            promise.fulfil(nothing.map(|_| None));
            return (Vec::new(), 0);
        }
    };

    let count = hand.rows.len();
    let most_rows = count.div_ceil(plan.threads).clamp(1, MOST_TASK_ROWS);
    let mut rest = Claim::new(buffers, count, Job::new(hand, promise));
    let (mut tasks, mut total_bytes) = (Vec::new(), 0);
    loop {
        let (mut spans, mut taken, mut bytes) = (Vec::new(), 0, 0);
        for row in rest.shared().hand.rows[rest.rows()].iter().take(most_rows) {
            bytes += plan.pipeline.add_spans(&row.item, &mut spans) + plan.recipe.sample_bytes() as u64;
            taken += 1;
            if bytes >= TASK_BYTES {
                break;
            }
        }
        total_bytes += bytes;
        if taken == rest.rows().len() {
            tasks.push(Task { claim: rest, spans });
            return (tasks, total_bytes);
        }
        tasks.push(Task { claim: rest.split_front(taken), spans });
    }
}

/// Each with the bytes in one of its rows.
fn take_buffers(plan: &Plan, rows: usize) -> Result<Vec<(Box<dyn Buffer>, usize)>> {
    plan.clocks.fetching.set_running(false);
    plan.clocks.awaiting_memory.set_running(true);
    let pools = plan.pools.fixed.iter().zip(&plan.recipe.arrays);
    let buffers = pools.map(|(pool, spec)| Ok((pool.take(rows)?, spec.row_bytes()))).collect();
    plan.clocks.awaiting_memory.set_running(false);
    plan.clocks.fetching.set_running(true);
    buffers
}
