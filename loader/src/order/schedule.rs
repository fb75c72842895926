//! Cuts a run's positions into steps, and splits each step among the ranks.

use tarfeed_base::error::{Error, Result};

/// The end of a run that has none: far more than any run reaches, and far enough from overflow.
pub(crate) const ENDLESS: u64 = 1 << 62;

/// What happens to the samples at the end that do not fill a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tail {
    /// The samples make a short step. If that would leave a rank empty, the step before gives up samples.
    #[default]
    Short,
    /// The samples are left out.
    Drop,
    /// The step is filled with repeats, which a `__valid__` column marks.
    Pad,
}

/// A point between two steps. It is the same on all ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub(crate) position: u64,
    pub(crate) steps: u64,
    /// The epoch from whose start `position` counts this rank's samples, in a stream.
    pub(crate) origin: u64,
    /// The epoch that this rank's next sample is in, and its position in that, in a stream.
    pub(crate) reached: [u64; 2],
}

impl Cursor {
    pub(crate) fn in_stream(origin: u64, position: u64, steps: u64) -> Self {
        Self { position, steps, origin, reached: [origin, position] }
    }
}

/// The positions that all ranks together take in one step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Step {
    pub(crate) start: u64,
    /// The end of the real positions. Positions from here up to `padded_end` are repeats.
    pub(crate) end: u64,
    pub(crate) padded_end: u64,
    pub(crate) next: Cursor,
    /// Whether it ends a pass: an epoch, or the run if that has a set length.
    pub(crate) is_last: bool,
}

impl Step {
    /// Returns whether the same is asked for, whatever was known of a stream's epochs at the time.
    pub(crate) fn asks_the_same(self, other: Self) -> bool {
        self == Self { next: Cursor { reached: self.next.reached, ..other.next }, ..other }
    }
}

/// The settings that cut a run's positions into steps, and split those among the ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub(crate) samples: u64,
    pub(crate) epochs: Option<u64>,
    pub(crate) steps: Option<u64>,
    /// The number of steps in a pass, if set, which is then what users call an epoch. It excludes the two above.
    pub(crate) steps_per_epoch: Option<u64>,
    pub(crate) tail: Tail,
    pub(crate) rank: u64,
    pub(crate) world_size: u64,
}

impl Schedule {
    /// Returns whether one pass is the whole run, not one epoch.
    pub(crate) fn is_one_pass(&self) -> bool {
        self.epochs.is_some() || self.steps.is_some()
    }

    /// Returns whether a step may hold the end of the data and its start.
    pub(crate) fn spans_epochs(&self) -> bool {
        self.is_one_pass() || self.steps_per_epoch.is_some()
    }

    /// Returns whether the settings alone say how many steps a pass has, as the ranks of a stream need.
    pub(crate) fn fixes_steps(&self) -> bool {
        self.steps_per_epoch.is_some() || self.steps.is_some() && self.epochs.is_none()
    }

    /// Returns where an epoch starts under `steps_per_epoch`, if each step takes `width` positions.
    ///
    /// It counts from where the run stands, since steps had another width if it was resumed on other ranks.
    /// It returns `None` if that would lead to before position 0.
    pub(crate) fn start_of_fixed(&self, epoch: u64, from: Cursor, width: u64) -> Result<Option<Cursor>> {
        let steps = epoch.saturating_mul(self.steps_per_epoch.unwrap_or(0));
        let position =
            i128::from(from.position) + (i128::from(steps) - i128::from(from.steps)) * i128::from(width);
        if steps >= ENDLESS || position >= ENDLESS.into() {
            return Err(Error::usage(
                format!("epoch {epoch} is past the end of any run"),
                "use a smaller one",
            ));
        }
        Ok(u64::try_from(position).ok().map(|position| Cursor { position, steps, ..from }))
    }

    /// Returns where an indexed run starts whose first `offset` positions are left out, if each step takes `width`.
    pub(crate) fn start_at(&self, offset: u64, width: u64) -> Result<Cursor> {
        let steps = self.steps_per_epoch.map_or(0, |_| offset / width);
        Ok(Cursor { position: self.check_position(offset)?, steps, ..Cursor::default() })
    }

    /// Returns the epoch that an indexed run is in.
    pub(crate) fn epoch(&self, at: Cursor) -> u64 {
        self.steps_per_epoch.map_or(at.position / self.samples, |steps| at.steps / steps)
    }

    /// Returns where an epoch starts, for an indexed run that stands at `from`.
    pub(crate) fn start_of(&self, epoch: u64, from: Cursor, width: u64) -> Result<Cursor> {
        let Some(steps) = self.steps_per_epoch else {
            return self
                .check_position(epoch.saturating_mul(self.samples))
                .map(|position| Cursor { position, ..from });
        };
        let start = self.start_of_fixed(epoch, from, width)?;
        Ok(start.unwrap_or(Cursor { steps: epoch * steps, ..Cursor::default() }))
    }

    /// Returns where an indexed run goes on that leaves out the rest of its epoch.
    pub(crate) fn end_of_epoch(&self, at: Cursor, width: u64) -> Cursor {
        let epoch = match self.steps_per_epoch {
            Some(steps) => at.steps.div_ceil(steps),
            None => at.position.div_ceil(self.samples),
        };
        self.start_of(epoch, at, width).unwrap_or(at)
    }

