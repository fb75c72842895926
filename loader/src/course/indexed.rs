//! The run of an indexed dataset, in which any step can be worked out at once.

use std::ops::Range;
use std::sync::Arc;

use super::Course;
use super::state::{Fingerprint, Saved};
use crate::dataset::{Dataset, View};
use crate::engine::{Dealer, Hand, Row};
use crate::error::Result;
use crate::order::{Cursor, Lookup, Order, Schedule, Shuffle, Step};
use crate::stages::{Item, Pipeline, ReadAhead};
use crate::stop::Stop;

#[derive(Clone)]
pub(crate) struct Indexed {
    data: Dataset,
    order: Order,
    schedule: Schedule,
    shuffle: Shuffle,
    fingerprint: Fingerprint,
}

impl Indexed {
    pub(crate) fn new(data: Dataset, schedule: Schedule, shuffle: Shuffle, seed: u64) -> Self {
        let kind = if shuffle == Shuffle::Auto && !data.is_plain() { Shuffle::Window } else { shuffle };
        let (order, fingerprint) = (Order::new(data.starts(), kind, seed), Fingerprint::of(&data, seed));
        Self { data, order, schedule, shuffle, fingerprint }
    }

    fn item(&self, position: u64, number: u64) -> Item {
        let view = View {
            epoch: position / self.schedule.samples,
            method: self.order.method,
            seed: self.order.seed,
        };
        Item { luck: Some(self.order.luck(position)), ..self.data.item(number, view) }
    }
}

impl Course for Indexed {
    fn steps_left(&self, at: Cursor, batch_size: u64) -> Option<u64> {
        Some(self.schedule.steps_left(at, batch_size))
    }

    fn short_tail(&self, at: Cursor, batch_size: u64) -> u64 {
        self.schedule.short_tail(at, batch_size)
    }

    fn epoch(&self, at: Cursor) -> u64 {
        at.position / self.schedule.samples
    }

    fn start_of(&self, epoch: u64) -> Result<Cursor> {
        self.schedule.start_of(epoch).map(|position| Cursor { position, ..Cursor::default() })
    }

    fn check_pass(&self, at: Cursor, batch_size: u64) -> Result<()> {
        self.schedule.check_pass(at, batch_size)
    }

    fn step(&self, at: Cursor, batch_size: u64) -> Result<Option<Step>> {
        self.schedule.check_step(at, batch_size).map(|()| self.schedule.step(at, batch_size))
    }

    /// Too little of the epoch was left for a step, and the tail is dropped.
    fn after_pass(&self, at: Cursor) -> Cursor {
        if self.schedule.has_totals() {
            at
        } else {
            Cursor { position: self.schedule.pass_end(at.position), ..at }
        }
    }

    fn save(&self, at: Cursor) -> String {
        self.fingerprint.save(&Saved::indexed(self.order.method, at))
    }

    fn load(&mut self, state: &str) -> Result<(Cursor, bool)> {
        let (method, cursor) = self.fingerprint.load_indexed(state, self.order.method, self.shuffle)?;
        Ok((cursor, std::mem::replace(&mut self.order.method, method) != method))
    }

    fn dealer(&self, pipeline: &Arc<Pipeline>, _: usize, _: usize, _: Stop) -> Box<dyn Dealer> {
        let lookup = || Lookup::new(self.order.clone());
        let ahead = ReadAhead::new(pipeline).map(|items| Ahead {
            items,
            lookup: lookup(),
            taken: 0..0,
            first_pass_end: None,
        });
        Box::new(IndexedDealer { course: self.clone().into(), lookup: lookup(), ahead })
    }
}

struct IndexedDealer {
    course: Arc<Indexed>,
    lookup: Lookup,
    ahead: Option<Ahead>,
}

impl Dealer for IndexedDealer {
    fn deal(&mut self, step: Step) -> Result<Option<Hand>> {
        let course = self.course.clone();
        let row = |(position, is_valid): (u64, bool)| {
            let number = self.lookup.sample(position);
            let fetched = self
                .ahead
                .as_mut()
                .filter(|_| is_valid)
                .and_then(|ahead| ahead.item(&course, step, position));
            Row { item: fetched.unwrap_or_else(|| course.item(position, number)), position, number, is_valid }
        };
        let rows = course.schedule.rows(step).map(row).collect();
        let substitute = move |row: &Row, attempt| {
            course.item(row.position, course.order.substitute(row.position, row.number, attempt))
        };
        Ok(Some(Hand { step, rows, substitute: Box::new(substitute) }))
    }
}

/// Reads ahead along this rank's positions.
struct Ahead {
    items: ReadAhead,
    lookup: Lookup,
    /// The positions that `items` has taken and not given out.
    taken: Range<u64>,
    first_pass_end: Option<u64>,
}

impl Ahead {
    fn item(&mut self, course: &Indexed, step: Step, position: u64) -> Option<Item> {
        if !self.taken.contains(&position) {
            self.items.forget();
            self.taken = position..position;
        }
        let (end, ranks) = (self.end(&course.schedule, step), course.schedule.world_size);
        let Range { start: given, end: next } = &mut self.taken;
        let mut input = std::iter::from_fn(|| {
            let position = (*next < end).then(|| std::mem::replace(next, *next + ranks))?;
            Some(Ok(course.item(position, self.lookup.sample(position))))
        });
        // A tail that is dropped leaves some out.
        loop {
            let item = self.items.next(&mut input)?.ok();
            if std::mem::replace(given, *given + ranks) == position {
                return item;
            }
        }
    }

    /// How far the run is likely to go. Only one that has begun a second pass is expected to begin a third.
    fn end(&mut self, schedule: &Schedule, step: Step) -> u64 {
        let pass_end = schedule.pass_end(step.start);
        let goes_on = *self.first_pass_end.get_or_insert(pass_end) < pass_end;
        let steps_left = schedule.steps_allowed(step.next);
        let by_steps = step.end.saturating_add(steps_left.saturating_mul(step.end - step.start));
        by_steps.min(if goes_on { pass_end + schedule.samples } else { pass_end })
    }
}
