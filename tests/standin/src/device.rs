//! One device: its memory, and the work that is queued on its streams.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use crate::Fault;
use crate::controls::{IDLE_AFTER, INSTRUCTIONS, LAUNCHES, SKIP_CALLER, SKIP_COPY};
use crate::memory::Memory;
use crate::ptx::{self, Kernel, Launch};
use crate::races::Clock;

/// The name of a stream, an event, a module or a kernel. None is used twice, or on two devices.
pub(crate) type Handle = u64;
pub(crate) const DEFAULT_STREAM: Handle = 0;

/// A piece of work in a stream's queue.
pub(crate) enum Work {
    Wait(Mark),
    Upload { to: u64, from: u64, len: usize },
    Download { to: u64, from: u64, len: usize },
    Copy { to: u64, from: u64, len: usize },
    Launch(Launch),
}

/// A place in a stream, which is what an event records.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    stream: Handle,
    /// The pieces of work that come before it.
    count: usize,
}

#[derive(Default)]
struct Stream {
    queue: VecDeque<Work>,
    done: usize,
    is_destroyed: bool,
    copies_from_host: bool,
}

#[derive(Default)]
pub(crate) struct Device {
    pub(crate) is_retained: bool,
    /// Whether anything has been a fault.
    pub(crate) has_failed: bool,
    pub(crate) memory: Memory,
    /// Pinned memory, by its address on the host.
    pub(crate) pinned: BTreeMap<u64, Vec<u8>>,
    pub(crate) events: HashMap<Handle, Mark>,
    pub(crate) modules: HashMap<Handle, Vec<Arc<Kernel>>>,
    pub(crate) kernels: HashMap<Handle, Arc<Kernel>>,
    streams: HashMap<Handle, Stream>,
    last_handle: Handle,
    clock: Clock,
}

impl Device {
    pub(crate) fn new(ordinal: u64) -> Self {
        // No host address is this high, so the host cannot read a device's memory by mistake.
        let first = (ordinal + 1) << 56;
        let streams = [(DEFAULT_STREAM, Stream::default())].into();
        Self { memory: Memory::from(first), streams, last_handle: first, ..Self::default() }
    }

    pub(crate) fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        self.last_handle
    }

    pub(crate) fn create_stream(&mut self) -> Handle {
        let handle = self.new_handle();
        self.streams.insert(handle, Stream::default());
        handle
    }

    /// Destroys a stream, whose queued work still runs if an event leads to it.
    pub(crate) fn destroy_stream(&mut self, handle: Handle) -> Result<(), Fault> {
        self.stream(handle).map(|stream| stream.is_destroyed = true)
    }

    fn stream(&mut self, handle: Handle) -> Result<&mut Stream, Fault> {
        self.streams.get_mut(&handle).filter(|stream| !stream.is_destroyed).ok_or_else(|| not_live("stream"))
    }

    pub(crate) fn event(&mut self, handle: Handle) -> Result<&mut Mark, Fault> {
        self.events.get_mut(&handle).ok_or_else(|| not_live("event"))
    }

    pub(crate) fn end_of(&mut self, stream: Handle) -> Result<Mark, Fault> {
        self.stream(stream).map(|found| Mark { stream, count: found.done + found.queue.len() })
    }

    pub(crate) fn is_reached(&self, mark: Mark) -> bool {
        self.streams[&mark.stream].done >= mark.count
    }

    pub(crate) fn copies_from_host(&self, mark: Mark) -> bool {
        self.streams[&mark.stream].copies_from_host
    }

    pub(crate) fn enqueue(&mut self, stream: Handle, work: Work) -> Result<(), Fault> {
        let stream = self.stream(stream)?;
        stream.copies_from_host |= matches!(work, Work::Upload { .. });
        let skips_waits = if stream.copies_from_host { &SKIP_COPY } else { &SKIP_CALLER };
        if !(matches!(work, Work::Wait(_)) && skips_waits.is_on()) {
            stream.queue.push_back(work);
        }
        Ok(())
    }

    /// Runs the work before a mark, and what that waits for, and nothing else.
    pub(crate) fn run_until(&mut self, mark: Mark) -> Result<(), Fault> {
        while let Some(stream) = self.streams.get_mut(&mark.stream).filter(|stream| stream.done < mark.count)
            && let Some(work) = stream.queue.pop_front()
        {
            stream.done += 1;
            self.run(work)?;
        }
        Ok(())
    }

    fn run(&mut self, work: Work) -> Result<(), Fault> {
        match work {
            Work::Wait(mark) => self.run_until(mark),
            _ if LAUNCHES.get() > IDLE_AFTER.get() => Ok(()),
            Work::Upload { to, from, len } => self.memory.copy_in(to, pinned(&mut self.pinned, from, len)?),
            Work::Download { to, from, len } => {
                pinned(&mut self.pinned, to, len)?.copy_from_slice(self.memory.copy_out(from, len)?);
                Ok(())
            }
            Work::Copy { to, from, len } => {
                let bytes = self.memory.copy_out(from, len)?.to_vec();
                self.memory.copy_in(to, &bytes)
            }
            Work::Launch(launch) => ptx::run(&launch, &mut self.memory, &mut self.clock)
                .map(|executed| INSTRUCTIONS.add(executed)),
        }
    }
}

/// Returns pinned bytes. A driver takes other host memory too, but then makes the host wait for the copy.
fn pinned(all: &mut BTreeMap<u64, Vec<u8>>, address: u64, len: usize) -> Result<&mut [u8], Fault> {
    let found = all.range_mut(..=address).next_back();
    let bytes = found.and_then(|(start, bytes)| bytes.get_mut((address - start) as usize..)?.get_mut(..len));
    bytes.ok_or_else(|| format!("out of bounds: no pinned memory holds {len} bytes at {address:#x}"))
}

pub(crate) fn not_live(kind: &str) -> Fault {
    format!("the {kind} has been destroyed, or is another device's")
}
