//! Buckets of like samples, and the batches that each epoch makes of them. Saved states depend on both, as
//! docs/formats.md spells out.

use std::ops::Range;
use std::sync::Arc;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};
use zerocopy::IntoBytes;

use super::Permutation;
use tarfeed_base::error::{Error, Result, check_range};
use tarfeed_base::random::{Random, RngDomain, hash};
use tarfeed_base::room;

const MAX_SIZES: usize = 1024;
/// How much shorter than its longest a bucket's samples may be, which costs about 3% of padding.
const LIKE_LENGTH: f32 = 15.0 / 16.0;

/// How samples are grouped into batches.
#[derive(Clone)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Buckets {
    Aspect(AspectBuckets),
    Length(LengthBuckets),
}

impl From<AspectBuckets> for Buckets {
    fn from(buckets: AspectBuckets) -> Self {
        Self::Aspect(buckets)
    }
}

impl From<LengthBuckets> for Buckets {
    fn from(buckets: LengthBuckets) -> Self {
        Self::Length(buckets)
    }
}

/// Buckets of pictures. Each picture goes to the size that is nearest to its aspect, and of equals to its area.
#[derive(Clone)]
#[must_use]
pub struct AspectBuckets {
    pub(crate) sizes: Arc<[(u32, u32)]>,
    /// The samples bucket after bucket, and how many each bucket has, once their shapes are known.
    members: Option<(Arc<Vec<u32>>, Vec<usize>)>,
}

impl AspectBuckets {
    /// Makes a bucket for each `(height, width)`.
    pub fn new(sizes: impl IntoIterator<Item = (u32, u32)>) -> Result<Self> {
        let sizes: Arc<[_]> = sizes.into_iter().take(MAX_SIZES + 1).collect();
        check_range("the number of bucket sizes", sizes.len(), MAX_SIZES)?;
        match sizes.iter().find(|(height, width)| *height.min(width) == 0) {
            Some(size) => {
                Err(Error::usage(format!("a bucket's size is {size:?}"), "give sides of at least 1"))
            }
            None => Ok(Self { sizes, members: None }),
        }
    }

    /// Sets each sample's height and width. By default a loader reads them from the pictures' headers.
    pub fn shapes(self, shapes: impl ExactSizeIterator<Item = (u32, u32)>) -> Result<Self> {
        check_count(shapes.len())?;
        // Pictures come in few shapes, so the last answers are kept.
        let mut known = vec![((0, 0), self.nearest((0, 0))); 1 << 12];
        let bucket_of = |shape: (u32, u32)| {
            let entry = &mut known[hash(shape.0.into(), shape.1.into()) as usize % (1 << 12)];
            if entry.0 != shape {
                *entry = (shape, self.nearest(shape));
            }
            entry.1 as u16
        };
        let buckets = room::collected(shapes.len(), shapes.map(bucket_of))?;
        let mut counts = vec![0; self.sizes.len()];
        buckets.iter().for_each(|&bucket| counts[usize::from(bucket)] += 1);
        let mut next: Vec<_> =
            counts.iter().scan(0, |sum, count| Some(std::mem::replace(sum, *sum + count))).collect();
        let mut members = room::collected(buckets.len(), std::iter::repeat_n(0, buckets.len()))?;
        for (bucket, number) in buckets.into_iter().map(usize::from).zip(0..) {
            (members[next[bucket]], next[bucket]) = (number, next[bucket] + 1);
        }
        Ok(Self { members: Some((members.into(), counts)), ..self })
    }

    pub(crate) fn has_shapes(&self) -> bool {
        self.members.is_some()
    }

    /// Returns the number of a shape's bucket. A side of 0, which stands for a bad sample, counts as 1.
    fn nearest(&self, (height, width): (u32, u32)) -> usize {
        let (height, width) = (f64::from(height.max(1)), f64::from(width.max(1)));
        let factor = |one: f64, other: f64| one.max(other) / one.min(other);
        let distance = |number: usize| {
            let (own_height, own_width) = (f64::from(self.sizes[number].0), f64::from(self.sizes[number].1));
            [factor(own_height * width, own_width * height), factor(own_height * own_width, height * width)]
        };
        // The bits of positive floats are in the order of their values.
        (0..self.sizes.len()).min_by_key(|&number| distance(number).map(f64::to_bits)).unwrap_or(0)
    }
}

