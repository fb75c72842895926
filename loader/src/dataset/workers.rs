//! The way to hand work to the executor's threads, for stages that need finished samples.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

/// A piece of work for one thread. It returns the time that it spent waiting for plain reads.
///
/// It must never wait for another one, since all of a reader's work shares the same threads.
pub(crate) type Work = Box<dyn FnOnce() -> Duration + Send>;

/// A handle to one reader's threads, which end when the last clone is gone.
#[derive(Clone)]
pub(crate) struct Workers {
    queue: Sender<Work>,
    pub(crate) threads: usize,
}

impl Workers {
    /// Returns the handle, and the queue that this many threads are to serve.
    pub(crate) fn new(threads: usize) -> (Self, Receiver<Work>) {
        let (queue, receiver) = crossbeam_channel::unbounded();
        (Self { queue, threads }, receiver)
    }

    pub(crate) fn submit(&self, work: impl FnOnce() -> Duration + Send + 'static) {
        _ = self.queue.send(Box::new(work));
    }
}
