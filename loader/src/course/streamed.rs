//! The run of a stream. Positions count this rank's samples from the start of a cursor's `origin` epoch.

use std::collections::VecDeque;

use super::Course;
use super::state::{Fingerprint, Saved, StreamLayout};
use crate::dataset::{Dataset, Flow, Pass, Share};
use crate::engine::{Dealer, Hand, Row};
use crate::error::{Error, ErrorKind, Result};
use crate::order::{Cursor, Luck, Purpose, Schedule, Shuffle, Step, Tail};
use crate::stages::Item;
use crate::stream::Stop;

/// A bad sample's substitute is at most this far from it.
const SUBSTITUTE_REACH: u64 = 32;
const MOST_EMPTY_EPOCHS: u64 = 30;

#[derive(Clone)]
pub(crate) struct Streamed {
    data: Dataset,
    /// Its number of samples means nothing.
    schedule: Schedule,
    layout: StreamLayout,
    seed: u64,
    /// How far from a row its substitutes may be.
    reach: u64,
    fingerprint: Fingerprint,
}

impl Streamed {
    pub(crate) fn new(
        data: Dataset,
        schedule: Schedule,
        (shuffle, seed): (Shuffle, u64),
        batch_size: u64,
        replaces_bad_samples: bool,
    ) -> Result<Self> {
        if matches!(shuffle, Shuffle::Full | Shuffle::Window) {
            let cause = "a stream cannot be shuffled in full or in windows, which takes an index";
            return Err(Error::usage(
                cause,
                "set shuffle to True, for its shards and a buffer, or use `open`",
            ));
        }
        let Schedule { world_size, .. } = schedule;
        let spans_epochs = schedule.has_totals() && world_size > 1;
        let layout = StreamLayout { shuffles: shuffle != Shuffle::Off, world_size, batch_size, spans_epochs };
        let reach = if replaces_bad_samples { SUBSTITUTE_REACH } else { 0 };
        Ok(Self { fingerprint: Fingerprint::of(&data, seed), data, schedule, layout, seed, reach })
    }

    /// Where a run starts whose first `offset` positions, over all ranks, are left out.
    pub(crate) fn start_at(&self, offset: u64) -> Result<Cursor> {
        if !offset.is_multiple_of(self.schedule.world_size) || offset >= 1 << 62 {
            let cause =
                format!("a stream on {} ranks cannot start at offset {offset}", self.schedule.world_size);
            return Err(Error::usage(cause, "give a multiple of the world size"));
        }
        Ok(Cursor::in_stream(0, offset / self.schedule.world_size, 0))
    }
}

impl Course for Streamed {
    fn steps_left(&self, at: Cursor, _: u64) -> Option<u64> {
        self.schedule
            .steps
            .filter(|_| self.schedule.epochs.is_none())
            .map(|steps| steps.saturating_sub(at.steps))
    }

    fn short_tail(&self, _: Cursor, _: u64) -> u64 {
        0
    }

    fn epoch(&self, at: Cursor) -> u64 {
        at.reached[0]
    }

    fn start_of(&self, epoch: u64) -> Result<Cursor> {
        if epoch > self.schedule.epochs.unwrap_or(1 << 61) {
            return Err(Error::usage(
                format!("epoch {epoch} is past the end of the run"),
                "use a smaller one, or more epochs",
            ));
        }
        Ok(Cursor::in_stream(epoch, 0, 0))
    }

    fn check_pass(&self, _: Cursor, _: u64) -> Result<()> {
        Ok(())
    }

    fn step(&self, at: Cursor, batch_size: u64) -> Result<Option<Step>> {
        let steps_left = self.schedule.steps.map_or(u64::MAX, |steps| steps.saturating_sub(at.steps));
        let end = at.position + batch_size;
        let next = Cursor { position: end, steps: at.steps + 1, ..at };
        let step = Step { start: at.position, end, padded_end: end, next, is_last: steps_left == 1 };
        Ok((steps_left > 0 && self.schedule.epochs.is_none_or(|epochs| at.reached[0] < epochs))
            .then_some(step))
    }

