//! A shuffle of `0..len` that is computed one element at a time, in constant memory.

use tarfeed_base::random::{Random, mix};

const ROUNDS: usize = 8;
/// The fewest bits that are permuted. A network over fewer reaches too few of the possible orders.
const MIN_BITS: u32 = 6;

/// A seeded permutation. A Feistel network permutes the next power of two; values past the end are sent through it
/// again.
pub(crate) struct Permutation {
    len: u64,
    bits: u32,
    keys: [u64; ROUNDS],
}

impl Permutation {
    pub(crate) fn new(len: u64, mut random: Random) -> Self {
        let bits = (u64::BITS - len.saturating_sub(1).leading_zeros()).max(MIN_BITS);
        Self { len, bits, keys: std::array::from_fn(|_| random.bits()) }
    }

    /// Returns the value at `index`, which must be below the length.
    pub(crate) fn get(&self, index: u64) -> u64 {
        let mut value = self.scramble(index);
        while value >= self.len {
            value = self.scramble(value);
        }
        value
    }

    fn scramble(&self, value: u64) -> u64 {
        let low_bits = self.bits / 2;
        let (low_mask, high_mask) = ((1 << low_bits) - 1, (1 << (self.bits - low_bits)) - 1);
        let (mut high, mut low) = (value >> low_bits, value & low_mask);
        for &[first, second] in self.keys.as_chunks().0 {
            high = high.wrapping_add(mix(low ^ first)) & high_mask;
            low = low.wrapping_add(mix(high ^ second)) & low_mask;
        }
        high << low_bits | low
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use tarfeed_base::random::RngDomain;

    fn shuffled(len: u64, seed: u64) -> Vec<u64> {
        let permutation = Permutation::new(len, Random::new(RngDomain::FullShuffle, &[seed]));
        (0..len).map(|index| permutation.get(index)).collect()
    }

    #[test]
    fn holds_every_value_once() {
        for len in (1..200).chain([255, 256, 257, 4097, 50_000]) {
            let mut values = shuffled(len, len);
            values.sort_unstable();
            assert!(values.into_iter().eq(0..len), "{len}");
        }
    }

    #[test]
    fn all_orders_of_a_few_values_are_about_as_likely() {
        let mut counts = HashMap::new();
        for seed in 0..24_000 {
            *counts.entry(shuffled(4, seed)).or_insert(0.0) += 1.0;
        }
        let chi_squared: f64 = counts.values().map(|count| (count - 1000.0_f64).powi(2) / 1000.0).sum();
        // With 23 degrees of freedom, a fair shuffle passes 50 once in a thousand tries.
        assert!(counts.len() == 24 && chi_squared < 50.0, "{chi_squared}");
    }

    #[test]
    fn neighbours_land_far_apart() {
        let values = shuffled(100_000, 0);
        let distance: u64 = values.windows(2).map(|pair| pair[0].abs_diff(pair[1])).sum();
        // Two independent uniform values are a third of the range apart on average.
        assert!((distance / 100_000).abs_diff(33_333) < 300);
    }

    #[test]
    fn works_at_the_largest_lengths() {
        let permutation = Permutation::new(u64::MAX, Random::new(RngDomain::FullShuffle, &[0]));
        assert_ne!(permutation.get(0), permutation.get(u64::MAX - 1));
    }
}
