//! The results that an indexed dataset's `cache` keeps.

use std::sync::OnceLock;

use crate::value::Sample;

const PAGE: u64 = 256;

type Page = Box<[OnceLock<Box<Sample>>]>;

/// Takes memory only around the samples that have been kept, and no lock to look one up.
pub(crate) struct Memo(Box<[OnceLock<Page>]>);

impl Memo {
    pub(crate) fn new(samples: u64) -> Self {
        Self((0..samples.div_ceil(PAGE)).map(|_| OnceLock::new()).collect())
    }

    pub(super) fn get(&self, number: u64) -> Option<&Sample> {
        Some(self.0[(number / PAGE) as usize].get()?[(number % PAGE) as usize].get()?)
    }

    pub(super) fn put(&self, number: u64, sample: Sample) {
        let page =
            self.0[(number / PAGE) as usize].get_or_init(|| (0..PAGE).map(|_| OnceLock::new()).collect());
        _ = page[(number % PAGE) as usize].set(Box::new(sample));
    }
}