    fn after_pass(&self, at: Cursor) -> Cursor {
        if self.schedule.has_totals() { at } else { Cursor::in_stream(at.origin + 1, 0, at.steps) }
    }

    /// Ranks end their epochs at different steps, so only a lone one can count from the epoch that it is in.
    fn save(&self, at: Cursor) -> String {
        let [epoch, position] = if self.layout.spans_epochs { [at.origin, at.position] } else { at.reached };
        self.fingerprint.save(&Saved::streamed(self.layout, Cursor::in_stream(epoch, position, at.steps)))
    }

    fn load(&mut self, state: &str) -> Result<(Cursor, bool)> {
        Ok((self.fingerprint.load_streamed(state, self.layout)?, false))
    }

    fn dealer(&self, threads: usize, steps_kept: usize, stop: Stop) -> Box<dyn Dealer> {
        let Schedule { rank, world_size, steps, epochs, .. } = self.schedule;
        if world_size > 1 && (steps.is_none() || epochs.is_some()) {
            tracing::warn!(
                "the ranks of a stream may make different numbers of steps, which hangs synchronous training; \
                 set steps without epochs, or use `open`"
            );
        }
        let share = Share { index: rank, count: world_size };
        let pass = Pass { luck: None, order: [0; 2], shuffles: self.layout.shuffles, share, threads, stop };
        Box::new(StreamDealer {
            course: self.clone(),
            pass,
            steps_kept: steps_kept as u64,
            window: Window::default(),
        })
    }
}

/// The stretch of the stream that steps are cut from. It reaches back far enough to redo them.
#[derive(Default)]
struct Window {
    origin: u64,
    /// The position of the first item.
    start: u64,
    /// Each with its epoch and its position in that.
    items: VecDeque<(Item, [u64; 2])>,
    /// The same of the item that is to be read next.
    next: [u64; 2],
    flow: Option<Flow>,
    /// How many in a row had no samples for this rank.
    empty_epochs: u64,
    /// What follows the items, once nothing more does.
    ending: Option<Result<()>>,
}

impl Window {
    fn end(&self) -> u64 {
        self.start + self.items.len() as u64
    }

    fn item(&self, position: u64) -> Option<&(Item, [u64; 2])> {
        self.items.get(position.checked_sub(self.start)? as usize)
    }

    fn forget_before(&mut self, position: u64) {
        let count = position.min(self.end()).saturating_sub(self.start);
        self.items.drain(..count as usize);
        self.start += count;
    }
}

struct StreamDealer {
    course: Streamed,
    pass: Pass,
    steps_kept: u64,
    window: Window,
}

impl StreamDealer {
    /// Reads up to `end`, or as far as there is. Nothing before `keep_from` is held on to.
    fn read_to(&mut self, end: u64, keep_from: u64) {
        let (Streamed { data, schedule, seed, layout, .. }, window) = (&self.course, &mut self.window);
        // A rank that drew only a damaged shard will draw another in the next epoch.
        let most_empty_epochs = if layout.spans_epochs && layout.shuffles { MOST_EMPTY_EPOCHS } else { 0 };
        while window.end() < end && window.ending.is_none() {
            let [epoch, count] = window.next;
            let begin = || {
                data.flow(&Pass { luck: Some([*seed, epoch]), order: [*seed, epoch], ..self.pass.clone() })
            };
            match self
                .pass
                .stop
                .check()
                .and_then(|()| window.flow.get_or_insert_with(begin).next().transpose())
            {
                Ok(Some(item)) => {
                    window.items.push_back((item, window.next));
                    window.next[1] += 1;
                    window.forget_before(keep_from);
                }
                Ok(None) if count == 0 && window.empty_epochs >= most_empty_epochs => {
                    let cause =
                        format!("epoch {epoch} of the stream has no samples for rank {}", schedule.rank);
                    window.ending = Some(Err(Error::new(
                        ErrorKind::Shard,
                        cause,
                        "check that every shard has samples left after skipping and selecting",
                    )));
                }
                Ok(None) => {
                    window.empty_epochs = if count == 0 { window.empty_epochs + 1 } else { 0 };
                    (window.flow, window.next) = (None, [epoch + 1, 0]);
                    let goes_on =
                        schedule.has_totals() && schedule.epochs.is_none_or(|epochs| epoch + 1 < epochs);
                    window.ending = (!goes_on).then_some(Ok(()));
                }
                Err(error) => (window.flow, window.ending) = (None, Some(Err(error))),
            }
        }
    }
}

