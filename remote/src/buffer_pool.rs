//! Buffers that have held one range and wait for the next.
//!
//! Ranges are asked for in rounds and let go one by one, so the allocator returns their pages to the kernel
//! in between. Faulting them in again costs more than filling them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use tarfeed_base::sync::Unpoisoned;

/// The size of the smallest buffer that is pooled. The allocator keeps smaller ones itself.
const SMALLEST: usize = 16 << 10;
const MAX_BYTES: usize = 64 << 20;

/// Empty buffers, by capacity.
#[derive(Default)]
pub(crate) struct BufferPool(Mutex<BTreeMap<usize, Vec<Vec<u8>>>>);

/// Returns the capacity of a pooled buffer for `len` bytes, if that size is pooled. There are four capacities to each
/// doubling, so that a buffer fits many ranges and wastes little.
fn capacity_for(len: usize) -> Option<usize> {
    (SMALLEST..=MAX_BYTES).contains(&len).then(|| len.next_multiple_of(len.next_power_of_two() / 8))
}

impl BufferPool {
    /// Returns an empty buffer, which may still have to grow to `len`.
    pub(crate) fn take(&self, len: usize) -> Vec<u8> {
        let Some(capacity) = capacity_for(len) else { return Vec::new() };
        let spare = self.0.lock().unpoisoned().get_mut(&capacity).and_then(Vec::pop);
        let mut buffer = spare.unwrap_or_default();
        // Whoever fills it reports a lack of memory.
        _ = buffer.try_reserve_exact(capacity);
        buffer
    }

    pub(crate) fn give_back(&self, mut buffer: Vec<u8>) {
        let Some(capacity) = capacity_for(buffer.capacity()) else { return };
        buffer.clear();
        let mut buffers = self.0.lock().unpoisoned();
        buffers.entry(capacity).or_default().push(buffer);
        while buffers.iter().map(|(capacity, buffers)| capacity * buffers.len()).sum::<usize>() > MAX_BYTES {
            let fullest = buffers.iter_mut().max_by_key(|(capacity, buffers)| *capacity * buffers.len());
            fullest.and_then(|(_, buffers)| buffers.pop());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_empty_for_a_range_of_about_its_size() {
        let buffers = BufferPool::default();
        let mut buffer = buffers.take(100_000);
        buffer.resize(100_000, 1);
        let address = buffer.as_ptr();
        buffers.give_back(buffer);
        assert!(buffers.take(50_000).capacity() < 100_000);
        let again = buffers.take(110_000);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
        assert!((110_000..125_000).contains(&again.capacity()));
    }

    #[test]
    fn a_size_that_is_no_longer_asked_for_makes_room() {
        let buffers = BufferPool::default();
        for len in [1 << 20, 2 << 20] {
            let taken: Vec<_> = (0..100).map(|_| buffers.take(len)).collect();
            taken.into_iter().for_each(|buffer| buffers.give_back(buffer));
        }
        let counts: Vec<_> = buffers.0.lock().unwrap().values().map(Vec::len).collect();
        assert_eq!(counts, [32, 16]);
    }
}