    /// Moves on to the next epoch, where too little of this one was left for a step and the tail is dropped.
    pub(crate) fn after_pass(&self, at: Cursor) -> Cursor {
        if self.spans_epochs() { at } else { Cursor { position: self.pass_end(at.position), ..at } }
    }

    /// Refuses a position past the end of the run.
    pub(crate) fn check_position(&self, position: u64) -> Result<u64> {
        let end = if self.spans_epochs() { self.pass_end(0) } else { ENDLESS };
        if position > end {
            let cause = format!("position {position} is past the end of the run, which is at {end}");
            return Err(Error::usage(cause, "use a smaller epoch or offset, or more epochs"));
        }
        Ok(position)
    }

    /// Returns the position at which the pass that holds `position` runs out of samples.
    pub(crate) fn pass_end(&self, position: u64) -> u64 {
        match self.epochs {
            Some(epochs) => epochs.saturating_mul(self.samples).min(ENDLESS),
            None if self.spans_epochs() => ENDLESS,
            None => (position / self.samples + 1) * self.samples,
        }
    }

    fn positions_left(&self, at: Cursor) -> u64 {
        self.pass_end(at.position).saturating_sub(at.position)
    }

    /// Returns how many more steps `steps` allows the run.
    pub(crate) fn steps_allowed_in_run(&self, at: Cursor) -> u64 {
        self.steps.map_or(u64::MAX, |steps| steps.saturating_sub(at.steps))
    }

    /// Returns how many more steps `steps` or `steps_per_epoch` allows the pass.
    pub(crate) fn steps_allowed(&self, at: Cursor) -> u64 {
        self.steps_per_epoch.map_or(self.steps_allowed_in_run(at), |steps| steps - at.steps % steps)
    }

    /// Returns how many steps remain in the pass.
    pub(crate) fn steps_left(&self, at: Cursor, batch_size: u64) -> u64 {
        let (left, width) = (self.positions_left(at), self.world_size * batch_size);
        let steps = if self.tail == Tail::Drop { left / width } else { left.div_ceil(width) };
        steps.min(self.steps_allowed(at))
    }

    /// Returns the positions beyond the full steps, if the pass gets that far and makes a short step of them.
    pub(crate) fn short_tail(&self, at: Cursor, batch_size: u64) -> u64 {
        let (left, width) = (self.positions_left(at), self.world_size * batch_size);
        if self.tail == Tail::Short && left / width < self.steps_allowed(at) { left % width } else { 0 }
    }

    /// Refuses only what would go wrong in the next step, for a caller whose later steps may differ in size.
    pub(crate) fn check_step(&self, at: Cursor, batch_size: u64) -> Result<()> {
        if self.steps_left(at, batch_size) <= 2 { self.check_pass(at, batch_size) } else { Ok(()) }
    }

    /// Refuses a pass that would be empty by its settings, or would end with a rank left out.
    pub(crate) fn check_pass(&self, at: Cursor, batch_size: u64) -> Result<()> {
        let (left, width, ranks) = (self.positions_left(at), self.world_size * batch_size, self.world_size);
        if self.tail == Tail::Drop && self.pass_end(0) < width {
            let cause = format!(
                "drop_last leaves nothing of {} samples, since a step takes {width} ({ranks} x {batch_size})",
                self.pass_end(0)
            );
            return Err(Error::usage(cause, "use a smaller batch_size, or turn drop_last off"));
        }
        let leaves_rank_empty = (1..ranks).contains(&self.short_tail(at, batch_size));
        if leaves_rank_empty && (left < width || batch_size == 1) {
            let cause = format!(
                "{left} samples cannot give each of {ranks} ranks equally many batches of up to {batch_size}"
            );
            return Err(Error::usage(
                cause,
                "set drop_last to leave out the rest, or pad_last to fill the last step",
            ));
        }
        Ok(())
    }

    /// Returns the step at `at`, or `None` if the pass has no more steps. [`Schedule::check_step`] must have
    /// accepted `at`.
    pub(crate) fn step(&self, at: Cursor, batch_size: u64) -> Option<Step> {
        let steps_left = self.steps_left(at, batch_size);
        if steps_left == 0 {
            return None;
        }
        let (left, width) = (self.positions_left(at), self.world_size * batch_size);
        let lends_to_tail = self.tail == Tail::Short && steps_left == 2 && left < width + self.world_size;
        let end = at.position + if lends_to_tail { left - self.world_size } else { left.min(width) };
        let is_last = steps_left == 1;
        let position = if is_last && !self.spans_epochs() { self.pass_end(at.position) } else { end };
        Some(Step {
            start: at.position,
            end,
            padded_end: if self.tail == Tail::Pad { at.position + width } else { end },
            next: Cursor { position, steps: at.steps + 1, ..at },
            is_last,
        })
    }

    /// Returns this rank's positions in a step, each with whether it is more than padding.
    pub(crate) fn rows(&self, step: Step) -> impl Iterator<Item = (u64, bool)> + use<> {
        let first =
            step.start + (self.rank + self.world_size - step.start % self.world_size) % self.world_size;
        (first..step.padded_end).step_by(self.world_size as usize).map(move |position| {
            (step.start + (position - step.start) % (step.end - step.start), position < step.end)
        })
    }
}
