//! The run of a stream. Positions count this rank's samples from the start of a cursor's `origin` epoch.

use std::sync::Arc;

use super::Course;
use super::state::{Fingerprint, Saved, StreamLayout};
use super::stream_dealer::{SUBSTITUTE_REACH, StreamDealer};
use crate::dataset::{Dataset, Pass, Share};
use crate::engine::Dealer;
use crate::error::{Error, Result};
use crate::order::{Cursor, ENDLESS, Schedule, Shuffle, Step};
use crate::stages::Pipeline;
use crate::stop::Stop;

/// In place of a position in an epoch: a state was loaded, and only reading will tell which epoch it lies in.
const NOT_REPLAYED: u64 = u64::MAX;

#[derive(Clone)]
pub(crate) struct Streamed {
    pub(super) data: Dataset,
    /// Its number of samples means nothing.
    pub(super) schedule: Schedule,
    pub(super) layout: StreamLayout,
    pub(super) seed: u64,
    /// How far from a row its substitutes may be.
    pub(super) reach: u64,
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
        if !offset.is_multiple_of(self.schedule.world_size) || offset >= ENDLESS {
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

    fn may_be_in_epoch(&self, at: Cursor, epoch: u64) -> bool {
        if at.reached[1] == NOT_REPLAYED { epoch >= at.origin } else { epoch == self.epoch(at) }
    }

    fn start_of(&self, epoch: u64) -> Result<Cursor> {
        if epoch > self.schedule.epochs.unwrap_or(ENDLESS / 2) {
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
        let steps_left = self.schedule.steps_allowed(at);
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
        let mut at = self.fingerprint.load_streamed(state, self.layout)?;
        if self.layout.spans_epochs && at.position > 0 {
            at.reached[1] = NOT_REPLAYED;
        }
        Ok((at, false))
    }

    fn dealer(
        &self,
        pipeline: &Arc<Pipeline>,
        threads: usize,
        steps_kept: usize,
        stop: Stop,
    ) -> Box<dyn Dealer> {
        let Schedule { rank, world_size, steps, epochs, .. } = self.schedule;
        if world_size > 1 && (steps.is_none() || epochs.is_some()) {
            tracing::warn!(
                "the ranks of a stream may make different numbers of steps, which hangs synchronous training; \
                 set steps without epochs, or use `open`"
            );
        }
        let share = Share { index: rank, count: world_size };
        let pass = Pass { luck: None, order: [0; 2], shuffles: self.layout.shuffles, share, threads, stop };
        Box::new(StreamDealer::new(self.clone(), pipeline.clone(), pass, steps_kept as u64))
    }
}
