//! Turns the fetched bytes of a task into rows of its batch.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use super::ExecutorConfig;
use super::job::{BatchJob, FilledBatch, Outcome, RowOutput, Task};
use super::row_claims::Claim;
use crate::dataset::stages::Item;
use crate::executor::bad_samples::OnError;
use crate::output::memory::DeviceDecoder;
use crate::output::{BatchSchema, Deferred, Pools, Rows, Scratch, Usage};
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

/// Makes a task's rows, and returns the time that it spent in plain reads. After a batch's last task, it delivers the
/// batch or passes it to the device's thread.
pub(super) fn run(config: &Arc<ExecutorConfig>, task: Task) -> Duration {
    SCRATCH.with_borrow_mut(|scratch| {
        let mut worker = Worker::new(config, task.claim.shared(), scratch);
        match (worker.work(task), &config.device_queue) {
            (Some(batch), Some(queue)) if batch.job.waits_for_device() => {
                _ = queue.send((config.clone(), batch))
            }
            (Some(batch), _) => worker.deliver(batch),
            (None, _) => {}
        }
        worker.reading
    })
}

/// Has the device make a batch's pictures, and delivers the batch.
pub(super) fn run_on_device(config: &ExecutorConfig, batch: FilledBatch) {
    SCRATCH.with_borrow_mut(|scratch| Worker::new(config, &batch.job, scratch).decode_on_device(batch));
}

struct Worker<'a> {
    config: &'a ExecutorConfig,
    /// The schema and the pools of the batch in hand.
    schema: &'a BatchSchema,
    pools: &'a Pools,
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

impl<'w> Worker<'w> {
    fn new(config: &'w ExecutorConfig, job: &BatchJob, scratch: &'w mut Scratch) -> Self {
        let (schema, pools) = (&config.schemas[job.plan.bucket], &config.pools[job.plan.bucket]);
        Self { config, schema, pools, scratch, reading: Duration::ZERO }
    }

    fn work(&mut self, Task { mut claim, mut reads }: Task) -> Option<FilledBatch> {
        let device = self.pools.decoder.as_deref();
        let samples = self.samples(
            claim.shared().plan.rows[claim.rows()].iter().map(|row| &row.item),
            &mut reads,
            claim.shared(),
        );
        for (number, sample) in claim.rows().zip(samples) {
            if !claim.shared().sender.is_wanted() {
                break;
            }
            let outcome = self.settle(sample, &mut reads, &mut RowOf(&mut claim, number), device);
            _ = claim.shared().outcomes[number].set(outcome);
        }
        FilledBatch::release(claim)
    }

    fn deliver(&mut self, batch: FilledBatch) {
        match self.learn_from(&batch.job) {
            Ok(()) => batch.deliver(self.schema, self.pools),
            Err(mistake) => batch.job.sender.send(Err(mistake)),
        }
    }

    /// The CPU has the last word on rows that the device doubts. It may skip some, which moves the others, so the
    /// device then goes over those again.
    fn decode_on_device(&mut self, mut batch: FilledBatch) {
        while let Some(device) = &self.pools.decoder {
            let FilledBatch { mut buffers, mut job } = batch;
            let (numbers, rows): (Vec<_>, Vec<_>) =
                job.made().map(|(number, made)| (number, &made.deferred.pictures[..])).unzip();
            let doubted = match device.decode(&rows, &mut buffers) {
                Ok(doubted) if doubted.is_empty() => return self.deliver(FilledBatch { buffers, job }),
                Ok(doubted) => doubted.into_iter().map(|row| numbers[row]),
                Err(error) => return job.sender.send(Err(error)),
            };
            let taken = |number: usize| Some((number, job.outcomes[number].take()?.ok()?.made?));
            let doubted: Vec<_> = doubted.filter_map(taken).collect();
            let row_bytes = self.schema.arrays.iter().map(|array| array.row_bytes());
            let mut claim = Claim::new(buffers.into_iter().zip(row_bytes).collect(), job.outcomes.len(), job);
            for (number, RowOutput { sample, usage, .. }) in doubted {
                let sample = sample.ok_or_else(|| Error::internal("a row has lost its sample"));
                let outcome =
                    self.settle((sample, usage.bytes), &mut [], &mut RowOf(&mut claim, number), None);
                _ = claim.shared().outcomes[number].set(outcome);
            }
            let Some(again) = FilledBatch::release(claim) else { return };
            batch = again;
        }
    }

