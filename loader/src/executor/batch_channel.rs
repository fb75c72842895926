//! The two ends of a request for a batch.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};

use crate::order::Step;
use crate::output::Usage;
use crate::output::batch::Batch;
use tarfeed_base::error::{Error, Result};

/// A batch, and what the statistics and warnings need to know of it.
pub(crate) struct Finished {
    pub(crate) batch: Batch,
    /// The step as it turned out to be: a stream's may be shorter than the one asked for.
    pub(crate) step: Step,
    pub(crate) usage: Usage,
    /// The row of each skipped or replaced sample, and why it was bad.
    pub(crate) bad: Vec<(usize, Error)>,
}

/// The makers' end. Dropping it wakes whoever waits.
pub(super) struct BatchSender {
    result: Sender<Result<Option<Finished>>>,
    /// The channel whose end wakes those who wait. It is never sent on, only dropped, after `result` has been filled.
    _ended: Sender<()>,
    wanted: Weak<()>,
    interest: Interest,
}

/// Tells when the caller has taken a batch or has cancelled it.
#[derive(Clone)]
pub(super) struct Interest(Receiver<()>);

impl Interest {
    pub(super) fn has_ended(&self) -> bool {
        self.0.try_recv() == Err(TryRecvError::Disconnected)
    }

    pub(super) fn wait_for_end(&self) {
        _ = self.0.recv();
    }
}

impl BatchSender {
    /// Returns whether the caller still holds the request. Once it has been dropped, work on it is wasted.
    pub(super) fn is_wanted(&self) -> bool {
        self.wanted.strong_count() > 0
    }

    pub(super) fn interest(&self) -> Interest {
        self.interest.clone()
    }

    pub(super) fn send(self, result: Result<Option<Finished>>) {
        _ = self.result.send(result);
    }
}

/// The caller's end. Dropping it cancels the work.
pub(crate) struct BatchHandle {
    pub(crate) step: Step,
    result: Receiver<Result<Option<Finished>>>,
    pub(crate) ready: Ready,
    _wanted: Arc<()>,
    _interested: Sender<()>,
}

impl BatchHandle {
    pub(super) fn new(step: Step) -> (Self, BatchSender) {
        let (result_sender, result) = crossbeam_channel::bounded(1);
        let (ended, ready) = crossbeam_channel::bounded(0);
        let (wanted, (interested, interest)) = (Arc::new(()), crossbeam_channel::bounded(0));
        let sender = BatchSender {
            result: result_sender,
            _ended: ended,
            wanted: Arc::downgrade(&wanted),
            interest: Interest(interest),
        };
        (Self { step, result, ready: Ready(Some(ready)), _wanted: wanted, _interested: interested }, sender)
    }

    /// Waits for the batch and returns it, or `None` if a stream ended before the step.
    pub(crate) fn wait(self) -> Result<Option<Finished>> {
        self.result.recv().unwrap_or_else(|_| Err(abandoned()))
    }
}

pub(super) fn abandoned() -> Error {
    Error::internal("a thread of the loader has panicked")
}

/// Tells when the next step can be read without waiting. It does not borrow the loader, so any thread
/// can wait on it, and waiting consumes nothing.
#[derive(Clone, Debug)]
pub struct Ready(Option<Receiver<()>>);

impl Ready {
    pub(crate) const NOW: Self = Self(None);

    /// Waits at most `timeout`, and says whether the step is ready.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.0.as_ref().is_none_or(|ended| ended.recv_timeout(timeout) != Err(RecvTimeoutError::Timeout))
    }
}
