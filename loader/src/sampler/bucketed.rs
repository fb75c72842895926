//! The run of a dataset with buckets. Its positions count whole batches, and a step gives one to each rank.
//!
//! Where the batches of a pass do not go evenly into the ranks, its last steps take fewer and split them. So a step
//! always ends between two batches, and any number of ranks can go on from there.

use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use super::state::{Fingerprint, Saved};
use super::{BatchPlan, BatchSampler, Row, Sampler};
use crate::dataset::stages::{Item, Pipeline, ReadAhead};
use crate::dataset::{Dataset, Workers};
use crate::order::{
    Batches, BucketBatch, Buckets, Cursor, Method, Schedule, Shuffle, Step, Tail, substitute,
};
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::SampleSeed;

/// The most steps at the end of a pass whose batches may be split.
const MAX_SPLIT_STEPS: u64 = 256;
/// How many samples of a bad one's own bucket are tried in its place, before others are.
const ATTEMPTS_IN_BUCKET: u64 = 50;

/// The sampler of a dataset with buckets.
#[derive(Clone)]
pub(crate) struct Bucketed {
    data: Dataset,
    batches: Arc<Batches>,
    /// The schedule of the batches, as if each were one sample.
    schedule: Schedule,
    batch_size: u64,
    method: Method,
    seed: u64,
    fingerprint: Fingerprint,
}

impl Bucketed {
    pub(crate) fn new(
        (data, buckets): (Dataset, &Buckets),
        schedule: Schedule,
        (shuffle, seed): (Shuffle, u64),
        batch_size: u64,
    ) -> Result<Self> {
        let method = match shuffle {
            Shuffle::Off => Method::Off,
            Shuffle::Auto | Shuffle::Full => Method::Full,
            Shuffle::Window => {
                return Err(Error::usage(
                    "a bucket's samples come from all shards, and not from a window",
                    "use shuffle=True",
                ));
            }
        };
        let (drops, shuffling) = (schedule.tail == Tail::Drop, (method == Method::Full).then_some(seed));
        let batches = Batches::new(buckets, schedule.samples, batch_size as usize, drops, shuffling)?;
        if batches.len == 0 {
            let cause = format!("drop_last leaves nothing, since no bucket has {batch_size} samples");
            return Err(Error::usage(
                cause,
                "use a smaller batch_size or fewer sizes, or turn drop_last off",
            ));
        }
        if let lost @ 1.. = batches.samples_never_drawn() {
            tracing::warn!(
                "drop_last leaves out {lost} samples in every epoch, since their buckets cannot fill a batch"
            );
        }
        let fingerprint = Fingerprint::of(&data, seed, &schedule).with_buckets(batches.hash, batch_size);
        let schedule = Schedule { samples: batches.len, ..schedule };
        Ok(Self { data, batches: batches.into(), schedule, batch_size, method, seed, fingerprint })
    }

    /// Returns where a run starts whose first `offset` batches are left out.
    pub(crate) fn start_at(&self, offset: u64) -> Result<Cursor> {
        self.schedule.start_at(offset, self.schedule.world_size)
    }

    /// Returns how many batches each of the pass's last steps takes, the last first, as far as they take fewer than
    /// there are ranks. Each takes as few as still give every rank a sample.
    fn split_steps(&self, at: Cursor) -> Result<Vec<u64>> {
        let (ranks, mut end, mut counts) =
            (self.schedule.world_size, self.schedule.pass_end(at.position), Vec::new());
        let mut missing = (ranks - self.schedule.short_tail(at, 1)) % ranks;
        while missing > 0 {
            let (mut count, mut samples) = (0, 0);
            while count < ranks - missing || samples < ranks {
                if end == at.position || counts.len() as u64 == MAX_SPLIT_STEPS {
                    return Err(Error::usage(
                        format!(
                            "the last batches have too few samples to give each of {ranks} ranks equally many"
                        ),
                        "set drop_last to leave out the rest, or pad_last to fill the last step",
                    ));
                }
                (end, count, samples) =
                    (end - 1, count + 1, samples + self.batches.at(end - 1).places.len() as u64);
            }
            missing -= ranks - count;
            counts.push(count);
        }
        Ok(counts)
    }

