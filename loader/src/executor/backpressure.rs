//! Holds back further batches while those that the caller has not taken are too large together.

use std::collections::VecDeque;

use super::batch_channel::Interest;

/// How many batches may be under way however large they are, so that work overlaps with the caller's.
const MIN_BATCHES: usize = 2;

/// The batches that have been begun and not taken, oldest first, each with its bytes.
pub(super) struct Backpressure {
    batches: VecDeque<(Interest, u64)>,
    bytes: u64,
    max_bytes: u64,
}

impl Backpressure {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { batches: VecDeque::new(), bytes: 0, max_bytes }
    }

    pub(super) fn add(&mut self, batch: Interest, bytes: u64) {
        self.batches.push_back((batch, bytes));
        self.bytes += bytes;
    }

    /// Returns how many batches are under way. The caller takes or cancels them from the front.
    pub(super) fn under_way(&mut self) -> usize {
        while let Some((_, bytes)) = self.batches.front().filter(|(batch, _)| batch.has_ended()) {
            self.bytes -= bytes;
            self.batches.pop_front();
        }
        self.batches.len()
    }

    /// Returns the batch that has to be taken before another can be begun, if any.
    pub(super) fn blocker(&mut self) -> Option<&Interest> {
        let is_full = self.under_way() >= MIN_BATCHES && self.bytes >= self.max_bytes;
        self.batches.front().filter(|_| is_full).map(|(batch, _)| batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::executor::BatchHandle;
    use crate::order::Step;

    /// Begins batches of this size until one is held back, and returns the caller's ends of them.
    fn fill(backpressure: &mut Backpressure, bytes: u64) -> VecDeque<BatchHandle> {
        let begin = || {
            backpressure.blocker().is_none().then(|| {
                let (pending, sender) = BatchHandle::new(Step::default());
                backpressure.add(sender.interest(), bytes);
                pending
            })
        };
        std::iter::from_fn(begin).take(1000).collect()
    }

    #[test]
    fn taking_a_batch_makes_room_for_its_bytes() {
        let mut backpressure = Backpressure::new(100);
        let mut begun = fill(&mut backpressure, 10);
        assert_eq!(begun.len(), 10);
        begun.pop_front();
        assert_eq!(fill(&mut backpressure, 2).len(), 5);
    }

    #[test]
    fn two_batches_are_under_way_however_large_they_are() {
        assert_eq!(fill(&mut Backpressure::new(100), 1 << 40).len(), 2);
    }
}
