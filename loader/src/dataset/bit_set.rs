//! A set of sample numbers that takes little more than a bit for each sample.

use tarfeed_base::error::Result;
use tarfeed_base::room;

/// Counts are kept for blocks of this many words.
const BLOCK_WORDS: usize = 8;

/// The numbers below some bound that have been chosen, with quick ways to count them and to find the nth.
pub(super) struct BitSet {
    words: Vec<u64>,
    /// How many numbers come before each block.
    counts: Vec<u64>,
}

impl BitSet {
    pub(super) fn new(bound: u64, is_chosen: impl Fn(u64) -> bool) -> Result<Self> {
        let word = |start: u64| {
            (start..bound.min(start + 64)).fold(0, |word, n| word | u64::from(is_chosen(n)) << (n % 64))
        };
        room::collected(bound.div_ceil(64) as usize, (0..bound).step_by(64).map(word)).map(Self::of_words)
    }

    /// Returns the set of some numbers below `bound`, which may come in any order.
    pub(super) fn of(bound: u64, numbers: impl Iterator<Item = u64>) -> Result<Self> {
        let len = bound.div_ceil(64) as usize;
        let mut words = room::collected(len, std::iter::repeat_n(0, len))?;
        numbers.for_each(|number| words[(number / 64) as usize] |= 1 << (number % 64));
        Ok(Self::of_words(words))
    }

    fn of_words(words: Vec<u64>) -> Self {
        let before = |total: &mut u64, block| Some(std::mem::replace(total, *total + ones(block)));
        let counts = words.chunks(BLOCK_WORDS).chain([&[][..]]).scan(0, before).collect();
        Self { words, counts }
    }

    pub(super) fn count_below(&self, bound: u64) -> u64 {
        let word = ((bound / 64) as usize).min(self.words.len());
        let (block, part) =
            (word / BLOCK_WORDS, self.words.get(word).map_or(0, |bits| bits & ((1 << (bound % 64)) - 1)));
        self.counts[block] + ones(&self.words[block * BLOCK_WORDS..word]) + ones(&[part])
    }

    /// Returns the number that has `rank` others before it. There must be one.
    pub(super) fn get(&self, rank: u64) -> u64 {
        let block = self.counts.partition_point(|&before| before <= rank) - 1;
        let (mut word, mut rank) = (block * BLOCK_WORDS, rank - self.counts[block]);
        while let Some(rest) = rank.checked_sub(self.words[word].count_ones().into()) {
            (word, rank) = (word + 1, rest);
        }
        let bits = (0..rank).fold(self.words[word], |bits, _| bits & (bits - 1));
        64 * word as u64 + u64::from(bits.trailing_zeros())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u64> {
        self.words.iter().zip(0..).flat_map(|(&bits, word)| {
            let rests = std::iter::successors(Some(bits), |bits| Some(bits & bits.wrapping_sub(1)));
            rests.take_while(|&bits| bits != 0).map(move |bits| 64 * word + u64::from(bits.trailing_zeros()))
        })
    }
}

fn ones(words: &[u64]) -> u64 {
    words.iter().map(|word| u64::from(word.count_ones())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_of_the_numbers() {
        let mut rng = fastrand::Rng::with_seed(0);
        for bound in [0, 1, 63, 64, 65, 511, 512, 513, 1024, 5000] {
            for share in [0.0, 0.001, 0.5, 1.0] {
                let list: Vec<u64> = (0..bound).filter(|_| rng.f64() < share).collect();
                let set = BitSet::new(bound, |number| list.binary_search(&number).is_ok()).unwrap();
                assert!(set.iter().eq(list.iter().copied()));
                assert!((0..list.len()).all(|rank| set.get(rank as u64) == list[rank]));
                for limit in (0..bound + 70).chain([u64::MAX]) {
                    assert_eq!(set.count_below(limit), list.partition_point(|&number| number < limit) as u64);
                }
            }
        }
    }
}
