//! The run of an indexed dataset, in which any step can be worked out at once.

use std::ops::Range;
use std::sync::Arc;

use super::state::{Fingerprint, Saved};
use super::{BatchPlan, BatchSampler, Row, Sampler};
use crate::dataset::stages::{Item, Pipeline, ReadAhead};
use crate::dataset::{Dataset, MixOrder, Pick, Workers};
use crate::order::{Cursor, Lookup, Order, Schedule, Shuffle, Step, substitute};
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::Result;

/// The sampler of an indexed dataset.
#[derive(Clone)]
pub(crate) struct Indexed {
    data: Dataset,
    order: Order,
    schedule: Schedule,
    shuffle: Shuffle,
    /// The positions in a full step.
    width: u64,
    fingerprint: Fingerprint,
}

impl Indexed {
    pub(crate) fn new(
        data: Dataset,
        schedule: Schedule,
        (shuffle, seed): (Shuffle, u64),
        batch_size: u64,
    ) -> Self {
        let kind = if shuffle == Shuffle::Auto && !data.is_plain() { Shuffle::Window } else { shuffle };
        let (order, fingerprint) =
            (Order::new(data.starts(), kind, seed), Fingerprint::of(&data, seed, &schedule));
        Self { data, order, schedule, shuffle, width: batch_size * schedule.world_size, fingerprint }
    }

    /// Returns where a run starts whose first `offset` positions are left out.
    pub(crate) fn start_at(&self, offset: u64) -> Result<Cursor> {
        self.schedule.start_at(offset, self.width)
    }

    fn lookup(&self) -> SampleLookup {
        let mixed = MixOrder::of(&self.data, self.order.method, self.order.seed);
        mixed.map_or_else(|| SampleLookup::Plain(Lookup::new(self.order.clone())), SampleLookup::Mixed)
    }

    /// Returns the item at a position, and the means to find its neighbours.
    fn item(&self, lookup: &mut SampleLookup, position: u64) -> (Item, Chosen) {
        let chosen = match lookup {
            SampleLookup::Plain(lookup) => Chosen::Number(lookup.sample(position)),
            SampleLookup::Mixed(order) => {
                Chosen::OfPart(order.pick(position / self.schedule.samples, position % self.schedule.samples))
            }
        };
        (self.item_of(&chosen, position), chosen)
    }

    fn item_of(&self, chosen: &Chosen, position: u64) -> Item {
        let item = match chosen {
            Chosen::Number(number) => self.data.item(*number, position / self.schedule.samples),
            Chosen::OfPart(pick) => pick.item(),
        };
        Item { sample_seed: Some(self.order.sample_seed(position)), ..item }
    }

    /// Returns another item to try for a bad one. In a shuffled mix it comes from the same part, which keeps the
    /// weights.
    fn substitute(&self, mut chosen: Chosen, position: u64, attempt: u64) -> Item {
        let (number, samples) = match &mut chosen {
            Chosen::Number(number) => (number, self.schedule.samples),
            Chosen::OfPart(pick) => (&mut pick.number, pick.part.len().unwrap_or(1)),
        };
        *number = substitute(self.order.sample_seed(position), (*number, samples), attempt);
        self.item_of(&chosen, position)
    }
}

/// Says which sample stands at a position.
enum SampleLookup {
    Plain(Lookup),
    Mixed(MixOrder),
}

/// A sample of the dataset, or of one part of a shuffled mix.
#[derive(Clone)]
enum Chosen {
    Number(u64),
    OfPart(Pick),
}

impl Sampler for Indexed {
    fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    fn steps_left(&self, at: Cursor, batch_size: u64) -> Option<u64> {
        Some(self.schedule.steps_left(at, batch_size))
    }

    fn short_tail(&self, at: Cursor, batch_size: u64) -> u64 {
        self.schedule.short_tail(at, batch_size)
    }

    fn epoch(&self, at: Cursor) -> u64 {
        self.schedule.epoch(at)
    }

    fn start_of(&self, epoch: u64, from: Cursor) -> Result<Cursor> {
        self.schedule.start_of(epoch, from, self.width)
    }

    fn end_of_epoch(&self, at: Cursor) -> Cursor {
        self.schedule.end_of_epoch(at, self.width)
    }

    fn check_pass(&self, at: Cursor, batch_size: u64) -> Result<()> {
        self.schedule.check_pass(at, batch_size)
    }

