//! The run of a stream. Positions count this rank's samples from the start of a cursor's `origin` epoch.

use std::sync::Arc;

use super::state::{Fingerprint, Saved, StreamLayout};
use super::stream_batches::{SUBSTITUTE_REACH, StreamBatchSampler};
use super::{BatchSampler, Sampler};
use crate::dataset::stages::Pipeline;
use crate::dataset::{Dataset, EpochContext, Share, Workers};
use crate::order::{Cursor, ENDLESS, Schedule, Shuffle, Step};
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::{Error, Result};

/// The stand-in for a position in an epoch after a state was loaded, when only reading will tell which epoch it
/// lies in.
const NOT_REPLAYED: u64 = u64::MAX;

/// The sampler of a stream.
#[derive(Clone)]
pub(crate) struct Streamed {
    pub(super) data: Dataset,
    /// The run's schedule, whose number of samples means nothing here.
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
        let spans_epochs = schedule.spans_epochs() && world_size > 1;
        let layout = StreamLayout { shuffles: shuffle != Shuffle::Off, world_size, batch_size, spans_epochs };
        let reach = if replaces_bad_samples { SUBSTITUTE_REACH } else { 0 };
        Ok(Self { fingerprint: Fingerprint::of(&data, seed, &schedule), data, schedule, layout, seed, reach })
    }

    /// Returns where a run starts whose first `offset` positions, over all ranks, are left out.
    pub(crate) fn start_at(&self, offset: u64) -> Result<Cursor> {
        if !offset.is_multiple_of(self.schedule.world_size) || offset >= ENDLESS {
            let cause =
                format!("a stream on {} ranks cannot start at offset {offset}", self.schedule.world_size);
            return Err(Error::usage(cause, "give a multiple of the world size"));
        }
        let position = offset / self.schedule.world_size;
        let steps = self.schedule.steps_per_epoch.map_or(0, |_| position / self.layout.batch_size);
        Ok(Cursor::in_stream(0, position, steps))
    }

    /// Returns the cursor of a position that has not been read up to, so that it may lie in any later epoch.
    fn unread(&self, origin: u64, position: u64, steps: u64) -> Cursor {
        let mut at = Cursor::in_stream(origin, position, steps);
        if self.layout.spans_epochs && position > 0 {
            at.reached[1] = NOT_REPLAYED;
        }
        at
    }
}

impl Sampler for Streamed {
    fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    fn steps_left(&self, at: Cursor, _: u64) -> Option<u64> {
        self.schedule.fixes_steps().then(|| self.schedule.steps_allowed(at))
    }

    fn short_tail(&self, _: Cursor, _: u64) -> u64 {
        0
    }

    fn epoch(&self, at: Cursor) -> u64 {
        self.schedule.steps_per_epoch.map_or(at.reached[0], |steps| at.steps / steps)
    }

    fn may_be_in_epoch(&self, at: Cursor, epoch: u64) -> bool {
        let is_unknown = at.reached[1] == NOT_REPLAYED && self.schedule.steps_per_epoch.is_none();
        if is_unknown { epoch >= at.origin } else { epoch == self.epoch(at) }
    }

    fn start_of(&self, epoch: u64, from: Cursor) -> Result<Cursor> {
        if self.schedule.steps_per_epoch.is_some() {
            let start_from = |from| self.schedule.start_of_fixed(epoch, from, self.layout.batch_size);
            // Positions before the origin can only be counted from the start of the run.
            let start = start_from(from)?.or(start_from(Cursor::default())?).unwrap_or_default();
            return Ok(self.unread(start.origin, start.position, start.steps));
        }
        if epoch > self.schedule.epochs.unwrap_or(ENDLESS / 2) {
            return Err(Error::usage(
                format!("epoch {epoch} is past the end of the run"),
                "use a smaller one, or more epochs",
            ));
        }
        Ok(Cursor::in_stream(epoch, 0, from.steps))
    }

    fn end_of_epoch(&self, at: Cursor) -> Cursor {
        let epoch = match self.schedule.steps_per_epoch {
            Some(steps) => at.steps.div_ceil(steps),
            // The ranks are in different epochs, so they can only agree to go on.
            None if self.layout.spans_epochs => return at,
            None => at.reached[0] + u64::from(at.reached[1] > 0),
        };
        self.start_of(epoch, at).unwrap_or(at)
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

    fn skipped_step(&self, at: Cursor, batch_size: u64) -> Result<Option<Step>> {
        let unread = |next: Cursor| self.unread(next.origin, next.position, next.steps);
        Ok(self.step(at, batch_size)?.map(|step| Step { next: unread(step.next), ..step }))
    }

    fn after_pass(&self, at: Cursor) -> Cursor {
        if self.schedule.spans_epochs() { at } else { Cursor::in_stream(at.origin + 1, 0, at.steps) }
    }

    /// Returns the state. Ranks end their epochs at different steps, so only a lone one can count from the epoch
    /// that it is in.
    fn save(&self, at: Cursor) -> String {
        let [epoch, position] = if self.layout.spans_epochs { [at.origin, at.position] } else { at.reached };
        self.fingerprint.save(&Saved::streamed(self.layout, Cursor::in_stream(epoch, position, at.steps)))
    }

    fn load(&mut self, state: &str) -> Result<(Cursor, bool)> {
        let at = self.fingerprint.load_streamed(state, self.layout)?;
        Ok((self.unread(at.origin, at.position, at.steps), false))
    }

    fn batch_sampler(
        &self,
        pipeline: &Arc<Pipeline>,
        workers: &Workers,
        stop: CancellationToken,
    ) -> Box<dyn BatchSampler> {
        let Schedule { rank, world_size, .. } = self.schedule;
        let share = Share { index: rank, count: world_size };
        let (shuffles, turn) = (self.layout.shuffles, pipeline.turn.clone());
        let pass = EpochContext {
            sample_seed: [0; 2],
            order: [0; 2],
            shuffles,
            share,
            stretch: 0..u64::MAX,
            workers: workers.clone(),
            turn,
            stop,
        };
        Box::new(StreamBatchSampler::new(self.clone(), pipeline.clone(), pass))
    }
}