    /// Returns this rank's batch or part of a batch in a step, and whether it is more than padding.
    fn share(&self, step: Step) -> (BucketBatch, bool) {
        let Schedule { rank, world_size: ranks, tail, .. } = self.schedule;
        let (mut turn, count) = ((rank + ranks - step.start % ranks) % ranks, step.end - step.start);
        if count == ranks || tail == Tail::Pad {
            return (self.batches.at(step.start + turn % count), turn < count);
        }
        // Each further part goes to the batch whose parts are then largest, and of equals to the last.
        let mut batches: Vec<_> =
            (step.start..step.end).map(|position| (self.batches.at(position), 1)).collect();
        let claim =
            |number: usize, (batch, parts): &(BucketBatch, usize)| (batch.places.len() / (parts + 1), number);
        let mut claims: BinaryHeap<_> =
            batches.iter().enumerate().map(|(number, batch)| claim(number, batch)).collect();
        for _ in count..ranks {
            let Some((_, number)) = claims.pop() else { break };
            batches[number].1 += 1;
            claims.push(claim(number, &batches[number]));
        }
        for (batch, parts) in batches {
            let Some(later) = turn.checked_sub(parts as u64) else {
                let cut = |part: u64| batch.places.start + batch.places.len() * part as usize / parts;
                return (BucketBatch { places: cut(turn)..cut(turn + 1), ..batch }, true);
            };
            turn = later;
        }
        Default::default()
    }

    /// Returns this rank's rows in a step. Their positions are their places among all members.
    fn rows(&self, step: Step) -> (BucketBatch, Vec<Row>) {
        let (batch, is_real) = self.share(step);
        let members: Vec<_> = self.batches.members_of(&batch).collect();
        let is_filled = self.schedule.tail == Tail::Pad && !self.batches.are_by_length;
        let row = |(at, &member): (usize, &usize)| Row {
            item: self.item(member, batch.epoch),
            position: member as u64,
            is_valid: is_real && at < members.len(),
        };
        let count = if is_filled { self.batch_size as usize } else { members.len() };
        let rows = members.iter().cycle().take(count).enumerate().map(row).collect();
        (batch, rows)
    }

    fn sample_seed(&self, member: usize, epoch: u64) -> SampleSeed {
        SampleSeed([self.seed, epoch, self.batches.sample(member)])
    }

    fn item(&self, member: usize, epoch: u64) -> Item {
        Item {
            sample_seed: Some(self.sample_seed(member, epoch)),
            ..self.data.item(self.batches.sample(member), 0)
        }
    }

    fn substitute(&self, batch: &BucketBatch, bad: usize, attempt: u64) -> Item {
        let members = self.batches.stand_ins(batch.bucket, attempt > ATTEMPTS_IN_BUCKET);
        let (seed, among) =
            (self.sample_seed(bad, batch.epoch), ((bad - members.start) as u64, members.len() as u64));
        Item {
            sample_seed: Some(seed),
            ..self.item(members.start + substitute(seed, among, attempt) as usize, batch.epoch)
        }
    }
}

impl Sampler for Bucketed {
    fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    fn steps_left(&self, at: Cursor, _: u64) -> Option<u64> {
        Some(self.schedule.steps_left(at, 1))
    }

    fn short_tail(&self, _: Cursor, _: u64) -> u64 {
        0
    }

    fn epoch(&self, at: Cursor) -> u64 {
        self.schedule.epoch(at)
    }

    fn start_of(&self, epoch: u64, from: Cursor) -> Result<Cursor> {
        self.schedule.start_of(epoch, from, self.schedule.world_size)
    }

    fn end_of_epoch(&self, at: Cursor) -> Cursor {
        self.schedule.end_of_epoch(at, self.schedule.world_size)
    }

    /// It is asked before every batch, so it looks at the end of the pass only at the start of an epoch.
    fn check_pass(&self, at: Cursor, _: u64) -> Result<()> {
        let (batches, ranks) = (self.schedule.pass_end(0), self.schedule.world_size);
        if self.schedule.tail == Tail::Drop && batches < ranks {
            let cause =
                format!("drop_last leaves nothing of {batches} batches, since there are {ranks} ranks");
            return Err(Error::usage(cause, "use a smaller batch_size, or turn drop_last off"));
        }
        if at.position.is_multiple_of(self.batches.len) { self.split_steps(at).map(drop) } else { Ok(()) }
    }

