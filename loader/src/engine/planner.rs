//! Cuts a step into tasks, each with the byte ranges that it needs.

use super::Plan;
use super::job::{Job, Row, Span, Task};
use super::promise::Promise;
use super::slot::Claim;
use crate::error::Result;
use crate::order::{Lookup, Step};

/// A task has about this much to read or write, so that a photo is one and tiny samples share its cost.
const TASK_BYTES: u64 = 64 << 10;
const MOST_TASK_ROWS: usize = 64;
/// Ranges this close are fetched as one. It spans the padding and PAX header between two members.
const LARGEST_GAP: u64 = 4 << 10;

/// If there is no memory for the batch, the promise gets the error and there are no tasks.
pub(super) fn plan_tasks(plan: &Plan, lookup: &mut Lookup, step: Step, promise: Promise) -> Vec<Task> {
    let row = |(position, is_valid)| Row { position, sample: lookup.sample(position), is_valid };
    let rows: Vec<Row> = plan.schedule.rows(step).map(row).collect();

    plan.clocks.fetching.set_running(false);
    plan.clocks.awaiting_memory.set_running(true);
    let pools = plan.pools.iter().zip(&plan.recipe.arrays);
    let buffers: Result<_> =
        pools.map(|(pool, spec)| Ok((pool.take(rows.len())?, spec.row_bytes()))).collect();
    plan.clocks.awaiting_memory.set_running(false);
    plan.clocks.fetching.set_running(true);
    let buffers = match buffers {
        Ok(buffers) => buffers,
        Err(error) => {
            promise.fulfil(Err(error));
            return Vec::new();
        }
    };

    let count = rows.len();
    let most_rows = count.div_ceil(plan.threads).clamp(1, MOST_TASK_ROWS);

    let mut rest = Claim::new(buffers, count, Job::new(rows, promise));
    let mut tasks = Vec::new();
    loop {
        let (mut spans, mut taken, mut bytes) = (Vec::new(), 0, 0);
        for row in rest.shared().rows[rest.rows()].iter().take(most_rows) {
            bytes += add_spans(plan, row, &mut spans) + plan.recipe.sample_bytes() as u64;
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

/// Adds the members that the recipe needs, and returns their size.
fn add_spans(plan: &Plan, row: &Row, spans: &mut Vec<Span>) -> u64 {
    let place = plan.data.place(row.sample);
    let shard = plan.data.shard(place.shard);
    let members = shard.index.members(place.sample);
    let mut bytes = 0;
    let named = plan.recipe.outputs.iter().filter_map(|output| output.field.source().find(members.clone()));
    for (_, extent) in members.clone().filter(|_| plan.recipe.keeps_samples).chain(named) {
        let range = extent.with_header();
        bytes += extent.size;
        match spans.last_mut() {
            Some(last)
                if last.shard == place.shard
                    && range.start <= last.range.end + LARGEST_GAP
                    && last.range.start <= range.end + LARGEST_GAP =>
            {
                last.range = last.range.start.min(range.start)..last.range.end.max(range.end);
            }
            _ => spans.push(Span { shard: place.shard, range, fetched: None }),
        }
    }
    bytes
}
