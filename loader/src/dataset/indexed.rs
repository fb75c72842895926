//! Finds the item behind a number of an indexed dataset.

use std::sync::Arc;

use super::{Coin, Dataset, Shape, Stride};
use crate::order::{Method, Purpose, Random, hash};
use crate::stages::{Body, Item, Origin};

/// What the parts of a mix go by. To all other datasets, a number means the same in every view.
#[derive(Clone, Copy, Default)]
pub(crate) struct View {
    pub(crate) epoch: u64,
    pub(crate) method: Method,
    pub(crate) seed: u64,
}

/// Numbers of the input, in rising order.
pub(super) enum Picked {
    Stride(Stride),
    List(Arc<[u64]>),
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
        }
    }

    fn get(&self, number: u64) -> u64 {
        match self {
            Self::Stride(stride) => stride.start + number * stride.step,
            Self::List(numbers) => numbers[number as usize],
        }
    }
}

impl Coin {
    pub(super) fn keeps(self, item: &Item) -> bool {
        Random::new(Purpose::Subsample, &[self.seed, self.depth, item.route as u64, item.id])
            .between(0.0, 1.0)
            < self.share
    }
}

impl Dataset {
    /// The dataset must be indexed, and `number` below its length.
    pub(crate) fn item(&self, number: u64, view: View) -> Item {
        match &self.0.shape {
            Shape::Staged(input) => input.item(number, view),
            Shape::Picked(input, picked) => input.item(picked.get(number), View::default()),
            Shape::Concat(parts) => {
                let (part, number) = parts.find(number);
                parts.item(part, number, view)
            }
            Shape::Mix(mix) => mix.item(number, view),
            _ => Item::new(Body::At(number)),
        }
    }

    /// As [`Dataset::item`], with the id that a stream of the same shards would give it.
    pub(super) fn identified(&self, number: u64, view: View) -> Item {
        let item = self.item(number, view);
        let (shard, sample) = match (&self.0.routes[item.route].origin, &item.body) {
            (Origin::Shards(shards), &Body::At(number)) => {
                let place = shards.place(number);
                (place.shard as u64, place.sample as u64)
            }
            (_, &Body::At(number)) => (0, number),
            _ => (0, 0),
        };
        Item { id: hash(shard, sample), ..item }
    }

    /// Where each stretch of samples that are stored together starts, and then the length.
    pub(crate) fn starts(&self) -> Arc<[u64]> {
        match (&self.0.shape, &self.0.routes[0].origin) {
            (Shape::Source, Origin::Shards(shards)) => shards.starts.clone(),
            (Shape::Staged(input), _) => input.starts(),
            (Shape::Picked(input, picked), _) => {
                input.starts().iter().map(|&start| picked.count_below(start)).collect()
            }
            (Shape::Concat(parts), _) => {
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
