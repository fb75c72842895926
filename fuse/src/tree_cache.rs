//! The trees that are in memory. Those that have not been used lately are dropped, and built again when they are
//! needed.
//!
//! Invariant: a tree is the same each time that it is built, so the kernel's inode numbers stay right.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use tarfeed_base::sync::Unpoisoned;

use crate::tree::Tree;

const MAX_BYTES: u64 = 512 << 20;
/// The most trees. Each has a mapping, and a process may have only 65,530.
const MAX_TREES: usize = 4096;
/// The number of trees that stay however large they are.
const MIN_TREES: usize = 16;

pub(crate) struct TreeCache {
    slots: Box<[Slot]>,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Slot {
    tree: Mutex<Weak<Tree>>,
    /// Whether it has been used since it was last considered for eviction.
    was_used: AtomicBool,
    was_built: AtomicBool,
}

#[derive(Default)]
struct Kept {
    /// The trees with their numbers, from the next to be considered.
    trees: VecDeque<(usize, Arc<Tree>)>,
    bytes: u64,
}

impl TreeCache {
    pub(crate) fn new(count: usize) -> Self {
        Self { slots: (0..count).map(|_| Slot::default()).collect(), kept: Mutex::default() }
    }

    pub(crate) fn get(&self, number: usize) -> Option<Arc<Tree>> {
        let slot = self.slots.get(number)?;
        slot.was_used.store(true, Relaxed);
        slot.tree.lock().unpoisoned().upgrade()
    }

    /// Keeps a tree, perhaps in place of others, and returns whether this is its first time.
    pub(crate) fn insert(&self, number: usize, tree: Tree) -> bool {
        let (tree, mut kept) = (Arc::new(tree), self.kept.lock().unpoisoned());
        let (mut chances, bytes) = (kept.trees.len(), tree.bytes());
        while kept.trees.len() >= MIN_TREES
            && (kept.trees.len() >= MAX_TREES || kept.bytes + bytes > MAX_BYTES)
            && let Some((oldest, old)) = kept.trees.pop_front()
        {
            if self.slots[oldest].was_used.swap(false, Relaxed) && chances > 0 {
                chances -= 1;
                kept.trees.push_back((oldest, old));
            } else {
                kept.bytes -= old.bytes();
            }
        }
        *self.slots[number].tree.lock().unpoisoned() = Arc::downgrade(&tree);
        kept.bytes += bytes;
        kept.trees.push_back((number, tree));
        !self.slots[number].was_built.swap(true, Relaxed)
    }
}
