//! Interleaves datasets by weight. Saved states depend on every detail, as docs/formats.md spells out.

use super::{Dataset, Flow, Parts, Pass, Share, View};
use crate::error::{Error, Result};
use crate::order::{Method, Permutation, Purpose, Random};
use crate::stages::Item;

/// Each stretch of this many positions holds the parts in proportion, in a random order.
const STRETCH: u64 = 64;
/// Under a window shuffle, a part is read in pieces of this many neighbours.
const PIECE: u64 = 128;

pub(super) struct Mix {
    pub(super) parts: Parts,
    /// They add up to 1.
    pub(super) shares: Vec<f64>,
    /// If all parts are indexed: how many samples of an epoch the parts before each have, and then the total.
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
        let quotas_before: Vec<u64> = (0..=parts.len()).map(before).collect();
        let is_left_out =
            |&part: &usize| weights[part] > 0.0 && quotas_before[part] == quotas_before[part + 1];
        if parts.iter().all(|part| part.len().is_some())
            && let Some(part) = (0..parts.len()).find(is_left_out)
        {
            tracing::warn!(
                "dataset {part} of the mix will never be read, since its weight is less than one of an epoch's \
                 {total} samples; raise it"
            );
        }
        Ok(Self {
            shares: weights.iter().map(|weight| weight / sum).collect(),
            parts: Parts::new(parts),
            quotas_before,
            seed,
        })
    }

    pub(super) fn item(&self, mut number: u64, view: View) -> Item {
        let quota = |first: usize, end: usize| self.quotas_before[end] - self.quotas_before[first];
        let (mut first, mut end) = (0, self.parts.list.len());
        while end - first > 1 {
            let middle = first.midpoint(end);
            let stretch = number / STRETCH;
            let random = Random::new(Purpose::Mix, &[self.seed, view.epoch, middle as u64, stretch]);
            let is_left;
            (is_left, number) = side(number, quota(first, middle), quota(first, end), random);
            (first, end) = if is_left { (first, middle) } else { (middle, end) };
        }
        let len = self.parts.list[first].len().unwrap_or(1);
        let drawn = u128::from(view.epoch) * u128::from(quota(first, end)) + u128::from(number);
        let (lap, in_lap) = ((drawn / u128::from(len)) as u64, (drawn % u128::from(len)) as u64);

        // A part that an epoch takes only some of would otherwise give it only neighbours.
        let piece = if view.method == Method::Full { 1 } else { PIECE };
        let random = Random::new(Purpose::MixedPart, &[self.seed, view.seed, first as u64, lap]);
        let number = match view.method {
            Method::Off => in_lap,
            _ if in_lap / piece >= len / piece => in_lap,
            _ => Permutation::new(len / piece, random).get(in_lap / piece) * piece + in_lap % piece,
        };
        self.parts.item(first, number, View { epoch: lap, ..view })
    }

    /// Draws parts at random, and starts one again when it runs out, until each has come once in full.
    pub(super) fn flow(&self, pass: &Pass) -> Flow {
        let lap = |(part, &share)| Lap { part, share, count: 0, flow: None };
        let mut laps: Vec<Lap> =
            self.shares.iter().enumerate().map(lap).filter(|lap| lap.share > 0.0).collect();
        let (parts, pass, mut random) =
            (self.parts.clone(), pass.clone(), pass.random(Purpose::Mix, self.seed));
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

/// Of `total` positions, `left` go to the left side. Says which side has `number`, and how many it has before.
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
    /// The laps that it has finished.
    count: u64,
    flow: Option<std::iter::Peekable<Flow>>,
}

impl Lap {
    /// `None` only if the part has no samples at all.
    fn next(&mut self, parts: &Parts, pass: &Pass) -> Option<Result<Item>> {
        let begin = |share| parts.flow(self.part, &Pass { share, ..pass.of_part(self.count) }).peekable();
        let flow = self.flow.get_or_insert_with(|| {
            // A part that is too small to deal out still has its weight on every reader.
            let mut own = begin(pass.share);
            if own.peek().is_none() && pass.share != Share::ALL { begin(Share::ALL) } else { own }
        });
        let item = flow.next()?;
        if item.is_ok() && flow.peek().is_none() {
            (self.flow, self.count) = (None, self.count + 1);
        }
        Some(item)
    }
}
