//! Cuts a step into tasks, each with the byte ranges that it needs.

use super::Plan;
use super::job::{Job, Task};
use super::promise::Promise;
use super::slot::Claim;
use crate::order::Step;
use crate::output::memory::Buffer;
use crate::sampler::{Dealer, Hand};
use tarfeed_base::error::{Result, guarded};

/// A task has about this much to read or write, so that a photo is one and tiny samples share its cost.
const TASK_BYTES: u64 = 64 << 10;
const MOST_TASK_ROWS: usize = 64;

/// If the step has no rows or no memory, the promise is told so and there are no tasks.
pub(super) fn plan_tasks(plan: &Plan, dealer: &mut dyn Dealer, step: Step, promise: Promise) -> Vec<Task> {
    let with_buffers = |hand: Hand| take_buffers(plan, hand.rows.len()).map(|buffers| (buffers, hand));
    let (buffers, hand) =
        match guarded(|| dealer.deal(step)).and_then(|hand| hand.map(with_buffers).transpose()) {
            Ok(Some(dealt)) => dealt,
            nothing => {
                promise.fulfil(nothing.map(|_| None));
                return Vec::new();
            }
        };

    let count = hand.rows.len();
    let most_rows = count.div_ceil(plan.threads).clamp(1, MOST_TASK_ROWS);
    let mut rest = Claim::new(buffers, count, Job::new(hand, promise));
    let mut tasks = Vec::new();
    loop {
        let (mut spans, mut taken, mut bytes) = (Vec::new(), 0, 0);
        for row in rest.shared().hand.rows[rest.rows()].iter().take(most_rows) {
            bytes += plan.pipeline.add_spans(&row.item, &mut spans) + plan.recipe.sample_bytes() as u64;
            taken += 1;
            if bytes >= TASK_BYTES {
                break;
            }
        }
        if taken == rest.rows().len() {
            tasks.push(Task { claim: rest, spans });
            return tasks;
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
