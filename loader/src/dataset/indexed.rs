//! Finds the item behind a number of an indexed dataset.

use std::path::Path;
use std::sync::Arc;

use super::bit_set::BitSet;
use super::{BernoulliFilter, Dataset, Node, Stride};
use crate::dataset::stages::{Body, Item, Origin};
use tarfeed_base::random::{Random, RngDomain, hash};

/// Numbers of the input. Only a list may have them out of order, or more than once.
pub(super) enum Picked {
    Stride(Stride),
    List(Vec<u64>),
    Subsample(BitSet),
    /// One part of a random split.
    Part(BitSet),
}

impl Picked {
    pub(super) fn len(&self) -> u64 {
        self.count_below(u64::MAX)
    }

    fn count_below(&self, bound: u64) -> u64 {
        match self {
            Self::Stride(Stride { start, stop, step }) => {
                bound.min(*stop).saturating_sub(*start).div_ceil(*step)
            }
            Self::List(numbers) => numbers.partition_point(|&number| number < bound) as u64,
            Self::Subsample(numbers) | Self::Part(numbers) => numbers.count_below(bound),
        }
    }

    fn get(&self, number: u64) -> u64 {
        match self {
            Self::Stride(stride) => stride.start + number * stride.step,
            Self::List(numbers) => numbers[number as usize],
            Self::Subsample(numbers) | Self::Part(numbers) => numbers.get(number),
        }
    }
}

impl BernoulliFilter {
    pub(super) fn keeps(self, item: &Item) -> bool {
        Random::new(RngDomain::Subsample, &[self.seed, self.depth, item.chain as u64, item.id])
            .between(0.0, 1.0)
            < self.share
    }
}

impl Dataset {
    /// Returns the item with this number. The dataset must be indexed, and `number` below its length. Only a mix
    /// depends on `epoch`.
    pub(crate) fn item(&self, number: u64, epoch: u64) -> Item {
        match &self.0.node {
            Node::Staged(input) => input.item(number, epoch),
            Node::Picked(input, picked) => input.item(picked.get(number), 0),
            Node::Concat(parts) => {
                let (part, number) = parts.find(number);
                parts.item(part, number, epoch)
            }
            Node::Mix(mix) => mix.item(number, epoch),
            _ => Item::new(Body::At(number)),
        }
    }

    /// Returns the key of a sample and the name of its shard, if that shard is open.
    pub(crate) fn stored_key(&self, number: u64) -> Option<(&[u8], &Path)> {
        let item = self.item(number, 0);
        self.0.chains[item.chain].origin.stored_key(&item.body)
    }

    /// Returns one of its items with the id that a stream of the same shards would give it.
    pub(super) fn identified(&self, item: Item) -> Item {
        let (shard, sample) = match (&self.0.chains[item.chain].origin, &item.body) {
            (Origin::Shards(shards), &Body::At(number)) => {
                let place = shards.place(number);
                (place.shard as u64, place.sample as u64)
            }
            (_, &Body::At(number)) => (0, number),
            _ => (0, 0),
        };
        Item { id: hash(shard, sample), ..item }
    }

    /// Returns where each stretch of samples that are stored together starts, and then the length.
    pub(crate) fn starts(&self) -> Arc<[u64]> {
        match (&self.0.node, &self.0.chains[0].origin) {
            (Node::Source, Origin::Shards(shards)) => shards.starts.clone(),
            (Node::Staged(input), _) => input.starts(),
            (Node::Picked(_, Picked::List(numbers)), _) if !numbers.is_sorted() => {
                [0, numbers.len() as u64].into()
            }
            (Node::Picked(input, picked), _) => {
                input.starts().iter().map(|&start| picked.count_below(start)).collect()
            }
            (Node::Concat(parts), _) => {
                let mut starts = vec![0];
                for part in parts.list.iter() {
                    let before = starts[starts.len() - 1];
                    starts.extend(part.starts()[1..].iter().map(|start| before + start));
                }
                starts.into()
            }
            _ => [0, self.len().unwrap_or(0)].into(),
        }
    }
}