impl Dealer for StreamDealer {
    fn deal(&mut self, asked: Step) -> Result<Option<Hand>> {
        let (Streamed { schedule, reach, .. }, size) = (self.course.clone(), asked.end - asked.start);
        let (origin, first_needed) = (asked.next.origin, asked.start.saturating_sub(reach));
        if origin != self.window.origin || first_needed < self.window.start {
            self.window = Window { origin, next: [origin, 0], ..Window::default() };
        }
        // A step is known to be the last only if too little follows it.
        let least = if schedule.tail == Tail::Drop { size } else { 1 };
        let beyond = if asked.is_last { reach } else { least.max(reach) };
        let keep_from = asked.end.saturating_sub(self.steps_kept * size + reach);
        self.read_to(asked.end + beyond, keep_from);

        let window = &self.window;
        if let Some(Err(error)) = window.ending.as_ref().filter(|_| window.end() < asked.end) {
            return Err(error.clone());
        }
        if window.end() < asked.start + least {
            let samples = window.end();
            let (cause, remedy) = match asked.next.steps {
                _ if asked.start == 0 && samples > 0 => {
                    (format!("drop_last leaves nothing of {samples} samples"), "use a smaller batch_size")
                }
                1 if samples < asked.start => (
                    format!("the offset is past the {samples} samples of this rank's pass"),
                    "use a smaller one, or set epochs",
                ),
                _ => return Ok(None),
            };
            return Err(Error::usage(cause, remedy));
        }

        let end = asked.end.min(window.end());
        let has_ended = matches!(window.ending, Some(Ok(()))) && window.end() < end + least;
        let reached = window.item(end).filter(|_| !has_ended).map_or(window.next, |(_, place)| *place);
        let next = Cursor { position: end, reached, ..asked.next };
        let next = if has_ended { self.course.after_pass(next) } else { next };
        let padded_end = if schedule.tail == Tail::Pad { asked.end } else { end };
        let step = Step { end, padded_end, next, is_last: asked.is_last || has_ended, ..asked };

        let row = |slot: u64| {
            let position = step.start + (slot - step.start) % (end - step.start);
            Some(Row { item: window.item(position)?.0.clone(), position, number: 0, is_valid: slot < end })
        };
        let rows = (step.start..padded_end).filter_map(row).collect();
        let near = |position| window.item(position).filter(|_| reach > 0).cloned();
        let nearby =
            Nearby { start: first_needed, items: (first_needed..end + reach).map_while(near).collect() };
        Ok(Some(Hand {
            step,
            rows,
            substitute: Box::new(move |row, attempt| nearby.substitute(row, attempt)),
        }))
    }
}

/// The items around a step, as the window has them.
struct Nearby {
    start: u64,
    items: Vec<(Item, [u64; 2])>,
}

impl Nearby {
    /// It stays within the row's epoch, which is all that a resumed run has read.
    fn substitute(&self, row: &Row, attempt: u64) -> Item {
        let at = row.position - self.start;
        let (_, [epoch, in_epoch]) = self.items[at as usize];
        let epoch_end = self.items.partition_point(|(_, [other, _])| *other <= epoch) as u64;
        let (first, last) = (at - in_epoch.min(SUBSTITUTE_REACH), (at + SUBSTITUTE_REACH).min(epoch_end - 1));
        let draw = |luck: Luck| luck.random(Purpose::Substitute, attempt).below(last - first);
        let pick = first + row.item.luck.map_or(0, draw);
        Item {
            luck: row.item.luck,
            ..self.items[(pick + u64::from(pick >= at)).min(last) as usize].0.clone()
        }
    }
}
