//! Pinned memory for records, which workers take side by side from large chunks.
//!
//! Invariant: each byte of a chunk is in at most one [`Piece`], and a chunk is reused only once no piece of it is left.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use tarfeed::Result;
use tarfeed::internal::Unpoisoned;

use crate::context::Outcome;
use crate::driver::{Driver, Handle};
use crate::heap::{Heap, Mirror};

/// The bytes of a chunk, and so of the largest record. It holds about 130 photos.
pub(super) const CHUNK_BYTES: usize = 8 << 20;

pub(super) struct Arena {
    heap: Arc<Heap>,
    chunks: Mutex<Chunks>,
}

#[derive(Default)]
struct Chunks {
    /// All of them, with the one that is being filled last.
    all: Vec<Arc<Mirror>>,
    /// The bytes that have been taken of that one.
    used: usize,
}

/// Some written bytes of a chunk. They stay as they are for as long as it or a clone lasts.
#[derive(Clone)]
pub(super) struct Piece {
    chunk: Arc<Mirror>,
    range: Range<usize>,
}

impl Arena {
    pub(super) fn new(heap: Arc<Heap>) -> Self {
        Self { heap, chunks: Mutex::default() }
    }

    /// Takes up to [`CHUNK_BYTES`], and has `write` fill them.
    pub(super) fn write(&self, len: usize, write: impl FnOnce(&mut [u8])) -> Result<Piece> {
        let piece = self.take(len)?;
        // SAFETY: no other piece has these bytes, and whoever queues a copy of a piece keeps it until that has run.
        write(unsafe { &mut *piece.chunk.part(piece.range.clone()) });
        Ok(piece)
    }

    fn take(&self, len: usize) -> Result<Piece> {
        let mut chunks = self.chunks.lock().unpoisoned();
        let Chunks { all, used } = &mut *chunks;
        if all.is_empty() || *used + len > CHUNK_BYTES {
            let free =
                all.iter_mut().position(|chunk| Arc::get_mut(chunk).is_some()).map(|at| all.remove(at));
            all.push(free.map_or_else(|| self.heap.mirror(CHUNK_BYTES).map(Arc::new), Ok)?);
            *used = 0;
        }
        *used += len;
        Ok(Piece { chunk: all[all.len() - 1].clone(), range: *used - len..*used })
    }
}

impl Piece {
    /// Returns where its copy will be on the device.
    pub(super) fn address(&self) -> u64 {
        self.chunk.address + self.range.start as u64
    }

    /// Joins the pieces that touch, so that a batch takes few copies.
    pub(super) fn joined<'a>(pieces: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut pieces: Vec<_> = pieces.collect();
        pieces.sort_unstable_by_key(|piece| piece.address());
        let touch = |one: &&Self, next: &&Self| {
            Arc::ptr_eq(&one.chunk, &next.chunk) && one.range.end == next.range.start
        };
        let join = |run: &[&Self]| Self {
            range: run[0].range.start..run[run.len() - 1].range.end,
            ..run[0].clone()
        };
        pieces.chunk_by(touch).map(join).collect()
    }

    /// Queues its copy to the device.
    ///
    /// # Safety
    /// The stream must be live and its context current, and the piece must be kept until the copy has run.
    pub(super) unsafe fn upload(&self, driver: &Driver, stream: Handle) -> Outcome {
        // SAFETY: the bytes are not written while the piece lasts.
        unsafe { self.chunk.upload(driver, self.range.clone(), stream) }
    }
}
