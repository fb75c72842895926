//! Large allocations that give an error under a memory cap, where the standard library would end the process.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result};

/// The smallest allocation that is checked. Less is not worth two system calls, and a process that lacks so little is
/// lost in any case.
const MIN_CHECKED: usize = 1 << 20;

/// What all threads are about to allocate, so that they do not each count on the same memory.
static PROMISED: AtomicUsize = AtomicUsize::new(0);

/// Memory that was there a moment ago, for code whose allocations cannot fail. Hold it until they are made.
#[must_use]
pub struct Room(usize);

impl Room {
    /// Checks for room for allocations in Rust, whose allocator may also have kept some memory.
    pub fn for_bytes(bytes: usize) -> Result<Self> {
        Self::new(bytes, |total| system_has(total) || with_capacity::<u8>(total).is_ok())
    }

    /// Checks for room for allocations by another allocator, such as Python's.
    pub fn from_system(bytes: usize) -> Result<Self> {
        Self::new(bytes, system_has)
    }

    fn new(bytes: usize, is_there: impl Fn(usize) -> bool) -> Result<Self> {
        if bytes < MIN_CHECKED {
            return Ok(Self(0));
        }
        // No machine has more, and the sum cannot overflow then.
        let room = Self(bytes.min(1 << 46));
        let total = PROMISED.fetch_add(room.0, Relaxed) + room.0;
        if is_there(total) { Ok(room) } else { Err(Error::out_of_memory(bytes)) }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.0 > 0 {
            PROMISED.fetch_sub(self.0, Relaxed);
        }
    }
}

fn system_has(bytes: usize) -> bool {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: makes a new mapping that nothing else knows of, and removes it untouched.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        start != libc::MAP_FAILED && libc::munmap(start, bytes) == 0
    }
}

/// Does what `Vec::with_capacity` does, or fails.
pub fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len.saturating_mul(size_of::<T>())))?;
    Ok(items)
}

/// Collects `items`, which are no more than `len`, or fails for want of memory.
pub fn collected<T>(len: usize, items: impl Iterator<Item = T>) -> Result<Vec<T>> {
    let mut all = with_capacity(len)?;
    all.extend(items);
    Ok(all)
}

/// Does what `to_vec` does, or fails.
pub fn copy_of(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = with_capacity(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// Does what `Vec::push` does, or fails.
pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    items.try_reserve(1).map_err(|_| Error::out_of_memory(2 * size_of_val(&items[..])))?;
    items.push(item);
    Ok(())
}