    fn step(&self, at: Cursor, batch_size: u64) -> Result<Option<Step>> {
        self.schedule.check_step(at, batch_size).map(|()| self.schedule.step(at, batch_size))
    }

    fn after_pass(&self, at: Cursor) -> Cursor {
        self.schedule.after_pass(at)
    }

    fn save(&self, at: Cursor) -> String {
        self.fingerprint.save(&Saved::indexed(self.order.method, at))
    }

    fn load(&mut self, state: &str) -> Result<(Cursor, bool)> {
        let (method, cursor) = self.fingerprint.load_indexed(state, self.order.method, self.shuffle)?;
        Ok((cursor, std::mem::replace(&mut self.order.method, method) != method))
    }

    fn batch_sampler(
        &self,
        pipeline: &Arc<Pipeline>,
        _: &Workers,
        _: CancellationToken,
    ) -> Box<dyn BatchSampler> {
        let ahead = ReadAhead::new(pipeline).map(|items| Ahead {
            items,
            lookup: self.lookup(),
            taken: 0..0,
            first_pass_end: None,
        });
        Box::new(IndexedBatchSampler {
            sampler: self.clone().into(),
            lookup: self.lookup(),
            ahead,
            epoch: None,
        })
    }
}

/// The batch sampler of an indexed dataset.
struct IndexedBatchSampler {
    sampler: Arc<Indexed>,
    lookup: SampleLookup,
    ahead: Option<Ahead>,
    /// The epoch of the last step.
    epoch: Option<u64>,
}

impl BatchSampler for IndexedBatchSampler {
    fn next_batch(&mut self, step: Step, _: u64) -> Result<Option<BatchPlan>> {
        let sampler = self.sampler.clone();
        let epoch = step.start / sampler.schedule.samples;
        if self.epoch.replace(epoch) != Some(epoch) {
            sampler.data.begin_pass();
        }
        let row = |(position, is_valid): (u64, bool)| {
            let (item, chosen) = sampler.item(&mut self.lookup, position);
            let fetched = self
                .ahead
                .as_mut()
                .filter(|_| is_valid)
                .and_then(|ahead| ahead.item(&sampler, step, position));
            (Row { item: fetched.unwrap_or(item), position, is_valid }, chosen)
        };
        let (rows, chosen): (Vec<_>, Vec<_>) = sampler.schedule.rows(step).map(row).unzip();
        let substitute = move |number: usize, row: &Row, attempt| {
            sampler.substitute(chosen[number].clone(), row.position, attempt)
        };
        Ok(Some(BatchPlan { step, bucket: 0, rows, substitute: Box::new(substitute) }))
    }
}

/// Reads ahead along this rank's positions.
struct Ahead {
    items: ReadAhead,
    lookup: SampleLookup,
    /// The positions that `items` has taken and not given out.
    taken: Range<u64>,
    first_pass_end: Option<u64>,
}

impl Ahead {
    fn item(&mut self, sampler: &Indexed, step: Step, position: u64) -> Option<Item> {
        if !self.taken.contains(&position) {
            self.items.forget();
            self.taken = position..position;
        }
        let (end, ranks) = (self.end(&sampler.schedule, step), sampler.schedule.world_size);
        let Range { start: given, end: next } = &mut self.taken;
        let mut input = std::iter::from_fn(|| {
            let position = (*next < end).then(|| std::mem::replace(next, *next + ranks))?;
            Some(Ok(sampler.item(&mut self.lookup, position).0))
        });
        // A tail that is dropped leaves some out.
        loop {
            let item = self.items.next(&mut input)?.ok();
            if std::mem::replace(given, *given + ranks) == position {
                return item;
            }
        }
    }

    /// Returns how far the run is likely to go. Only one that has begun a second pass is expected to begin a third.
    fn end(&mut self, schedule: &Schedule, step: Step) -> u64 {
        let pass_end = schedule.pass_end(step.start);
        let goes_on = *self.first_pass_end.get_or_insert(pass_end) < pass_end;
        let steps_left = schedule.steps_allowed_in_run(step.next);
        let by_steps = step.end.saturating_add(steps_left.saturating_mul(step.end - step.start));
        by_steps.min(if goes_on { pass_end + schedule.samples } else { pass_end })
    }
}
