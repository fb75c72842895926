//! Decides which indexes stay in memory, of shards that are opened as a run comes to them.
//!
//! The first ones stay for good, so a set of ordinary size is opened once. Later ones are evicted, oldest first.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tarfeed_base::fork::PerProcess;
use tarfeed_base::sync::Unpoisoned;

/// The number of evictable shards that a list keeps however large they are, since a shuffle reads several at once.
const MIN_EVICTABLE_SHARDS: usize = 64;

/// A budget for indexes, which lists of shards share.
pub(super) struct IndexBudget {
    max_pinned_bytes: u64,
    max_evictable_bytes: u64,
    pinned_bytes: AtomicU64,
    evictable_bytes: AtomicU64,
}

/// The budget of the whole process.
pub(super) static INDEX_BUDGET: IndexBudget = IndexBudget::new(256 << 20, 128 << 20);

impl IndexBudget {
    const fn new(max_pinned_bytes: u64, max_evictable_bytes: u64) -> Self {
        Self {
            max_pinned_bytes,
            max_evictable_bytes,
            pinned_bytes: AtomicU64::new(0),
            evictable_bytes: AtomicU64::new(0),
        }
    }
}

/// One list's part of a budget, which is given back when this is dropped.
pub(super) struct IndexAccount {
    budget: &'static IndexBudget,
    pinned_bytes: AtomicU64,
    /// The numbers of the evictable shards with the sizes of their indexes, oldest first.
    evictable: PerProcess<Mutex<VecDeque<(usize, u64)>>>,
}

impl IndexAccount {
    pub(super) fn new(budget: &'static IndexBudget) -> Self {
        Self { budget, pinned_bytes: 0.into(), evictable: PerProcess::new() }
    }

    /// Counts in a shard's index, and returns whether it will be evicted later. Older ones go to `evict` now.
    pub(super) fn admit(&self, shard: usize, bytes: u64, mut evict: impl FnMut(usize)) -> bool {
        let IndexBudget { max_pinned_bytes, max_evictable_bytes, pinned_bytes, evictable_bytes } =
            self.budget;
        let if_it_fits = |used: u64| Some(used + bytes).filter(|sum| sum <= max_pinned_bytes);
        if pinned_bytes.fetch_update(Relaxed, Relaxed, if_it_fits).is_ok() {
            self.pinned_bytes.fetch_add(bytes, Relaxed);
            return false;
        }
        let mut queue = self.evictable.get(Mutex::default).lock().unpoisoned();
        queue.push_back((shard, bytes));
        evictable_bytes.fetch_add(bytes, Relaxed);
        while queue.len() > MIN_EVICTABLE_SHARDS
            && evictable_bytes.load(Relaxed) > *max_evictable_bytes
            && let Some((oldest, bytes)) = queue.pop_front()
        {
            evictable_bytes.fetch_sub(bytes, Relaxed);
            evict(oldest);
        }
        true
    }
}

impl Drop for IndexAccount {
    fn drop(&mut self) {
        let queue = self.evictable.get(Mutex::default).lock().unpoisoned();
        self.budget.evictable_bytes.fetch_sub(queue.iter().map(|(_, bytes)| bytes).sum(), Relaxed);
        self.budget.pinned_bytes.fetch_sub(self.pinned_bytes.load(Relaxed), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_indexes_stay_and_later_ones_go_oldest_first() {
        static BUDGET: IndexBudget = IndexBudget::new(100, 1000);
        // The second list finds the budget as the first one did, since that has been dropped.
        for _ in 0..2 {
            let (account, mut evicted) = (IndexAccount::new(&BUDGET), Vec::new());
            let pinned: Vec<_> =
                (0..200).filter(|&shard| !account.admit(shard, 10, |old| evicted.push(old))).collect();
            assert_eq!(pinned, Vec::from_iter(0..10));
            assert_eq!(evicted, Vec::from_iter(10..100));
        }
    }

    #[test]
    fn a_few_indexes_stay_however_large_they_are() {
        static BUDGET: IndexBudget = IndexBudget::new(0, 0);
        let (account, mut evicted) = (IndexAccount::new(&BUDGET), 0);
        (0..100).for_each(|shard| _ = account.admit(shard, 1 << 30, |_| evicted += 1));
        assert_eq!(evicted, 100 - MIN_EVICTABLE_SHARDS);
    }
}