/// Buckets of samples of like length. A batch has as many as keep their count times the longest within a budget.
#[derive(Clone)]
pub struct LengthBuckets {
    /// The samples, longest first.
    members: Arc<Vec<u32>>,
    /// Their lengths, in that order.
    lengths: Arc<Vec<f32>>,
    budget: f32,
}

impl LengthBuckets {
    /// Takes each sample's length and the budget of a batch, in any one unit.
    pub fn new(lengths: impl ExactSizeIterator<Item = f32>, budget: f32) -> Result<Self> {
        check_count(lengths.len())?;
        if !(budget > 0.0 && budget.is_finite()) {
            return Err(Error::usage(format!("the budget is {budget}"), "give a positive number"));
        }
        let mut keys = room::with_capacity::<u64>(lengths.len())?;
        for (length, number) in lengths.zip(0..) {
            if !(0.0..=budget).contains(&length) {
                let remedy = match length > budget {
                    true => "raise the budget, or `take` only the samples that fit",
                    false => "give each sample a length of 0 or more",
                };
                return Err(Error::usage(
                    format!("sample {number} has the length {length}, and the budget is {budget}"),
                    remedy,
                ));
            }
            keys.push(u64::from(!length.abs().to_bits()) << u32::BITS | number);
        }
        keys.sort_unstable();
        let lengths =
            room::collected(keys.len(), keys.iter().map(|key| f32::from_bits(!(key >> u32::BITS) as u32)))?;
        let members = room::collected(keys.len(), keys.iter().map(|&key| key as u32))?;
        Ok(Self { members: members.into(), lengths: lengths.into(), budget })
    }

    /// Returns the count of each bucket and of its batches' samples. A bucket takes shorter samples until its last
    /// batch is full.
    fn cut(&self, batch_size: usize) -> Vec<(usize, usize)> {
        let (mut buckets, mut rest) = (Vec::new(), &self.lengths[..]);
        while let Some(&longest) = rest.first() {
            let size = ((self.budget / longest) as usize).clamp(1, batch_size);
            let alike = rest.partition_point(|&length| length >= longest * LIKE_LENGTH);
            let count = alike.next_multiple_of(size).min(rest.len());
            buckets.push((count, size));
            rest = &rest[count..];
        }
        buckets
    }
}

fn check_count(samples: usize) -> Result<()> {
    let too_many =
        |_| Error::usage("buckets hold fewer than 2^32 samples", "train on one part of the data at a time");
    u32::try_from(samples).map(drop).map_err(too_many)
}

struct Bucket {
    /// Where its samples are among all members.
    members: Range<usize>,
    /// The samples in each of its batches but the last.
    batch_size: usize,
    /// How many batches the buckets before it have.
    first_batch: u64,
}

/// The batches of every epoch.
pub(crate) struct Batches {
    members: Arc<Vec<u32>>,
    buckets: Vec<Bucket>,
    /// The number of batches in an epoch.
    pub(crate) len: u64,
    /// The seed of the shuffles, if there are any.
    seed: Option<u64>,
    pub(crate) are_by_length: bool,
    /// A hash of all that decides the batches, but for the seed.
    pub(crate) hash: u64,
}

/// One batch, or a part of one.
#[derive(Clone, Default)]
pub(crate) struct BucketBatch {
    pub(crate) bucket: usize,
    pub(crate) epoch: u64,
    /// Where its samples are in that epoch's order of its bucket.
    pub(crate) places: Range<usize>,
}

