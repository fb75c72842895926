//! Makes a flow's samples on several threads, and gives them back in order.
//!
//! One thread reads the flow into a short queue. Workers take turns to cut a chunk from its front, so a
//! slow pipe holds back no sample, and a fast source costs one wake-up for many.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::{Dataset, Flow, Pass};
use crate::dataset::stages::{Body, Chunk, Item, Needs, Pipeline, Predicate, ReadAhead};
use tarfeed_base::cancel::Stop;
use tarfeed_base::error::{Error, Result, guarded};
use tarfeed_base::threads;
use tarfeed_base::value::Sample;
use tarfeed_shards::shard::Span;

const MOST_CHUNK_ITEMS: usize = 128;
const MOST_CHUNK_BYTES: u64 = 256 << 10;
/// Chunks shrink until they take no longer, so that slow functions spread over the threads.
const LONGEST_CHUNK: Duration = Duration::from_millis(20);
/// How long a worker waits for a chunk to fill.
const PATIENCE: Duration = Duration::from_millis(1);
const QUEUED_CHUNKS: usize = 4;

/// The outer error ends the pass, and the inner one is of that sample.
pub(super) type Made = Result<(Item, Result<Sample>)>;

#[derive(Default)]
struct Queue {
    items: VecDeque<Result<Item>>,
    bytes: u64,
    is_closed: bool,
}

impl Queue {
    fn holds(&self, chunks: usize) -> bool {
        self.items.len() >= chunks * MOST_CHUNK_ITEMS || self.bytes >= chunks as u64 * MOST_CHUNK_BYTES
    }
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// Held from cutting a chunk until its place in the order has been taken.
    turn: Mutex<()>,
    pipeline: Arc<Pipeline>,
    keep: Option<Arc<Predicate>>,
    stop: Stop,
}

/// Dropping it stops its threads, which end by themselves.
pub(super) struct Evaluation {
    shared: Arc<Shared>,
    chunks: Receiver<Receiver<Vec<Made>>>,
    awaited: Option<Receiver<Vec<Made>>>,
    ready: std::vec::IntoIter<Made>,
    has_ended: bool,
}

impl Evaluation {
    pub(super) fn start(
        data: &Dataset,
        pass: &Pass,
        needs: &Needs,
        keep: Option<Arc<Predicate>>,
    ) -> Result<Self> {
        let pass = Pass { stop: pass.stop.child(), ..pass.clone() };
        let (queue, changed, turn) = Default::default();
        let shared = Arc::new(Shared {
            queue,
            changed,
            turn,
            pipeline: data.pipeline(needs, false, pass.turn.clone()),
            keep,
            stop: pass.stop.clone(),
        });
        let (order, chunks) = crossbeam_channel::bounded(2 * pass.threads);
        let evaluation = Self {
            shared: shared.clone(),
            chunks,
            awaited: None,
            ready: Vec::new().into_iter(),
            has_ended: false,
        };
        for _ in 0..pass.threads {
            let (shared, order) = (shared.clone(), order.clone());
            threads::spawn("tarfeed-stages", move || shared.work(&order))?;
        }
        let data = data.clone();
        threads::spawn("tarfeed-read", move || {
            let _watch = shared.stop.watch();
            let flow = Box::new(std::iter::once_with(move || data.flow(&pass)).flatten());
            shared.feed(ReadAhead::over(&shared.pipeline, flow, 0))
        })?;
        Ok(evaluation)
    }

    /// Waits at most `timeout`, and says whether `next` would then return at once.
    pub(super) fn wait(&mut self, timeout: Duration) -> bool {
        let deadline = || Instant::now() + timeout;
        let mut until = None;
        while self.ready.len() == 0 && !self.has_ended {
            let until = *until.get_or_insert_with(deadline);
            match &self.awaited {
                None => match self.chunks.recv_deadline(until) {
                    Ok(chunk) => self.awaited = Some(chunk),
                    Err(RecvTimeoutError::Timeout) => return false,
                    // A pass that was stopped must not look like one that is whole.
                    Err(RecvTimeoutError::Disconnected) => self.end(self.shared.stop.check().err()),
                },
                Some(chunk) => match chunk.recv_deadline(until) {
                    Ok(made) => (self.ready, self.awaited) = (made.into_iter(), None),
                    Err(RecvTimeoutError::Timeout) => return false,
                    Err(RecvTimeoutError::Disconnected) => {
                        self.end(Some(Error::internal("a thread has panicked")))
                    }
                },
            }
        }
        true
    }

