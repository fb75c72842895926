//! Several datasets whose stage chains are numbered one after another.

use std::sync::Arc;

use super::{Dataset, EpochContext, ItemIter};
use crate::dataset::stages::Item;

/// The inputs of a concat or a mix.
#[derive(Clone)]
pub(super) struct Parts {
    pub(super) list: Arc<[Dataset]>,
    /// How many stage chains and indexed samples come before each part.
    before: Arc<[(usize, u64)]>,
}

impl Parts {
    pub(super) fn new(list: Vec<Dataset>) -> Self {
        let before = list.iter().scan((0, 0_u64), |sums, part| {
            let after = (sums.0 + part.0.chains.len(), sums.1.saturating_add(part.len().unwrap_or(0)));
            Some(std::mem::replace(sums, after))
        });
        Self { before: before.collect(), list: list.into() }
    }

    /// Returns the part that has `number` when all are laid end to end, and the number within that part.
    pub(super) fn find(&self, number: u64) -> (usize, u64) {
        let part = self.before.partition_point(|&(_, start)| start <= number) - 1;
        (part, number - self.before[part].1)
    }

    pub(super) fn item(&self, part: usize, number: u64, epoch: u64) -> Item {
        let item = self.list[part].item(number, epoch);
        Item { chain: self.first_chain(part) + item.chain, ..item }
    }

    pub(super) fn first_chain(&self, part: usize) -> usize {
        self.before[part].0
    }

    /// Counts the indexed samples of the parts before this one, which may be one past the last.
    pub(super) fn samples_before(&self, part: usize) -> u64 {
        let Some(last) = part.checked_sub(1) else { return 0 };
        self.before[last].1.saturating_add(self.list[last].len().unwrap_or(0))
    }

    pub(super) fn item_iter(&self, part: usize, pass: &EpochContext) -> ItemIter {
        let first_chain = self.before[part].0;
        let item_iter = self.list[part].item_iter(&pass.of_part(part as u64));
        Box::new(item_iter.map(move |item| item.map(|item| Item { chain: first_chain + item.chain, ..item })))
    }
}
