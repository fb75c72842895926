//! Lets many threads write rows of one batch at once, with no lock, and hands the batch to the last.
//!
//! Invariant: the claims on a batch cover disjoint rows, since the only way to get one is to split
//! another. The batch's contents move out only when no claim is left.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::output::memory::Buffer;

/// The buffers that all claims on a batch share.
struct SharedBatch<T> {
    buffers: Vec<Box<dyn Buffer>>,
    /// The start of each buffer, and the bytes in one of its rows.
    layout: Vec<(NonNull<u8>, usize)>,
    shared: T,
}

// SAFETY: the pointers lead into `buffers`, which are `Send`, and each row is reached by one claim only.
unsafe impl<T: Send> Send for SharedBatch<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for SharedBatch<T> {}

/// The sole right to write some rows of a batch, and shared access to a `T`.
pub(super) struct Claim<T> {
    slot: Arc<SharedBatch<T>>,
    rows: Range<usize>,
}

impl<T> Claim<T> {
    /// Returns a claim on all `rows` of the buffers, each of which comes with its bytes in a row.
    pub(super) fn new(buffers: Vec<(Box<dyn Buffer>, usize)>, rows: usize, shared: T) -> Self {
        let (mut buffers, row_bytes): (Vec<_>, Vec<_>) = buffers.into_iter().unzip();
        let start = |(buffer, row_bytes): (&mut Box<dyn Buffer>, usize)| {
            (NonNull::from(&mut buffer.bytes_mut()[..rows * row_bytes]).cast(), row_bytes)
        };
        let layout = buffers.iter_mut().zip(row_bytes).map(start).collect();
        Self { slot: Arc::new(SharedBatch { buffers, layout, shared }), rows: 0..rows }
    }

    pub(super) fn shared(&self) -> &T {
        &self.slot.shared
    }

    pub(super) fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// Gives the first `count` rows to a new claim.
    pub(super) fn split_front(&mut self, count: usize) -> Self {
        assert!(count <= self.rows.len());
        let front = self.rows.start..self.rows.start + count;
        self.rows.start = front.end;
        Self { slot: self.slot.clone(), rows: front }
    }

    pub(super) fn row(&mut self, buffer: usize, row: usize) -> &mut [u8] {
        assert!(self.rows.contains(&row));
        let (start, row_bytes) = self.slot.layout[buffer];
        // SAFETY: `new` checked that the row is within the buffer, no other claim covers it, and
        // `&mut self` keeps this one from lending it twice.
        unsafe { std::slice::from_raw_parts_mut(start.as_ptr().add(row * row_bytes), row_bytes) }
    }

    /// Gives up the claim. Exactly one of a batch's claims gets the contents, and sees all that the others wrote.
    pub(super) fn release(self) -> Option<(Vec<Box<dyn Buffer>>, T)> {
        Arc::into_inner(self.slot).map(|slot| (slot.buffers, slot.shared))
    }
}