    /// Lets the schema see a finished batch. If a first one has no good sample, or only empty lists, it also
    /// gets to see samples from ever further away, until it knows that there are good ones and what they are like.
    /// If all of those point to a mistake in a spec, that is returned.
    fn learn_from(&mut self, job: &BatchJob) -> Result<()> {
        let schema = self.schema;
        let has_failed = job.outcomes.iter().any(|outcome| !matches!(outcome.get(), Some(Ok(_))));
        if has_failed || schema.learn(job.made().map(|(_, made)| &made.ragged[..])) || !self.config.is_indexed
        {
            return Ok(());
        }
        let mut spare = Spare(schema.arrays.iter().map(|array| vec![0; array.row_bytes()]).collect());
        let rows = job.plan.rows.iter().enumerate().cycle();
        for (probe, (number, row)) in (0..PROBES).zip(rows).take_while(|_| job.sender.is_wanted()) {
            // The reach is the square of the attempt, so the last probes cover a billion samples.
            let item = (job.plan.substitute)(number, row, probe * probe);
            let sample = self.samples([&item].into_iter(), &mut [], job).remove(0);
            let made = self.make(sample, (row.item.sample_seed, true), &mut spare, None);
            if made.is_ok_and(|made| schema.learn([&made.ragged[..]].into_iter())) {
                return Ok(());
            }
        }
        schema.doubt().filter(|_| job.made().next().is_some()).map_or(Ok(()), Err)
    }

    /// Takes items through their stages. Each sample comes with the stored bytes that it was made from.
    fn samples<'a>(
        &mut self,
        items: impl Iterator<Item = &'a Item> + Clone,
        reads: &mut [LocalRead],
        job: &BatchJob,
    ) -> Vec<(Result<Sample>, u64)> {
        let (pipeline, schema) = (&self.config.pipeline, self.schema);
        let is_wanted = || job.sender.is_wanted();
        pipeline.run(items, (reads, &mut self.reading), &is_wanted, |chunk| schema.make_native(chunk))
    }

    /// Makes a row of its sample, or deals with that being bad.
    fn settle(
        &mut self,
        sample: (Result<Sample>, u64),
        reads: &mut [LocalRead],
        rows: &mut RowOf,
        device: Option<&dyn DeviceDecoder>,
    ) -> Result<Outcome> {
        let is_bad_sample = |error: &Error| error.kind() == ErrorKind::Sample;
        let (sample_seed, is_valid) = (rows.own().item.sample_seed, rows.own().is_valid);
        let fault = match self.make(sample, (sample_seed, is_valid), rows, device) {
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
            match self.make(sample, (sample_seed, is_valid), rows, None) {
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
        device: Option<&dyn DeviceDecoder>,
    ) -> Result<RowOutput> {
        let (schema, sample) = (self.schema, sample?);
        self.scratch.deferred = Deferred::default();
        self.scratch.usage = Usage { bytes, ..Usage::default() };
        let ragged = guarded(|| {
            schema.fill(&sample, sample_seed.unwrap_or(SampleSeed([0; 3])), self.scratch, rows, device)
        });
        let ragged = ragged.map_err(|error| sample.locate(error))?;
        if let Some(valid) = schema.valid {
            rows.row(valid)[0] = is_valid.into();
        }
        let (usage, deferred) = (self.scratch.usage, std::mem::take(&mut self.scratch.deferred));
        Ok(match schema.keeps_samples || !deferred.pictures.is_empty() {
            true => RowOutput { key: sample.key.clone(), ragged, deferred, sample: Some(sample), usage },
            false => RowOutput { key: sample.key, ragged, deferred, sample: None, usage },
        })
    }
}
