//! The stages that keep some samples by their numbers.

use std::ops::{Bound, RangeBounds};

use super::bit_set::BitSet;
use super::{BernoulliFilter, Dataset, Node, Picked, Stride, no_such_sample};
use crate::order::Permutation;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::{Random, RngDomain};

/// How far from 1 the sum of a split's fractions may be, as that of three times 0.333333 is.
const ROUNDING: f64 = 1e-5;

impl Dataset {
    /// Makes a dataset of some of the same items.
    pub(super) fn thinned(
        &self,
        name: &'static str,
        settings: impl Into<Vec<(&'static str, String)>>,
        node: Node,
    ) -> Result<Self> {
        let len = if let Node::Picked(_, picked) = &node { Some(picked.len()) } else { None };
        Self::new(name, settings, node, len, self.0.chains.clone()).checked()
    }

    /// Keeps every `step`th sample of a range. They are the same samples in every epoch.
    pub fn slice(&self, range: impl RangeBounds<u64>, step: u64) -> Result<Self> {
        if step == 0 {
            return Err(Error::usage("a slice's step is 0", "give at least 1"));
        }
        let past = |bound: Bound<&u64>, is_start: bool| match bound {
            Bound::Included(&at) => at.saturating_add((!is_start).into()),
            Bound::Excluded(&at) => at.saturating_add(is_start.into()),
            Bound::Unbounded if is_start => 0,
            Bound::Unbounded => u64::MAX,
        };
        let stop = past(range.end_bound(), false).min(self.len().unwrap_or(u64::MAX));
        let stride = Stride { start: past(range.start_bound(), true).min(stop), stop, step };
        let node = match self.len() {
            Some(_) => Node::Picked(self.clone(), Picked::Stride(stride)),
            None => Node::Slice(self.clone(), stride),
        };
        self.thinned(
            "slice",
            [("start", stride.start), ("stop", stop), ("step", step)].map(|(name, n)| (name, n.to_string())),
            node,
        )
    }

    /// Keeps each sample with probability `share`. They are the same samples in every epoch.
    pub fn subsample(&self, share: f64, seed: u64) -> Result<Self> {
        if !(0.0..=1.0).contains(&share) {
            return Err(Error::usage(format!("a subsample's share is {share}"), "give a number from 0 to 1"));
        }
        let filter = BernoulliFilter { share, seed, depth: self.0.subsamples };
        let node = match self.len() {
            Some(len) => {
                let kept = BitSet::new(len, |number| filter.keeps(&self.identified(self.item(number, 0))))?;
                Node::Picked(self.clone(), Picked::Subsample(kept))
            }
            None => Node::Subsample(self.clone(), filter),
        };
        self.thinned("subsample", [("p", share.to_string()), ("seed", seed.to_string())], node)
    }

    /// Keeps the samples with these numbers, in this order. A number may come more than once.
    pub fn take(&self, numbers: impl IntoIterator<Item = u64>) -> Result<Self> {
        let (len, numbers) = (self.indexed_len("give samples by their numbers")?, Vec::from_iter(numbers));
        if let Some(&number) = numbers.iter().find(|&&number| number >= len) {
            return Err(no_such_sample(number, len));
        }
        let settings = [("samples", numbers.len().to_string())];
        self.thinned("take", settings, Node::Picked(self.clone(), Picked::List(numbers)))
    }

    /// Deals the samples at random into parts that do not overlap. Each part keeps their order.
    ///
    /// `fractions` add up to 1, or are counts that add up to the length.
    pub fn random_split(&self, fractions: &[f64], seed: u64) -> Result<Vec<Self>> {
        let len = self.indexed_len("be split")?;
        let (order, mut start) = (Permutation::new(len, Random::new(RngDomain::Split, &[seed])), 0);
        let part = |(number, count): (usize, u64)| {
            let numbers = BitSet::of(len, (start..start + count).map(|at| order.get(at)))?;
            start += count;
            let settings =
                [("part", number.to_string()), ("samples", count.to_string()), ("seed", seed.to_string())];
            self.thinned("random_split", settings, Node::Picked(self.clone(), Picked::Part(numbers)))
        };
        counts(fractions, len)?.into_iter().enumerate().map(part).collect()
    }
}

/// Returns how many of `len` samples each part gets.
fn counts(fractions: &[f64], len: u64) -> Result<Vec<u64>> {
    let total: f64 = fractions.iter().sum();
    let are_counts = total == len as f64 && fractions.iter().all(|count| count.fract() == 0.0);
    if !(fractions.iter().all(|&share| share >= 0.0) && (are_counts || (total - 1.0).abs() <= ROUNDING)) {
        let remedy = format!("give shares that add up to 1, or counts that add up to {len}");
        return Err(Error::usage(format!("the fractions are {fractions:?}"), remedy));
    }
    let (mut sum, mut before) = (0.0, 0);
    let count = |share: &f64| {
        sum += share;
        let end = if sum == total { len } else { ((sum / total * len as f64).round() as u64).min(len) };
        end - std::mem::replace(&mut before, end)
    };
    Ok(fractions.iter().map(count).collect())
}
