//! Makes the samples of an item iterator on the reader's workers, and gives them back in order.
//!
//! One thread reads the iterator into a short queue. One worker at a time cuts a chunk from its front, so a slow pipe
//! holds back no sample, and a fast source costs one wake-up for many. No chunk is cut while too many wait to be
//! taken.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::{Dataset, EpochContext, ItemIter, Workers};
use crate::dataset::stages::{Body, Chunk, Item, Pipeline, Predicate, Projection, ReadAhead};
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::{Error, Result, guarded};
use tarfeed_base::sync::Unpoisoned;
use tarfeed_base::threads;
use tarfeed_base::value::Sample;
use tarfeed_shards::shard::LocalRead;

const MAX_CHUNK_ITEMS: usize = 128;
const MAX_CHUNK_BYTES: u64 = 256 << 10;
/// The time that a chunk should take. Chunks shrink until they take no longer, so that slow functions spread over
/// the threads.
const MAX_CHUNK_TIME: Duration = Duration::from_millis(20);
/// How long a worker waits for a chunk to fill.
const PATIENCE: Duration = Duration::from_millis(1);
const QUEUED_CHUNKS: usize = 4;
/// The limit on the bytes of chunks that have not been taken. At it, no more than two chunks are made.
const MAX_BYTES_UNDER_WAY: u64 = 256 << 20;

/// An item and its sample. The outer error ends the pass, and the inner one is of that sample.
pub(crate) type Mapped = Result<(Item, Result<Sample>)>;

#[derive(Default)]
struct Queue {
    items: VecDeque<Result<Item>>,
    bytes: u64,
    is_closed: bool,
    /// Where chunks go to be made, and then in order to the consumer. It is dropped after the last one.
    outlet: Option<(Workers, Sender<Receiver<Vec<Mapped>>>)>,
    /// Whether a worker has been asked to cut the next chunk.
    has_cutter: bool,
    /// The sizes of the chunks that have been cut and not taken, oldest first.
    under_way: VecDeque<u64>,
    chunk_items: usize,
}

impl Queue {
    fn holds(&self, chunks: usize) -> bool {
        self.items.len() >= chunks * MAX_CHUNK_ITEMS || self.bytes >= chunks as u64 * MAX_CHUNK_BYTES
    }
}

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    pipeline: Arc<Pipeline>,
    keep: Option<Arc<Predicate>>,
    stop: CancellationToken,
}

/// The finished samples of a pass, in order. Dropping it stops the work.
pub(crate) struct OrderedParallelMap {
    shared: Arc<Shared>,
    chunks: Receiver<Receiver<Vec<Mapped>>>,
    awaited: Option<Receiver<Vec<Mapped>>>,
    ready: std::vec::IntoIter<Mapped>,
    has_ended: bool,
}

impl OrderedParallelMap {
    pub(crate) fn start(
        data: &Dataset,
        pass: &EpochContext,
        projection: &Projection,
        keep: Option<Arc<Predicate>>,
    ) -> Result<Self> {
        let pass = EpochContext { stop: pass.stop.child(), ..pass.clone() };
        let (order, chunks) = crossbeam_channel::unbounded();
        let queue = Queue { outlet: Some((pass.workers.clone(), order)), chunk_items: 1, ..Queue::default() };
        let shared = Arc::new(Shared {
            queue: queue.into(),
            changed: Condvar::new(),
            pipeline: data.pipeline(projection, false, pass.turn.clone()),
            keep,
            stop: pass.stop.clone(),
        });
        let parallel_map = Self {
            shared: shared.clone(),
            chunks,
            awaited: None,
            ready: Vec::new().into_iter(),
            has_ended: false,
        };
        let data = data.clone();
        threads::spawn("tarfeed-read", move || {
            let _watch = shared.stop.enter();
            let item_iter = Box::new(std::iter::once_with(move || data.item_iter(&pass)).flatten());
            shared.feed(ReadAhead::over(&shared.pipeline, item_iter, 0))
        })?;
        Ok(parallel_map)
    }

