//! The threads that turn fetched bytes into rows of batches.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::Plan;
use super::job::{Job, Made, Row, Span, Task};
use super::recipe::{Rows, Scratch};
use super::slot::Claim;
use crate::error::{Error, Result};
use crate::fields::Field;
use crate::shard::{Blob, Excerpt};
use crate::tar::Extent;

/// Returns when the prefetcher has hung up.
pub(super) fn run(plan: &Plan, tasks: &Receiver<Task>) {
    let mut worker = Worker { plan, scratch: Scratch::default(), reading: Duration::ZERO };
    loop {
        let task = tasks.try_recv().or_else(|_| {
            let before = plan.clocks.fetching.nanos();
            let task = tasks.recv();
            plan.clocks.starved.fetch_add(plan.clocks.fetching.nanos().saturating_sub(before), Relaxed);
            task
        });
        let Ok(task) = task else { return };
        let started = Instant::now();
        // A panic here drops the task, and the caller gets an error for the batch.
        _ = catch_unwind(AssertUnwindSafe(|| worker.work(task)));
        let reading = std::mem::take(&mut worker.reading);
        plan.clocks.starved.fetch_add(reading.as_nanos() as u64, Relaxed);
        plan.clocks.decoding.fetch_add(started.elapsed().saturating_sub(reading).as_nanos() as u64, Relaxed);
    }
}

struct Worker<'a> {
    plan: &'a Plan,
    scratch: Scratch,
    /// Time that the task in hand spent in plain reads.
    reading: Duration,
}

struct RowOf<'a>(&'a mut Claim<Job>, usize);

impl Rows for RowOf<'_> {
    fn row(&mut self, array: usize) -> &mut [u8] {
        self.0.row(array, self.1)
    }
}

impl Worker<'_> {
    fn work(&mut self, mut task: Task) {
        for number in task.claim.rows() {
            if !task.claim.shared().promise.is_wanted() {
                break;
            }
            let row = task.claim.shared().rows[number];
            let mut rows = RowOf(&mut task.claim, number);
            let outcome = catch_unwind(AssertUnwindSafe(|| self.make(row, &mut task.spans, &mut rows)));
            let outcome = outcome.unwrap_or_else(|panic| {
                let message = panic.downcast_ref::<String>().map(String::as_str);
                let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                let error = Error::internal(format!("a worker panicked ({message})"));
                Err(self.plan.data.shard(row.place.shard).locate(error, row.place.sample, None))
            });
            _ = task.claim.shared().outcomes[number].set(outcome);
        }
        task.finish(self.plan);
    }

    fn make(&mut self, row: Row, spans: &mut [Span], rows: &mut impl Rows) -> Result<Made> {
        let Plan { recipe, order, data, .. } = self.plan;
        let (shard, sample) = (data.shard(row.place.shard), row.place.sample);
        let members = shard.index.members(sample);
        let mut made = Made::new(shard.index.key(sample));
        for &number in &recipe.sequence {
            let field = &recipe.outputs[number].field;
            let Some((name, extent)) = field.source().find(members.clone()) else {
                return Err(shard.locate(
                    field.source().missing(members.map(|(name, _)| name)),
                    sample,
                    None,
                ));
            };
            let locate = |error| shard.locate(error, sample, Some(name));
            let excerpt = self.fetch(row.place.shard, extent, spans).map_err(locate)?;
            let blob = Blob { shard: shard.clone(), sample, extent, excerpt };
            recipe
                .fill(number, (name, &blob), (order, row.position), &mut self.scratch, rows)
                .map_err(locate)?;
            made.bytes += extent.size;
            if matches!(field, Field::Bytes(_)) {
                made.blobs.push(blob);
            }
        }
        if let Some(valid) = recipe.valid {
            rows.row(valid)[0] = row.is_valid.into();
        }
        shard.check_index().map(|()| made)
    }

    /// The bytes around a member, from the task's spans if they are there.
    fn fetch(&mut self, shard: usize, extent: Extent, spans: &mut [Span]) -> Result<Excerpt> {
        let range = extent.with_header();
        let mut own = Span { shard, range: range.clone(), fetched: None };
        let holds = |span: &&mut Span| {
            span.shard == shard && span.range.start <= range.start && range.end <= span.range.end
        };
        let span = spans.iter_mut().find(holds).unwrap_or(&mut own);
        if let Some(excerpt) = &span.fetched {
            return Ok(excerpt.clone());
        }
        let started = Instant::now();
        let excerpt = self.plan.data.file(shard).and_then(|file| Excerpt::read(&file, &span.range));
        self.reading += started.elapsed();
        Ok(span.fetched.insert(excerpt?).clone())
    }
}
