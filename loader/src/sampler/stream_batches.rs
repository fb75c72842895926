//! Reads a stream on, and cuts it into the steps that are asked for.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{BatchPlan, BatchSampler, Row, Sampler, Streamed};
use crate::dataset::stages::{Item, Pipeline, ReadAhead};
use crate::dataset::{EpochContext, ItemIter};
use crate::order::{Cursor, Step, Tail};
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_base::random::{RngDomain, SampleSeed};

/// The furthest that a bad sample's substitute is from it.
pub(super) const SUBSTITUTE_REACH: u64 = 32;
const MAX_EMPTY_EPOCHS: u64 = 30;
/// The most epochs that are read only to get past them. A position further on is a mistake, and would take for ever.
const MAX_PASSED_EPOCHS: u64 = 10_000;

/// The stretch of the stream that steps are cut from. It reaches back far enough to redo them.
#[derive(Default)]
struct ItemWindow {
    origin: u64,
    /// The position of the first item.
    start: u64,
    /// The items, each with its epoch and its position in that.
    items: VecDeque<(Item, [u64; 2])>,
    /// The epoch and the position of the item that is to be read next.
    next: [u64; 2],
    item_iter: Option<ItemIter>,
    /// How many epochs in a row had no samples for this rank.
    empty_epochs: u64,
    /// What follows the items, once nothing more does.
    ending: Option<Result<()>>,
}

impl ItemWindow {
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

/// The batch sampler of a stream.
pub(super) struct StreamBatchSampler {
    sampler: Streamed,
    pipeline: Arc<Pipeline>,
    pass: EpochContext,
    window: ItemWindow,
}

impl StreamBatchSampler {
    pub(super) fn new(sampler: Streamed, pipeline: Arc<Pipeline>, pass: EpochContext) -> Self {
        Self { sampler, pipeline, pass, window: ItemWindow::default() }
    }

    /// Reads up to `end`, or as far as there is. Nothing before `keep_from` is held on to.
    fn read_to(&mut self, end: u64, keep_from: u64, first_needed: u64) {
        let (Streamed { data, schedule, seed, layout, .. }, window) = (&self.sampler, &mut self.window);
        // A rank that drew only a damaged shard will draw another in the next epoch.
        let most_empty_epochs = if layout.spans_epochs && layout.shuffles { MAX_EMPTY_EPOCHS } else { 0 };
        while window.end() < end && window.ending.is_none() {
            let ([epoch, count], unwanted) = (window.next, first_needed.saturating_sub(window.end()));
            let begin = || {
                let pass =
                    EpochContext { sample_seed: [*seed, epoch], order: [*seed, epoch], ..self.pass.clone() };
                ReadAhead::over(&self.pipeline, data.item_iter(&pass), unwanted)
            };
            match self
                .pass
                .stop
                .check()
                .and_then(|()| window.item_iter.get_or_insert_with(begin).next().transpose())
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
                Ok(None)
                    if count > 0
                        && schedule.spans_epochs()
                        && unwanted / window.end() > MAX_PASSED_EPOCHS =>
                {
                    let cause = format!(
                        "the position is more than {MAX_PASSED_EPOCHS} epochs further on in the stream"
                    );
                    let remedy =
                        "check the offset or the loaded state, or use `open`, which can start anywhere";
                    window.ending = Some(Err(Error::usage(cause, remedy)));
                }
                Ok(None) => {
                    window.empty_epochs = if count == 0 { window.empty_epochs + 1 } else { 0 };
                    (window.item_iter, window.next) = (None, [epoch + 1, 0]);
                    let goes_on =
                        schedule.spans_epochs() && schedule.epochs.is_none_or(|epochs| epoch + 1 < epochs);
                    window.ending = (!goes_on).then_some(Ok(()));
                }
                Err(error) => (window.item_iter, window.ending) = (None, Some(Err(error))),
            }
        }
    }
}

impl BatchSampler for StreamBatchSampler {
    fn next_batch(&mut self, asked: Step, steps_behind: u64) -> Result<Option<BatchPlan>> {
        let (Streamed { schedule, reach, .. }, size) = (self.sampler.clone(), asked.end - asked.start);
        let (origin, first_needed) = (asked.next.origin, asked.start.saturating_sub(reach));
        if origin != self.window.origin || first_needed < self.window.start {
            self.window = ItemWindow { origin, next: [origin, 0], ..ItemWindow::default() };
        }
        // A step is known to be the last only if too little follows it.
        let least = if schedule.tail == Tail::Drop { size } else { 1 };
        let beyond = if asked.is_last { reach } else { least.max(reach) };
        // The step that the caller took last may be undone too.
        let keep_from = asked.start.saturating_sub((steps_behind + 1) * size + reach);
        self.read_to(asked.end + beyond, keep_from, first_needed);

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
        let next = if has_ended { self.sampler.after_pass(next) } else { next };
        let padded_end = if schedule.tail == Tail::Pad { asked.end } else { end };
        let step = Step { end, padded_end, next, is_last: asked.is_last || has_ended, ..asked };

        let row = |slot: u64| {
            let position = step.start + (slot - step.start) % (end - step.start);
            Some(Row { item: window.item(position)?.0.clone(), position, is_valid: slot < end })
        };
        let rows = (step.start..padded_end).filter_map(row).collect();
        let near = |position| window.item(position).filter(|_| reach > 0).cloned();
        let nearby =
            Nearby { start: first_needed, items: (first_needed..end + reach).map_while(near).collect() };
        Ok(Some(BatchPlan {
            step,
            bucket: 0,
            rows,
            substitute: Box::new(move |_, row, attempt| nearby.substitute(row, attempt)),
        }))
    }
}

/// The items around a step, as the window has them.
struct Nearby {
    start: u64,
    items: Vec<(Item, [u64; 2])>,
}

impl Nearby {
    /// Returns another item to try for a bad row. It stays within the row's epoch, which is all that a resumed run
    /// has read.
    fn substitute(&self, row: &Row, attempt: u64) -> Item {
        let at = row.position - self.start;
        let (_, [epoch, in_epoch]) = self.items[at as usize];
        let epoch_end = self.items.partition_point(|(_, [other, _])| *other <= epoch) as u64;
        let (first, last) = (at - in_epoch.min(SUBSTITUTE_REACH), (at + SUBSTITUTE_REACH).min(epoch_end - 1));
        let draw =
            |sample_seed: SampleSeed| sample_seed.random(RngDomain::Substitute, attempt).below(last - first);
        let pick = first + row.item.sample_seed.map_or(0, draw);
        Item {
            sample_seed: row.item.sample_seed,
            ..self.items[(pick + u64::from(pick >= at)).min(last) as usize].0.clone()
        }
    }
}
