//! The thread that fetches exactly the bytes that come next, and then passes tasks to the workers.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::{Receiver, TryRecvError};

use super::ExecutorConfig;
use super::backpressure::Backpressure;
use super::batch_channel::BatchSender;
use super::job::Task;
use super::planner::plan_tasks;
use crate::dataset::Workers;
use crate::order::Step;
use crate::sampler::BatchSampler;
use tarfeed_shards::io::{self, Mapping, Request, Ring};
use tarfeed_shards::shard::{FileKind, LocalRead, ShardBytes};

/// The largest range that is copied and not mapped. A read of cached pages ends within its system call, while
/// populating them takes two trips through the kernel's own threads. Up to this size the copy costs less.
const MAX_COPIED_BYTES: u64 = 32 << 10;

/// The shards' mappings, by the address of their list and their number in it. `None` is for one that is not to be
/// mapped.
type Mappings = HashMap<usize, HashMap<usize, Option<Arc<Mapping>>>>;

/// A task's number, and which of its local reads.
pub(super) type Tag = (u64, usize);

/// The state of the thread that plans steps and fetches their bytes.
pub(super) struct Prefetcher {
    config: Arc<ExecutorConfig>,
    batch_sampler: Box<dyn BatchSampler>,
    ring: Option<Ring<Tag>>,
    workers: Workers,
    backpressure: Backpressure,
    mappings: Mappings,
    /// Tasks whose bytes are on their way, each with how many of its local reads are still to come.
    waiting: HashMap<u64, (Task, usize)>,
    unasked: VecDeque<Tag>,
    tasks_made: u64,
}

impl Prefetcher {
    pub(super) fn new(
        config: Arc<ExecutorConfig>,
        batch_sampler: Box<dyn BatchSampler>,
        ring: Option<Ring<Tag>>,
        workers: Workers,
    ) -> Self {
        config.clocks.uses_io_uring.store(ring.is_some(), Relaxed);
        let (mappings, waiting, unasked) = Default::default();
        let backpressure = Backpressure::new(config.prefetch_bytes);
        Self { batch_sampler, config, ring, workers, backpressure, mappings, waiting, unasked, tasks_made: 0 }
    }

    /// Serves steps until the loader has hung up.
    pub(super) fn run(mut self, steps: &Receiver<(Step, BatchSender)>) {
        loop {
            let request = if let Some(batch) = self.backpressure.blocker() {
                if self.waiting.is_empty() {
                    self.config.clocks.fetching.set_running(false);
                    batch.wait_for_end();
                }
                Err(TryRecvError::Empty)
            } else if self.waiting.is_empty() {
                steps.try_recv().or_else(|_| {
                    self.config.clocks.fetching.set_running(false);
                    steps.recv().map_err(|_| TryRecvError::Disconnected)
                })
            } else {
                steps.try_recv()
            };
            // The loader cancels later steps first, so this count is whole if the step then proves to be wanted.
            let steps_behind = self.backpressure.under_way() as u64;
            match request {
                Ok((step, sender)) if sender.is_wanted() => {
                    self.config.clocks.fetching.set_running(true);
                    self.begin(step, steps_behind, sender);
                }
                Ok(_) | Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return,
            }
            self.ask();
            self.collect();
        }
    }

    fn begin(&mut self, step: Step, steps_behind: u64, sender: BatchSender) {
        if self.ring.is_some() {
            io::arm_sigbus_guard();
        }
        let interest = sender.interest();
        let (tasks, bytes) =
            plan_tasks(&self.config, || self.batch_sampler.next_batch(step, steps_behind), sender);
        self.backpressure.add(interest, bytes);
        for task in tasks {
            if self.ring.is_none() || task.reads.is_empty() {
                Self::advise(&task);
                self.hand_on(task);
                continue;
            }
            let (number, reads) = (self.tasks_made, task.reads.len());
            self.tasks_made += 1;
            self.unasked.extend((0..reads).map(|at| (number, at)));
            self.waiting.insert(number, (task, reads));
        }
    }

    fn hand_on(&self, task: Task) {
        let config = self.config.clone();
        self.workers.submit(move || super::worker::run(&config, task));
    }

    /// Tells the kernel of a task's ranges. Without io_uring the workers read, and this gives it a head start.
    fn advise(task: &Task) {
        for local_read in task.reads.iter().filter(|local_read| !local_read.shards.overflows()) {
            if let Ok(file) = local_read.file() {
                io::will_need(&file, local_read.range.clone());
            }
        }
    }

    /// Fills the ring with requests.
    fn ask(&mut self) {
        while self.ring.as_ref().is_none_or(Ring::has_room)
            && let Some(tag) = self.unasked.pop_front()
        {
            let (task, _) = &self.waiting[&tag.0];
            let is_wanted = task.claim.shared().sender.is_wanted();
            let request = is_wanted.then(|| request(&mut self.mappings, &task.reads[tag.1])).flatten();
            match (request, &mut self.ring) {
                (Some(Request::Populate(mapping, range)), _) if mapping.is_cached(&range) => {
                    self.arrived(tag, Some(io::Storage::Mapped(mapping)));
                }
                (request, ring) => {
                    if request
                        .zip(ring.as_mut())
                        .is_none_or(|(request, ring)| ring.start(tag, request).is_err())
                    {
                        self.arrived(tag, None);
                    }
                }
            }
        }
    }

    /// Waits for some requests to end.
    fn collect(&mut self) {
        let Some(mut ring) = self.ring.take_if(|ring| !ring.is_idle()) else { return };
        match ring.wait(|tag, storage| self.arrived(tag, storage)) {
            Ok(()) => self.ring = Some(ring),
            Err(error) => {
                tracing::warn!("io_uring has stopped working ({error}); going on with plain reads");
                self.config.clocks.uses_io_uring.store(false, Relaxed);
                ring.abandon().into_iter().for_each(|tag| self.arrived(tag, None));
            }
        }
    }

    fn arrived(&mut self, (number, at): Tag, storage: Option<io::Storage>) {
        let Some((task, left)) = self.waiting.get_mut(&number) else { return };
        let local_read = &mut task.reads[at];
        local_read.fetched = storage.map(|storage| ShardBytes::new(storage, &local_read.range));
        *left -= 1;
        if *left == 0
            && let Some((task, _)) = self.waiting.remove(&number)
        {
            self.hand_on(task);
        }
    }
}

/// Returns the ring's request for a local read, or `None` if the shard cannot be opened, which the worker will find
/// out and report.
fn request(mappings: &mut Mappings, local_read: &LocalRead) -> Option<Request> {
    let list = Arc::as_ptr(&local_read.shards) as usize;
    // Opening a shard may mean unpacking it again, which must not hold up the others.
    if local_read.shards.overflows() {
        // A mapping would keep a copy on the disk after the cache has deleted it.
        mappings.remove(&list);
        return None;
    }
    let is_copied = local_read.kind != FileKind::Shard
        || local_read.range.end - local_read.range.start <= MAX_COPIED_BYTES && local_read.is_kept_open();
    let map = || Mapping::new(&*local_read.file().ok()?, local_read.shard()?.index.data_size()).map(Arc::new);
    match (!is_copied).then(|| mappings.entry(list).or_default().entry(local_read.shard).or_insert_with(map))
    {
        Some(Some(mapping)) if local_read.range.end <= mapping.guarded_len() as u64 => {
            Some(Request::Populate(mapping.clone(), local_read.range.clone()))
        }
        _ => Some(Request::Read(local_read.file().ok()?, local_read.range.clone())),
    }
}
