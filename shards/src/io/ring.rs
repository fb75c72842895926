//! Fetches byte ranges through io_uring, many at a time.
//!
//! Invariant: whatever the kernel may still touch is owned by `in_flight`, and leaves it only with
//! its completion. A failure here is never reported: a plain read of the range finds the cause.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use io_uring::{IoUring, opcode, squeue, types};

use super::files::reserve;
use super::{Mapping, Storage, pieces};
use rustix::param::page_size;

const MAX_DEPTH: usize = 128;

/// What the ring can be asked to do.
pub enum Request {
    /// Bring these pages of a mapping into memory.
    Populate(Arc<Mapping>, Range<u64>),
    /// Read this range into a new buffer.
    Read(Arc<File>, Range<u64>),
}

enum Operation {
    /// Advice that brings pages into memory. Populating alone would also read the pages around the range, so they are
    /// asked for first.
    Advise {
        mapping: Arc<Mapping>,
        range: Range<u64>,
        left: VecDeque<(Range<u64>, i32)>,
    },
    Read {
        file: Arc<File>,
        range: Range<u64>,
        buffer: Vec<u8>,
    },
}

/// An io_uring and its requests in flight. Each request comes back with its tag `T`, and with its bytes unless it
/// failed.
pub struct Ring<T> {
    ring: IoUring,
    in_flight: Vec<Option<(T, Operation)>>,
    free: Vec<usize>,
    reads: usize,
    max_reads: usize,
}

impl<T> Ring<T> {
    /// Makes a ring, or fails where io_uring is refused. Some sandboxes allow a ring but no work on it, so this tries
    /// a read.
    pub fn new() -> io::Result<Self> {
        let mut ring = IoUring::new(MAX_DEPTH as u32)?;
        let zeros = File::open("/dev/zero")?;
        let byte: &'static mut u8 = Box::leak(Box::new(1));
        let read = opcode::Read::new(types::Fd(zeros.as_raw_fd()), byte, 1).build();
        // SAFETY: the buffer is freed only below, once the read has completed.
        unsafe { ring.submission().push(&read) }.map_err(io::Error::other)?;
        submit(&ring, 1)?;
        let result = ring.completion().next().ok_or(io::ErrorKind::Unsupported)?.result();
        // SAFETY: it came from a box, and the kernel has finished with it.
        drop(unsafe { Box::from_raw(byte) });
        if result < 0 {
            return Err(io::Error::from_raw_os_error(-result));
        }
        let in_flight = (0..MAX_DEPTH).map(|_| None).collect();
        // Each read keeps its file open.
        let max_reads = (tarfeed_base::budget::open_file_limit() / 16).clamp(4, 4096) as usize;
        Ok(Self { ring, in_flight, free: (0..MAX_DEPTH).collect(), reads: 0, max_reads })
    }

    /// Returns whether another request can be started.
    pub fn has_room(&self) -> bool {
        !self.free.is_empty() && self.reads < self.max_reads
    }

    /// Returns whether no request is under way.
    pub fn is_idle(&self) -> bool {
        self.free.len() == MAX_DEPTH
    }

    /// Queues a request, or gives the tag back if there is no room or no memory for it.
    pub fn start(&mut self, tag: T, request: Request) -> Result<(), T> {
        let step = match request {
            Request::Populate(mapping, range) => {
                let pages = range.start - range.start % page_size() as u64..range.end;
                let advice = pieces(pages.clone()).map(|piece| (piece, libc::MADV_WILLNEED));
                let left =
                    advice.chain(pieces(pages).map(|piece| (piece, libc::MADV_POPULATE_READ))).collect();
                Operation::Advise { mapping, range, left }
            }
            Request::Read(file, range) => match reserve((range.end - range.start) as usize) {
                Ok(buffer) => Operation::Read { file, range, buffer },
                Err(_) => return Err(tag),
            },
        };
        let Some(slot) = self.free.pop() else { return Err(tag) };
        self.reads += usize::from(matches!(step, Operation::Read { .. }));
        self.push(slot, tag, step);
        Ok(())
    }

    fn push(&mut self, slot: usize, tag: T, mut step: Operation) {
        let entry: squeue::Entry = match &mut step {
            Operation::Advise { mapping, range, left } => {
                let (piece, advice) =
                    left.pop_front().unwrap_or((range.start..range.start, libc::MADV_NORMAL));
                let pages = &mapping.bytes()[piece.start as usize..piece.end as usize];
                opcode::Madvise::new(pages.as_ptr().cast(), pages.len() as _, advice).build()
            }
            Operation::Read { file, range, buffer } => {
                let offset = range.start + buffer.len() as u64;
                let len = (range.end - offset).min(1 << 30) as u32;
                let spare = buffer.spare_capacity_mut().as_mut_ptr();
                opcode::Read::new(types::Fd(file.as_raw_fd()), spare.cast(), len).offset(offset).build()
            }
        };
        self.in_flight[slot] = Some((tag, step));
        // SAFETY: the mapping, or the file and the buffer, stay in `in_flight` until the completion.
        let pushed = unsafe { self.ring.submission().push(&entry.user_data(slot as u64)) };
        pushed.expect("the queue has an entry for every slot");
    }

    /// Submits what is queued, waits for some of it, and reports each request that has ended.
    pub fn wait(&mut self, mut ended: impl FnMut(T, Option<Storage>)) -> io::Result<()> {
        submit(&self.ring, 1)?;
        loop {
            let Some(completion) = self.ring.completion().next() else { return Ok(()) };
            let (slot, result) = (completion.user_data() as usize, completion.result());
            let Some((tag, mut step)) = self.in_flight[slot].take() else { continue };
            let (failed, finished) = match &mut step {
                // Kernels before 5.14 cannot populate, and leave it to the reader's faults.
                Operation::Advise { left, .. } => (result < 0 && result != -libc::EINVAL, left.is_empty()),
                Operation::Read { range, buffer, .. } => {
                    // SAFETY: the kernel wrote that many bytes into the spare capacity.
                    unsafe { buffer.set_len(buffer.len() + result.max(0) as usize) };
                    (result <= 0, buffer.len() as u64 == range.end - range.start)
                }
            };
            if !failed && !finished {
                self.push(slot, tag, step);
                continue;
            }
            self.free.push(slot);
            let storage = match step {
                Operation::Advise { mapping, .. } => Storage::Mapped(mapping),
                Operation::Read { buffer, .. } => {
                    self.reads -= 1;
                    buffer.into()
                }
            };
            ended(tag, (!failed).then_some(storage));
        }
    }

    /// Gives up on a ring that no longer works, and returns the tags of what was in flight.
    pub fn abandon(mut self) -> Vec<T> {
        // The kernel may yet write to the buffers, so they are never freed.
        let leak = |(tag, step)| {
            std::mem::forget::<Operation>(step);
            tag
        };
        self.free = (0..MAX_DEPTH).collect();
        self.in_flight.drain(..).flatten().map(leak).collect()
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        while !self.is_idle() {
            if self.wait(|_, _| {}).is_err() {
                return std::mem::forget(std::mem::take(&mut self.in_flight));
            }
        }
    }
}

fn submit(ring: &IoUring, wanted: usize) -> io::Result<()> {
    loop {
        match ring.submit_and_wait(wanted) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}
