//! Turns the fetched bytes of a task into rows of its batch.

use std::cell::RefCell;
use std::time::Duration;

use super::ExecutorConfig;
use super::job::{BatchJob, Outcome, RowOutput, Task};
use super::row_claims::Claim;
use crate::dataset::stages::Item;
use crate::executor::bad_samples::OnError;
use crate::output::{Rows, Scratch, Usage};
use crate::sampler::Row;
use tarfeed_base::error::{Error, ErrorKind, Result, guarded};
use tarfeed_base::random::SampleSeed;
use tarfeed_base::value::Sample;
use tarfeed_shards::shard::LocalRead;

const MAX_FAILURES_IN_A_ROW: u64 = 100;
/// How many other samples are tried when a first batch shows too little.
const PROBES: u64 = 200;

thread_local! {
    /// The buffers that a worker keeps from one sample to the next.
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Makes a task's rows, and returns the time that it spent in plain reads.
pub(super) fn run(config: &ExecutorConfig, task: Task) -> Duration {
    SCRATCH.with_borrow_mut(|scratch| {
        let mut worker = Worker { config, scratch, reading: Duration::ZERO };
        worker.work(task);
        worker.reading
    })
}

struct Worker<'a> {
    config: &'a ExecutorConfig,
    scratch: &'a mut Scratch,
    /// Time that the task in hand spent in plain reads.
    reading: Duration,
}

struct RowOf<'a>(&'a mut Claim<BatchJob>, usize);

impl RowOf<'_> {
    fn own(&self) -> &Row {
        &self.0.shared().plan.rows[self.1]
    }
}

impl Rows for RowOf<'_> {
    fn row(&mut self, array: usize) -> &mut [u8] {
        self.0.row(array, self.1)
    }
}

/// Rows that belong to no batch.
struct Spare(Vec<Vec<u8>>);

impl Rows for Spare {
    fn row(&mut self, array: usize) -> &mut [u8] {
        &mut self.0[array]
    }
}

impl Worker<'_> {
    fn work(&mut self, Task { mut claim, mut reads }: Task) {
        let samples = self.samples(
            claim.shared().plan.rows[claim.rows()].iter().map(|row| &row.item),
            &mut reads,
            claim.shared(),
        );
        for (number, sample) in claim.rows().zip(samples) {
            if !claim.shared().sender.is_wanted() {
                break;
            }
            let outcome = self.settle(sample, &mut reads, &mut RowOf(&mut claim, number));
            _ = claim.shared().outcomes[number].set(outcome);
        }
        let config = self.config;
        Task { claim, reads }.finish(&config.schema, &config.pools, |job| self.learn_from(job));
    }

    /// Lets the schema see a finished batch. If a first one has no good sample, or only empty lists, it also
    /// gets to see samples from ever further away, until it knows that there are good ones and what they are like.
    fn learn_from(&mut self, job: &BatchJob) {
        let schema = &self.config.schema;
        let has_failed = job.outcomes.iter().any(|outcome| !matches!(outcome.get(), Some(Ok(_))));
        if has_failed || schema.learn(job.made().map(|made| &made.ragged[..])) || !self.config.is_indexed {
            return;
        }
        let mut spare = Spare(schema.arrays.iter().map(|array| vec![0; array.row_bytes()]).collect());
        let rows = job.plan.rows.iter().enumerate().cycle();
        for (probe, (number, row)) in (0..PROBES).zip(rows).take_while(|_| job.sender.is_wanted()) {
            // The reach is the square of the attempt, so the last probes cover a billion samples.
            let item = (job.plan.substitute)(number, row, probe * probe);
            let sample = self.samples([&item].into_iter(), &mut [], job).remove(0);
            let made = self.make(sample, (row.item.sample_seed, true), &mut spare);
            if made.is_ok_and(|made| schema.learn([&made.ragged[..]].into_iter())) {
                return;
            }
        }
    }

    /// Takes items through their stages. Each sample comes with the stored bytes that it was made from.
    fn samples<'a>(
        &mut self,
        items: impl Iterator<Item = &'a Item> + Clone,
        reads: &mut [LocalRead],
        job: &BatchJob,
    ) -> Vec<(Result<Sample>, u64)> {
        let ExecutorConfig { pipeline, schema, .. } = self.config;
        let is_wanted = || job.sender.is_wanted();
        pipeline.run(items, (reads, &mut self.reading), &is_wanted, |chunk| schema.make_native(chunk))
    }

    /// Makes a row of its sample, or deals with that being bad.
    fn settle(
        &mut self,
        sample: (Result<Sample>, u64),
        reads: &mut [LocalRead],
        rows: &mut RowOf,
    ) -> Result<Outcome> {
        let is_bad_sample = |error: &Error| error.kind() == ErrorKind::Sample;
        let (sample_seed, is_valid) = (rows.own().item.sample_seed, rows.own().is_valid);
        let fault = match self.make(sample, (sample_seed, is_valid), rows) {
            Err(error) if is_bad_sample(&error) && self.config.on_error != OnError::Raise => error,
            other => return other.map(|made| Outcome { made: Some(made), fault: None }),
        };
        // Padding repeats a sample that is reported where it really stands.
        let outcome = |made, fault| Outcome { made, fault: Some(fault).filter(|_| is_valid) };
        if self.config.on_error == OnError::Skip {
            return Ok(outcome(None, fault));
        }
        for attempt in 1..MAX_FAILURES_IN_A_ROW {
            let item = (rows.0.shared().plan.substitute)(rows.1, rows.own(), attempt);
            let sample = self.samples([&item].into_iter(), reads, rows.0.shared()).remove(0);
            match self.make(sample, (sample_seed, is_valid), rows) {
                Err(error) if is_bad_sample(&error) => {}
                other => return other.map(|made| outcome(Some(made), fault)),
            }
        }
        Err(fault
            .and_also(&format!("the {} samples tried in its place are bad too", MAX_FAILURES_IN_A_ROW - 1)))
    }

    fn make(
        &mut self,
        (sample, bytes): (Result<Sample>, u64),
        (sample_seed, is_valid): (Option<SampleSeed>, bool),
        rows: &mut impl Rows,
    ) -> Result<RowOutput> {
        let (schema, sample) = (&self.config.schema, sample?);
        self.scratch.deep_rows.clear();
        self.scratch.usage = Usage { bytes, ..Usage::default() };
        let ragged =
            guarded(|| schema.fill(&sample, sample_seed.unwrap_or(SampleSeed([0; 3])), self.scratch, rows));
        let ragged = ragged.map_err(|error| sample.locate(error))?;
        if let Some(valid) = schema.valid {
            rows.row(valid)[0] = is_valid.into();
        }
        let (usage, deep_rows) = (self.scratch.usage, std::mem::take(&mut self.scratch.deep_rows));
        Ok(match schema.keeps_samples {
            true => RowOutput { key: sample.key.clone(), ragged, deep_rows, sample: Some(sample), usage },
            false => RowOutput { key: sample.key, ragged, deep_rows, sample: None, usage },
        })
    }
}
