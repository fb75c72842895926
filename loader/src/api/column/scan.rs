//! Works out a column by reading its samples, on the executor that also serves loaders.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::cells::Cells;
use crate::dataset::Dataset;
use crate::executor::bad_samples::OnError;
use crate::executor::{Executor, ExecutorConfig, Finished};
use crate::order::{Cursor, Schedule, Shuffle, Step, Tail};
use crate::output::memory::HostMemory;
use crate::output::{BatchForm, BatchSchema, Field, Pools};
use crate::sampler::Indexed;
use tarfeed_base::cancel::check_cancelled;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::threads;

const BATCH_SIZE: u64 = 512;
/// The limit on the stored bytes of the batches under way.
const PREFETCH_BYTES: u64 = 256 << 20;
const WAIT: Duration = Duration::from_millis(50);
const NAME: &str = "column";

/// What is told how many samples are done, and of how many.
pub type ColumnProgress<'a> = &'a dyn Fn(u64, u64);

/// The reading that is done for one column.
pub(super) struct Scan<'a> {
    pub(super) field: &'a Field,
    pub(super) progress: ColumnProgress<'a>,
    pub(super) total: u64,
    pub(super) done: Cell<u64>,
    /// The fault of the first sample that the last pass has skipped.
    pub(super) first_fault: Cell<Option<Error>>,
}

impl Scan<'_> {
    pub(super) fn advance(&self, samples: u64) {
        self.done.set(self.total.min(self.done.get() + samples));
        (self.progress)(self.done.get(), self.total);
    }

    /// Returns the value of every sample. A bad one is left as a gap, if `on_error` skips.
    pub(super) fn cells(&self, data: &Dataset, on_error: OnError) -> Result<Cells> {
        let mut cells = Cells::new(data.len().unwrap_or(0) as usize)?;
        if let Some(of_heads) =
            self.field.of_heads().filter(|_| data.chains().iter().all(|it| it.keeps_stored_keys()))
        {
            // The start of each file is tried first. If that settles none of a batch, as with PNG, the pass ends.
            self.pass(data, (&of_heads, OnError::Skip), true, |at, part, from| cells.put(at, part, from))?;
            let rest = cells.gaps();
            let put = |at: usize, part: &Cells, from| cells.put(rest[at] as usize, part, from);
            self.pass(&data.take(rest.iter().copied())?, (self.field, on_error), false, put)?;
        } else {
            self.pass(data, (self.field, on_error), false, |at, part, from| cells.put(at, part, from))?;
        }
        Ok(cells)
    }

    /// Calls `put` with each good sample's number, its batch and its row in that. With `gives_up`, it ends at a batch
    /// that has no good sample.
    fn pass(
        &self,
        data: &Dataset,
        (field, on_error): (&Field, OnError),
        gives_up: bool,
        mut put: impl FnMut(usize, &Cells, usize) -> Result<()>,
    ) -> Result<()> {
        let Some(samples @ 1..) = data.len() else { return Ok(()) };
        let (epochs, steps, steps_per_epoch) = (Some(1), None, None);
        let schedule =
            Schedule { samples, epochs, steps, steps_per_epoch, tail: Tail::Short, rank: 0, world_size: 1 };
        let (schemas, threads) = (
            BatchSchema::for_buckets(&[(NAME.into(), field.clone())], BatchForm::default(), &[])?,
            threads::checked(None)?,
        );
        let batches_ahead = 4 + threads / 4;
        let config = ExecutorConfig {
            pipeline: data.pipeline(&schemas[0].projection(), true, Arc::default()),
            pools: Pools::for_buckets(&schemas, &HostMemory, batches_ahead)?,
            schemas,
            on_error,
            is_indexed: true,
            threads,
            prefetch_bytes: PREFETCH_BYTES,
            clocks: Arc::default(),
            device_queue: None,
        };
        let executor =
            Executor::start(config, &Indexed::new(data.clone(), schedule, (Shuffle::Off, 0), BATCH_SIZE))?;
        let next = |step: &Step| schedule.step(step.next, BATCH_SIZE);
        let mut steps = std::iter::successors(schedule.step(Cursor::default(), BATCH_SIZE), next);
        let (mut ahead, mut first_fault) = (VecDeque::new(), None);
        let mut read = || loop {
            ahead.extend(steps.by_ref().take(batches_ahead - ahead.len()).map(|step| executor.submit(step)));
            let Some(handle) = ahead.pop_front() else { return Ok(()) };
            while !check_cancelled().map(|()| handle.ready.wait(WAIT))? {}
            let Some(Finished { batch, step, bad, .. }) = handle.wait()? else { return Ok(()) };
            let Some((_, column)) = batch.columns.into_iter().next() else { return Ok(()) };
            let (part, mut bad_rows) =
                (Cells::of_column(column)?, bad.iter().map(|&(row, _)| row).peekable());
            let good_rows =
                (0..(step.end - step.start) as usize).filter(|row| bad_rows.next_if_eq(row).is_none());
            good_rows.enumerate().try_for_each(|(from, row)| put(step.start as usize + row, &part, from))?;
            first_fault = first_fault.take().or(bad.into_iter().next().map(|(_, fault)| fault));
            self.advance(part.is_filled.len() as u64);
            if gives_up && part.is_filled.is_empty() {
                return Ok(());
            }
        };
        let result = read();
        drop(ahead);
        executor.retire(&mut Default::default());
        self.first_fault.set(first_fault);
        result
    }
}
