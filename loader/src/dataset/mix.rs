//! Interleaves datasets by weight. Saved states depend on every detail, as docs/formats.md spells out.

use super::{Dataset, EpochContext, ItemIter, Parts, Share};
use crate::dataset::stages::Item;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::{Random, RngDomain};

/// The length of a stretch of positions. Each stretch holds the parts in proportion, in a random order.
const STRETCH: u64 = 64;

/// Datasets that are interleaved by weight.
pub(super) struct Mix {
    pub(super) parts: Parts,
    /// The parts' weights, scaled. They add up to 1.
    pub(super) shares: Vec<f64>,
    /// How many samples of an epoch the parts before each have, and then the total. It holds if all parts are indexed.
    quotas_before: Vec<u64>,
    pub(super) seed: u64,
}

impl Mix {
    pub(super) fn new(parts: Vec<Dataset>, weights: Vec<f64>, seed: u64) -> Result<Self> {
        let sum: f64 = weights.iter().sum();
        let are_sound = sum > 0.0 && sum.is_finite() && weights.iter().all(|&weight| weight >= 0.0);
        if !are_sound && !parts.is_empty() {
            let remedy = "give finite numbers that are not negative, and not all zero";
            return Err(Error::usage(format!("the weights are {weights:?}"), remedy));
        }
        if let Some(empty) = (0..parts.len()).find(|&part| parts[part].is_empty() && weights[part] > 0.0) {
            return Err(Error::usage(format!("dataset {empty} of the mix has no samples"), "leave it out"));
        }
        let total = parts.iter().filter_map(Dataset::len).fold(0, u64::saturating_add);
        let before = |part: usize| match weights[..part].iter().sum::<f64>() {
            all if all == sum => total,
            some => ((some / sum * total as f64).round() as u64).min(total),
        };
        let mut quotas: Vec<u64> = (0..parts.len()).map(|part| before(part + 1) - before(part)).collect();
        // A part whose weight rounds to nothing takes one sample of each epoch from the largest.
        for part in (0..parts.len()).filter(|&part| weights[part] > 0.0) {
            if quotas[part] == 0
                && let Some(largest) = quotas.iter_mut().max().filter(|largest| **largest > 1)
            {
                *largest -= 1;
                quotas[part] = 1;
            }
        }
        let ends = quotas.iter().scan(0, |sum, quota| {
            *sum += quota;
            Some(*sum)
        });
        Ok(Self {
            shares: weights.iter().map(|weight| weight / sum).collect(),
            parts: Parts::new(parts),
            quotas_before: [0].into_iter().chain(ends).collect(),
            seed,
        })
    }

    /// Returns how many samples of an epoch the parts before this one have.
    pub(super) fn quotas_before(&self, part: usize) -> u64 {
        self.quotas_before[part]
    }

    /// Returns whether an epoch of an indexed mix holds only some samples of a part that is meant to be read.
    pub(super) fn leaves_samples_out(&self) -> bool {
        let quota = |part: usize| self.quotas_before[part + 1] - self.quotas_before[part];
        let is_cut = |part: usize| self.shares[part] > 0.0 && self.parts.list[part].len() > Some(quota(part));
        (0..self.shares.len()).any(is_cut)
    }

    /// Returns the item at a position of an epoch. Without a shuffle, each part comes in its stored order.
    pub(super) fn item(&self, number: u64, epoch: u64) -> Item {
        let (part, lap, in_lap) =
            interleave(&self.parts, |part| self.quotas_before[part], self.seed, epoch, number);
        self.parts.item(part, in_lap, lap)
    }

    /// Draws parts at random, and starts one again when it runs out, until each has come once in full.
    pub(super) fn item_iter(&self, pass: &EpochContext) -> ItemIter {
        let lap = |(part, &share)| Lap { part, share, count: 0, item_iter: None };
        let mut laps: Vec<Lap> =
            self.shares.iter().enumerate().map(lap).filter(|lap| lap.share > 0.0).collect();
        let (parts, pass, mut random) =
            (self.parts.clone(), pass.clone(), pass.random(RngDomain::Mix, self.seed));
        Box::new(std::iter::from_fn(move || {
            while laps.iter().any(|lap| lap.count == 0) {
                let mut rest = random.between(0.0, laps.iter().map(|lap| lap.share).sum());
                let is_hit = |lap: &Lap| {
                    rest -= lap.share;
                    rest < 0.0
                };
                let drawn = laps.iter().position(is_hit).unwrap_or(laps.len() - 1);
                match laps[drawn].next(&parts, &pass) {
                    Some(item) => return Some(item),
                    None => _ = laps.remove(drawn),
                }
            }
            None
        }))
    }
}

/// Returns which part has a position of an epoch, that part's lap, and the number of the draw in that lap.
pub(super) fn interleave(
    parts: &Parts,
    quotas_before: impl Fn(usize) -> u64,
    seed: u64,
    epoch: u64,
    mut number: u64,
) -> (usize, u64, u64) {
    let quota = |first: usize, end: usize| quotas_before(end) - quotas_before(first);
    let (mut first, mut end) = (0, parts.list.len());
    while end - first > 1 {
        let middle = first.midpoint(end);
        let random = Random::new(RngDomain::Mix, &[seed, epoch, middle as u64, number / STRETCH]);
        let is_left;
        (is_left, number) = side(number, quota(first, middle), quota(first, end), random);
        (first, end) = if is_left { (first, middle) } else { (middle, end) };
    }
    let len = u128::from(parts.list[first].len().unwrap_or(1));
    let drawn = u128::from(epoch) * u128::from(quota(first, end)) + u128::from(number);
    (first, (drawn / len) as u64, (drawn % len) as u64)
}

/// Returns whether `number` goes left, and how many its side has before it. Of `total` positions, `left` go left.
fn side(number: u64, left: u64, total: u64, mut random: Random) -> (bool, u64) {
    let left_before = |position: u64| (u128::from(position) * u128::from(left) / u128::from(total)) as u64;
    let start = number - number % STRETCH;
    let end = total.min(start + STRETCH);
    let (mut taken, by_the_end) = (left_before(start), left_before(end));
    let mut goes_left = |position: u64, taken: u64| random.below(end - position) < by_the_end - taken;
    for position in start..number {
        taken += u64::from(goes_left(position, taken));
    }
    if goes_left(number, taken) { (true, taken) } else { (false, number - taken) }
}

/// Where one part of a streamed mix stands.
struct Lap {
    part: usize,
    share: f64,
    /// How many laps it has finished.
    count: u64,
    item_iter: Option<std::iter::Peekable<ItemIter>>,
}

impl Lap {
    /// Returns the part's next item, or `None` only if it has no samples at all.
    fn next(&mut self, parts: &Parts, pass: &EpochContext) -> Option<Result<Item>> {
        let begin = |share| {
            parts.item_iter(self.part, &EpochContext { share, ..pass.of_part(self.count) }).peekable()
        };
        let item_iter = self.item_iter.get_or_insert_with(|| {
            // A part that is too small to share out still has its weight on every reader.
            let mut own = begin(pass.share);
            if own.peek().is_none() && pass.share != Share::ALL { begin(Share::ALL) } else { own }
        });
        let item = item_iter.next()?;
        if item.is_ok() && item_iter.peek().is_none() {
            (self.item_iter, self.count) = (None, self.count + 1);
        }
        Some(item)
    }
}
