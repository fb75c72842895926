//! The threads that turn fetched bytes into rows of batches.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::Plan;
use super::job::{Job, Made, Outcome, Row, Span, Task};
use super::recipe::{Rows, Scratch};
use super::slot::Claim;
use crate::bad_samples::OnError;
use crate::dataset::Place;
use crate::error::{Error, ErrorKind, Result};
use crate::fields::Field;
use crate::shard::{Blob, Excerpt};
use crate::tar::Extent;

const MOST_FAILURES_RUNNING: u64 = 100;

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
            let outcome = self.settle(row, &mut task.spans, &mut RowOf(&mut task.claim, number));
            _ = task.claim.shared().outcomes[number].set(outcome);
        }
        task.finish(&self.plan.recipe);
    }

    /// Makes a row's sample, or deals with its being bad.
    fn settle(&mut self, row: Row, spans: &mut [Span], rows: &mut impl Rows) -> Result<Outcome> {
        let is_bad_sample = |error: &Error| error.kind() == ErrorKind::Sample;
        let fault = match self.make_guarded(row, spans, rows) {
            Err(error) if is_bad_sample(&error) && self.plan.on_error != OnError::Raise => error,
            other => return other.map(|made| Outcome { made: Some(made), fault: None }),
        };
        // Padding repeats a sample that is reported where it really stands.
        let outcome = |made, fault| Outcome { made, fault: Some(fault).filter(|_| row.is_valid) };
        if self.plan.on_error == OnError::Skip {
            return Ok(outcome(None, fault));
        }
        for attempt in 1..MOST_FAILURES_RUNNING {
            let sample = self.plan.order.substitute(row.position, row.sample, attempt);
            match self.make_guarded(Row { sample, ..row }, spans, rows) {
                Err(error) if is_bad_sample(&error) => {}
                other => return other.map(|made| outcome(Some(made), fault)),
            }
        }
        Err(fault
            .and_also(&format!("the {} samples tried in its place are bad too", MOST_FAILURES_RUNNING - 1)))
    }

    fn make_guarded(&mut self, row: Row, spans: &mut [Span], rows: &mut impl Rows) -> Result<Made> {
        let place = self.plan.data.place(row.sample);
        catch_unwind(AssertUnwindSafe(|| self.make(row, place, spans, rows))).unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
            let error = Error::internal(format!("a worker panicked ({message})"));
            Err(self.plan.data.shard(place.shard).locate(error, place.sample, None))
        })
    }

    fn make(&mut self, row: Row, place: Place, spans: &mut [Span], rows: &mut impl Rows) -> Result<Made> {
        let Plan { recipe, order, data, .. } = self.plan;
        let (shard, sample) = (data.shard(place.shard), place.sample);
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
            let blob = self.fetch(place, name, extent, spans)?;
            let filled = recipe.fill(number, (name, &blob), (order, row.position), &mut self.scratch, rows);
            filled.map_err(|error| shard.locate(error, sample, Some(name)))?;
            made.bytes += extent.size;
            if matches!(field, Field::Bytes(_)) {
                made.blobs.push(blob);
            }
        }
        for (name, extent) in members.filter(|_| recipe.keeps_samples) {
            made.members.push((name.to_owned(), self.fetch(place, name, extent, spans)?));
            made.bytes += extent.size;
        }
        if let Some(valid) = recipe.valid {
            rows.row(valid)[0] = row.is_valid.into();
        }
        shard.check_index().map(|()| made)
    }

    /// A member's bytes, from the task's spans if they are there.
    fn fetch(&mut self, place: Place, field: &str, extent: Extent, spans: &mut [Span]) -> Result<Blob> {
        let (shard, range) = (self.plan.data.shard(place.shard), extent.with_header());
        let mut own = Span { shard: place.shard, range: range.clone(), fetched: None };
        let holds = |span: &&mut Span| {
            span.shard == place.shard && span.range.start <= range.start && range.end <= span.range.end
        };
        let span = spans.iter_mut().find(holds).unwrap_or(&mut own);
        let excerpt = match &span.fetched {
            Some(excerpt) => excerpt,
            None => {
                let started = Instant::now();
                let read =
                    self.plan.data.file(place.shard).and_then(|file| Excerpt::read(&file, &span.range));
                self.reading += started.elapsed();
                span.fetched.insert(read.map_err(|error| shard.locate(error, place.sample, Some(field)))?)
            }
        };
        Ok(Blob { shard: shard.clone(), sample: place.sample, extent, excerpt: excerpt.clone() })
    }
}