    fn end(&mut self, failure: Option<Error>) {
        (self.ready, self.has_ended) = (Vec::from_iter(failure.map(Err)).into_iter(), true);
    }
}

impl Iterator for Evaluation {
    type Item = Made;

    fn next(&mut self) -> Option<Made> {
        while !self.wait(Duration::from_secs(3600)) {}
        self.ready.next()
    }
}

impl Drop for Evaluation {
    fn drop(&mut self) {
        self.shared.stop.raise();
        self.shared.close();
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn close(&self) {
        self.queue().is_closed = true;
        self.changed.notify_all();
    }

    fn feed(&self, mut flow: Flow) {
        while let Some(item) = guarded(|| flow.next().transpose()).transpose() {
            let (mut queue, has_failed) = (self.queue(), item.is_err());
            let was_short = !queue.holds(1);
            queue.bytes += item.as_ref().map_or(0, |item| item.size);
            queue.items.push_back(item);
            if queue.items.len() == 1 || was_short && queue.holds(1) {
                self.changed.notify_all();
            }
            let queue =
                self.changed.wait_while(queue, |queue| queue.holds(QUEUED_CHUNKS) && !queue.is_closed);
            if has_failed || queue.unwrap_or_else(PoisonError::into_inner).is_closed {
                break;
            }
        }
        self.close();
    }

    fn work(&self, order: &Sender<Receiver<Vec<Made>>>) {
        let (_watch, mut most_items) = (self.stop.watch(), 1);
        loop {
            let (result, receiver) = crossbeam_channel::bounded(1);
            let turn = self.turn.lock();
            let (items, mut spans) = self.cut_chunk(most_items);
            if items.is_empty() || order.send(receiver).is_err() {
                return;
            }
            drop(turn);
            let started = Instant::now();
            _ = result.send(self.make(items, &mut spans));
            let was_quick = started.elapsed() < LONGEST_CHUNK;
            most_items = if was_quick { most_items * 2 } else { most_items / 2 }.clamp(1, MOST_CHUNK_ITEMS);
        }
    }

    /// Empty at the end.
    fn cut_chunk(&self, most_items: usize) -> (Vec<Result<Item>>, Vec<Span>) {
        let queue = self.changed.wait_while(self.queue(), |queue| queue.items.is_empty() && !queue.is_closed);
        let is_short =
            |queue: &mut Queue| queue.items.len() < most_items && !queue.holds(1) && !queue.is_closed;
        let queue = self.changed.wait_timeout_while(
            queue.unwrap_or_else(PoisonError::into_inner),
            PATIENCE,
            is_short,
        );
        let (mut queue, _) = queue.unwrap_or_else(PoisonError::into_inner);
        let (mut items, mut spans, mut bytes) = (Vec::new(), Vec::new(), 0);
        while items.len() < most_items
            && bytes < MOST_CHUNK_BYTES
            && let Some(mut item) = queue.items.pop_front()
        {
            if let Ok(item) = &mut item {
                queue.bytes -= item.size;
                item.size = self.pipeline.add_spans(item, &mut spans);
                bytes += item.size;
            }
            items.push(item);
        }
        self.changed.notify_all();
        (items, spans)
    }

    fn make(&self, items: Vec<Result<Item>>, spans: &mut [Span]) -> Vec<Made> {
        let mut refused = Vec::new();
        let ask = |chunk: &mut Chunk| {
            refused = self.keep.as_ref().map_or(Vec::new(), |keep| chunk.refused_by(keep))
        };
        let is_wanted = || !self.stop.is_raised();
        let samples =
            self.pipeline.run(items.iter().flatten(), (spans, &mut Duration::default()), &is_wanted, ask);
        // A failure of the flow can only be its last item.
        let failure = items.last().and_then(|last| last.as_ref().err()).cloned();
        let made = items
            .into_iter()
            .flatten()
            .zip(samples)
            .enumerate()
            .filter(|(at, _)| refused.get(*at) != Some(&true));
        // A shuffle buffer goes by the size, so the guess that cut the chunk must not stay.
        let emptied = |item, size| Item { body: Body::At(0), pieces: Vec::new(), size, ..item };
        let made = made.map(|(_, (item, (sample, size)))| Ok((emptied(item, size), sample)));
        made.chain(failure.map(Err)).collect()
    }
}