    fn step(&self, at: Cursor, batch_size: u64) -> Result<Option<Step>> {
        if batch_size != self.batch_size {
            return Err(Error::usage(
                "buckets decide how many samples each batch has",
                "read without a size",
            ));
        }
        let (steps_left, ranks) = (self.schedule.steps_left(at, 1), self.schedule.world_size);
        if steps_left == 0 {
            return self.check_pass(at, batch_size).map(|()| None);
        }
        let counts = if steps_left <= MAX_SPLIT_STEPS { self.split_steps(at)? } else { Vec::new() };
        let pass_end = self.schedule.pass_end(at.position);
        let end = pass_end.min(at.position + counts.get(steps_left as usize - 1).unwrap_or(&ranks));
        let is_last = steps_left == 1;
        let position = if is_last && !self.schedule.spans_epochs() { pass_end } else { end };
        Ok(Some(Step {
            start: at.position,
            end,
            padded_end: end,
            next: Cursor { position, steps: at.steps + 1, ..at },
            is_last,
        }))
    }

    fn after_pass(&self, at: Cursor) -> Cursor {
        self.schedule.after_pass(at)
    }

    fn save(&self, at: Cursor) -> String {
        self.fingerprint.save(&Saved::indexed(self.method, at))
    }

    fn load(&mut self, state: &str) -> Result<(Cursor, bool)> {
        self.fingerprint.load_indexed(state, self.method, Shuffle::Full).map(|(_, cursor)| (cursor, false))
    }

    fn batch_sampler(
        &self,
        pipeline: &Arc<Pipeline>,
        _: &Workers,
        _: CancellationToken,
    ) -> Box<dyn BatchSampler> {
        let ahead = ReadAhead::new(pipeline).map(|items| Ahead {
            items,
            steps: VecDeque::new(),
            next: None,
            rest: Vec::new().into_iter(),
        });
        Box::new(BucketedBatchSampler { sampler: self.clone().into(), ahead, epoch: None })
    }
}

struct BucketedBatchSampler {
    sampler: Arc<Bucketed>,
    ahead: Option<Ahead>,
    /// The epoch of the last step.
    epoch: Option<u64>,
}

impl BatchSampler for BucketedBatchSampler {
    fn next_batch(&mut self, step: Step, _: u64) -> Result<Option<BatchPlan>> {
        let sampler = self.sampler.clone();
        let (batch, mut rows) = sampler.rows(step);
        if self.epoch.replace(batch.epoch) != Some(batch.epoch) {
            sampler.data.begin_pass();
        }
        self.ahead.iter_mut().for_each(|ahead| ahead.fetch(&sampler, step, &mut rows));
        let bucket = if sampler.batches.are_by_length { 0 } else { batch.bucket };
        let substitute =
            move |_, row: &Row, attempt| sampler.substitute(&batch, row.position as usize, attempt);
        Ok(Some(BatchPlan { step, bucket, rows, substitute: Box::new(substitute) }))
    }
}

/// Reads ahead along this rank's batches, to the end of the pass.
struct Ahead {
    items: ReadAhead,
    /// The steps whose rows `items` has begun to take, and has not given out.
    steps: VecDeque<Step>,
    /// The rows of the last of those that it has yet to take.
    rest: std::vec::IntoIter<Row>,
    next: Option<Step>,
}

impl Ahead {
    /// Gives a step's rows the requests that have been started for them.
    fn fetch(&mut self, sampler: &Bucketed, step: Step, rows: &mut [Row]) {
        if self.steps.front() != Some(&step) {
            self.items.forget();
            (self.steps, self.rest, self.next) = (VecDeque::new(), Vec::new().into_iter(), Some(step));
        }
        let mut input = std::iter::from_fn(|| {
            if self.rest.len() == 0 {
                let step = self.next.take()?;
                self.next =
                    sampler.step(step.next, sampler.batch_size).ok().flatten().filter(|_| !step.is_last);
                self.rest = sampler.rows(step).1.into_iter();
                self.steps.push_back(step);
            }
            self.rest.next().map(|row| Ok(row.item))
        });
        for row in rows {
            if let Some(Ok(item)) = self.items.next(&mut input) {
                row.item = item;
            }
        }
        self.steps.pop_front();
    }
}
