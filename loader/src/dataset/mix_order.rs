//! The order of a shuffled dataset that holds a mix. Saved states depend on it, as docs/formats.md spells out.
//!
//! Invariant: no sample of a part comes again before all of that part have come. So an epoch's positions are
//! not permuted, which would bring a part's laps together. The parts take turns, and each lap is shuffled.

use std::ops::Range;

use super::mix::interleave;
use super::{Dataset, Node};
use crate::dataset::stages::Item;
use crate::order::{Method, Permutation, Windows};
use tarfeed_base::random::{Random, RngDomain, hash};

/// How many neighbours of a part are read together under a window shuffle.
const PIECE: u64 = 128;
/// The most positions that are arranged together. Each takes memory.
const MAX_BLOCK: u64 = 1 << 19;

/// A sample of a dataset that holds no mix, and where that dataset's stage chains start among all.
#[derive(Clone)]
pub(crate) struct Pick {
    pub(crate) part: Dataset,
    pub(crate) number: u64,
    first_chain: usize,
}

impl Pick {
    pub(crate) fn item(&self) -> Item {
        let item = self.part.item(self.number, 0);
        Item { chain: self.first_chain + item.chain, ..item }
    }
}

/// A turn of a part that holds no mix.
struct Draw<'a> {
    part: &'a Dataset,
    first_chain: usize,
    /// The loader's seed, hashed with those of the mixes above the part.
    seed: u64,
    lap: u64,
    in_lap: u64,
}

impl<'a> Draw<'a> {
    /// Returns the draw of the part whose turn it is. A concat takes turns as a mix does, with its parts' lengths
    /// as quotas.
    fn at(data: &'a Dataset, seed: u64, epoch: u64, number: u64) -> Self {
        let mut draw = Self { part: data, first_chain: 0, seed, lap: epoch, in_lap: number };
        while draw.part.0.holds_mix {
            let Self { lap, in_lap, .. } = draw;
            let (parts, seed, (part, lap, in_lap)) = match &draw.part.0.node {
                Node::Mix(mix) => {
                    let seed = hash(hash(draw.seed, mix.seed), draw.first_chain as u64);
                    (
                        &mix.parts,
                        seed,
                        interleave(&mix.parts, |part| mix.quotas_before(part), seed, lap, in_lap),
                    )
                }
                Node::Concat(parts) => {
                    let seed = hash(draw.seed, draw.first_chain as u64);
                    (parts, seed, interleave(parts, |part| parts.samples_before(part), seed, lap, in_lap))
                }
                staged => {
                    draw.part = &staged.inputs()[0];
                    continue;
                }
            };
            let first_chain = draw.first_chain + parts.first_chain(part);
            draw = Self { part: &parts.list[part], first_chain, seed, lap, in_lap };
        }
        draw
    }

    /// Returns the sample that stands at `in_lap`, when the lap is shuffled in stretches of this size.
    fn pick(self, stretch_len: u64) -> Pick {
        let Self { part, first_chain, seed, lap, in_lap } = self;
        let stretches = part.len().unwrap_or(0) / stretch_len;
        let order =
            Permutation::new(stretches, Random::new(RngDomain::MixedPart, &[seed, first_chain as u64, lap]));
        let number = if in_lap / stretch_len < stretches {
            order.get(in_lap / stretch_len) * stretch_len + in_lap % stretch_len
        } else {
            in_lap
        };
        Pick { part: part.clone(), number, first_chain }
    }
}

/// Some positions of an epoch, each with its place in its part's lap.
struct Block {
    epoch: u64,
    numbers: Range<u64>,
    in_lap: Vec<u64>,
}

/// The shuffled order of an indexed dataset that holds a mix.
pub(crate) struct MixOrder {
    data: Dataset,
    seed: u64,
    windows: Option<Windows>,
    block: Option<Block>,
}

impl MixOrder {
    /// Returns the order, or `None` unless there is a shuffle and the indexed dataset holds a mix.
    pub(crate) fn of(data: &Dataset, method: Method, seed: u64) -> Option<Self> {
        let windows = if let Method::Window(windows) = method { Some(windows) } else { None };
        (data.0.holds_mix && method != Method::Off).then(|| Self {
            data: data.clone(),
            seed,
            windows,
            block: None,
        })
    }

    /// Returns the sample at a position of an epoch.
    pub(crate) fn pick(&mut self, epoch: u64, number: u64) -> Pick {
        let draw = Draw::at(&self.data, self.seed, epoch, number);
        let Some(windows) = self.windows else { return draw.pick(1) };
        self.block.take_if(|block| block.epoch != epoch || !block.numbers.contains(&number));
        let block = self.block.get_or_insert_with(|| arrange(&self.data, self.seed, windows, epoch, number));
        Draw { in_lap: block.in_lap[(number - block.numbers.start) as usize], ..draw }.pick(PIECE)
    }
}

/// Rearranges each lap's draws within the block around `number`, so that a run's positions get neighbours.
/// A rank meets only some of the runs, and so reads long stretches.
fn arrange(data: &Dataset, seed: u64, Windows { runs, size }: Windows, epoch: u64, number: u64) -> Block {
    let len = runs.saturating_mul(size).min(MAX_BLOCK);
    let start = number - number % len;
    let numbers = start..data.len().unwrap_or(0).min(start + len);
    let salt = Random::new(RngDomain::MixedBlock, &[seed, epoch, start]).bits();
    let describe = |number: u64| {
        let Draw { first_chain, lap, in_lap, .. } = Draw::at(data, seed, epoch, number);
        ((first_chain, lap), [hash(salt, number % runs), hash(salt, number), number], in_lap)
    };
    let mut draws: Vec<_> = numbers.clone().map(describe).collect();
    draws.sort_unstable();
    let mut in_lap = vec![0; draws.len()];
    for of_lap in draws.chunk_by(|one, other| one.0 == other.0) {
        let first = of_lap.iter().map(|draw| draw.2).min().unwrap_or(0);
        for ((_, [.., number], _), place) in of_lap.iter().zip(first..) {
            in_lap[(number - start) as usize] = place;
        }
    }
    Block { epoch, numbers, in_lap }
}