impl Batches {
    /// Cuts the buckets of `samples` into batches. With `drops`, an aspect bucket leaves out its short last one.
    pub(crate) fn new(
        buckets: &Buckets,
        samples: u64,
        batch_size: usize,
        drops: bool,
        seed: Option<u64>,
    ) -> Result<Self> {
        let mut hasher = Xxh3Default::new();
        let (members, cuts, drops) = match buckets {
            Buckets::Aspect(AspectBuckets { sizes, members }) => {
                sizes.iter().for_each(|&(height, width)| hasher.update([height, width].as_bytes()));
                let (members, counts) = members.clone().unwrap_or_default();
                (members, counts.into_iter().map(|count| (count, batch_size)).collect(), drops)
            }
            Buckets::Length(buckets) => {
                hasher.update(buckets.lengths.as_bytes());
                (buckets.members.clone(), buckets.cut(batch_size), false)
            }
        };
        if members.len() as u64 != samples {
            let cause =
                format!("the buckets are of {} samples, and the dataset has {samples}", members.len());
            return Err(Error::usage(
                cause,
                "give them a column of this very dataset, after any `take` or split",
            ));
        }
        let (mut start, mut len, are_by_length) = (0, 0, matches!(buckets, Buckets::Length(_)));
        let bucket = |(count, batch_size): (usize, usize)| {
            let bucket = Bucket { members: start..start + count, batch_size, first_batch: len };
            let batches = if drops { count / batch_size } else { count.div_ceil(batch_size) } as u64;
            hasher.update([count as u64, batch_size as u64, batches].as_bytes());
            (start, len) = (start + count, len + batches);
            bucket
        };
        let buckets = cuts.into_iter().map(bucket).collect();
        let hash = hash(hasher.digest(), xxh3_64(members.as_bytes()));
        Ok(Self { members, buckets, len, seed, are_by_length, hash })
    }

    /// Counts the samples in buckets that have no batch, and that therefore never come.
    pub(crate) fn samples_never_drawn(&self) -> usize {
        let ends = self.buckets.iter().skip(1).map(|next| next.first_batch).chain([self.len]);
        self.buckets
            .iter()
            .zip(ends)
            .filter(|(bucket, end)| bucket.first_batch == *end)
            .map(|(it, _)| it.members.len())
            .sum()
    }

    /// Returns the batch at a position of the run.
    pub(crate) fn at(&self, position: u64) -> BucketBatch {
        let (epoch, index) = (position / self.len, position % self.len);
        let shuffled =
            |seed| Permutation::new(self.len, Random::new(RngDomain::BatchOrder, &[seed, epoch])).get(index);
        let number = self.seed.map_or(index, shuffled);
        let bucket = self.buckets.partition_point(|bucket| bucket.first_batch <= number) - 1;
        let Bucket { members, batch_size, first_batch } = &self.buckets[bucket];
        let start = (number - first_batch) as usize * batch_size;
        BucketBatch { bucket, epoch, places: start..members.len().min(start + batch_size) }
    }

    /// Returns where a batch's samples are among all members.
    pub(crate) fn members_of(&self, batch: &BucketBatch) -> impl Iterator<Item = usize> + use<> {
        let members = self.buckets[batch.bucket].members.clone();
        let random = |seed| Random::new(RngDomain::Bucket, &[seed, batch.epoch, batch.bucket as u64]);
        let order = self.seed.map(|seed| Permutation::new(members.len() as u64, random(seed)));
        batch
            .places
            .clone()
            .map(move |at| members.start + order.as_ref().map_or(at, |it| it.get(at as u64) as usize))
    }

    /// Returns the number of a member in the dataset.
    pub(crate) fn sample(&self, member: usize) -> u64 {
        self.members[member].into()
    }

    /// Returns the members that may stand in for one of a bucket. Where it has too few good ones, any picture can be
    /// cut to its size, and any shorter sample fits its budget. The last bucket has only longer ones to turn to.
    pub(crate) fn stand_ins(&self, bucket: usize, looks_further: bool) -> Range<usize> {
        let own = self.buckets[bucket].members.clone();
        match (looks_further, self.are_by_length) {
            (false, _) => own,
            (true, true) if own.end < self.members.len() => own.start..self.members.len(),
            (true, true) => self.buckets[bucket.saturating_sub(1)].members.start..own.end,
            (true, false) => 0..self.members.len(),
        }
    }
}