    /// Waits at most `timeout`, and says whether `next` would then return at once.
    pub(crate) fn wait(&mut self, timeout: Duration) -> bool {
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
                    Ok(made) => {
                        (self.ready, self.awaited) = (made.into_iter(), None);
                        let mut queue = self.shared.queue();
                        queue.under_way.pop_front();
                        self.shared.schedule(&mut queue);
                    }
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

impl Iterator for OrderedParallelMap {
    type Item = Mapped;

    fn next(&mut self) -> Option<Mapped> {
        while !self.wait(Duration::from_secs(3600)) {}
        self.ready.next()
    }
}

impl Drop for OrderedParallelMap {
    fn drop(&mut self) {
        self.shared.stop.cancel();
        self.shared.queue().outlet = None;
        self.shared.close();
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unpoisoned()
    }

    fn close(self: &Arc<Self>) {
        let mut queue = self.queue();
        queue.is_closed = true;
        self.schedule(&mut queue);
        self.changed.notify_all();
    }

    fn feed(self: &Arc<Self>, mut item_iter: ItemIter) {
        while let Some(item) = guarded(|| item_iter.next().transpose()).transpose() {
            let (mut queue, has_failed) = (self.queue(), item.is_err());
            let was_short = !queue.holds(1);
            queue.bytes += item.as_ref().map_or(0, |item| item.size);
            queue.items.push_back(item);
            self.schedule(&mut queue);
            if queue.items.len() == queue.chunk_items || was_short && queue.holds(1) {
                self.changed.notify_all();
            }
            let queue =
                self.changed.wait_while(queue, |queue| queue.holds(QUEUED_CHUNKS) && !queue.is_closed);
            if has_failed || queue.unpoisoned().is_closed {
                break;
            }
        }
        self.close();
    }

    /// Asks a worker to cut the next chunk, if there are items and there is room for it.
    fn schedule(self: &Arc<Self>, queue: &mut Queue) {
        if queue.items.is_empty() {
            queue.outlet.take_if(|_| queue.is_closed);
        } else if let Some((workers, _)) = queue.outlet.as_ref().filter(|_| !queue.has_cutter)
            && queue.under_way.len() < 2 * workers.threads
            && (queue.under_way.len() < 2 || queue.under_way.iter().sum::<u64>() < MAX_BYTES_UNDER_WAY)
        {
            let shared = self.clone();
            workers.submit(move || shared.work());
            queue.has_cutter = true;
        }
    }

    /// Cuts a chunk and makes its samples, and returns the time that it spent in plain reads.
    fn work(self: &Arc<Self>) -> Duration {
        let (_watch, mut reading) = (self.stop.enter(), Duration::ZERO);
        let is_short =
            |queue: &mut Queue| queue.items.len() < queue.chunk_items && !queue.holds(1) && !queue.is_closed;
        let waited = self.changed.wait_timeout_while(self.queue(), PATIENCE, is_short);
        let (mut queue, _) = waited.unpoisoned();
        // The chunk takes its place in the order first, so that a panic from here on reaches the consumer.
        let (result, receiver) = crossbeam_channel::bounded(1);
        if queue.outlet.as_ref().is_none_or(|(_, order)| order.send(receiver).is_err()) {
            return reading;
        }
        let ((items, mut reads), chunk_items) = (self.cut_chunk(&mut queue), queue.chunk_items);
        queue.has_cutter = false;
        self.schedule(&mut queue);
        drop(queue);
        self.changed.notify_all();

        let started = Instant::now();
        let made = self.make(items, &mut reads, &mut reading);
        let next_items = if started.elapsed() < MAX_CHUNK_TIME { chunk_items * 2 } else { chunk_items / 2 };
        self.queue().chunk_items = next_items.clamp(1, MAX_CHUNK_ITEMS);
        _ = result.send(made);
        reading
    }

    fn cut_chunk(&self, queue: &mut Queue) -> (Vec<Result<Item>>, Vec<LocalRead>) {
        let (mut items, mut reads, mut bytes) = (Vec::new(), Vec::new(), 0);
        while items.len() < queue.chunk_items
            && bytes < MAX_CHUNK_BYTES
            && let Some(mut item) = queue.items.pop_front()
        {
            if let Ok(item) = &mut item {
                queue.bytes -= item.size;
                item.size = self.pipeline.add_reads(item, &mut reads);
                bytes += item.size;
            }
            items.push(item);
        }
        queue.under_way.push_back(bytes);
        (items, reads)
    }

    fn make(&self, items: Vec<Result<Item>>, reads: &mut [LocalRead], reading: &mut Duration) -> Vec<Mapped> {
        let mut refused = Vec::new();
        let ask = |chunk: &mut Chunk| {
            refused = self.keep.as_ref().map_or(Vec::new(), |keep| chunk.refused_by(keep))
        };
        let is_wanted = || !self.stop.is_cancelled();
        let samples = self.pipeline.run(items.iter().flatten(), (reads, reading), &is_wanted, ask);
        // A failure of the item iterator can only be its last item.
        let failure = items.last().and_then(|last| last.as_ref().err()).cloned();
        let made = items
            .into_iter()
            .flatten()
            .zip(samples)
            .enumerate()
            .filter(|(at, _)| refused.get(*at) != Some(&true));
        // A shuffle buffer goes by the size, so the guess that cut the chunk must not stay.
        let emptied = |item, size| Item { body: Body::At(0), requests: Vec::new(), size, ..item };
        let made = made.map(|(_, (item, (sample, size)))| Ok((emptied(item, size), sample)));
        made.chain(failure.map(Err)).collect()
    }
}
