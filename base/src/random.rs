//! The generator behind every random choice: SplitMix64, started from a hash of what is being decided.
//!
//! Saved positions depend on its exact output, so it must never change.

/// What a draw is for. It keeps the draws of one domain unrelated to those of another.
#[derive(Clone, Copy)]
pub enum RngDomain {
    /// The permutation of all samples.
    FullShuffle = 1,
    /// The crop and the flip of an output.
    Augmentation = 2,
    /// The order of shards in a window shuffle.
    ShardShuffle = 3,
    /// The order within a window.
    WindowShuffle = 4,
    /// The sample that replaces a bad one.
    Substitute = 5,
    /// The order of the runs of neighbours in a shard.
    RunShuffle = 6,
    /// The seed that a `map` gets.
    MapSeed = 7,
    /// Whether a subsample keeps a sample.
    Subsample = 8,
    /// Which part of a mix comes next.
    Mix = 9,
    /// The order of one part of a mix.
    MixedPart = 10,
    /// The order of a stream's shards or parts.
    StreamOrder = 11,
    /// The shuffle buffer that a loader puts after a stream.
    SourceBuffer = 12,
    /// The buffer of a `shuffle` stage.
    Buffer = 13,
    /// The order in which `pack` writes samples.
    Packing = 14,
    /// The order within a block of a mix.
    MixedBlock = 15,
    /// The steps of augmentation after a crop.
    Step = 16,
    /// The order of an epoch's batches, when there are buckets.
    BatchOrder = 17,
    /// The order of one bucket's samples.
    Bucket = 18,
    /// Which documents share a packed row, and the order of the rows.
    Sequences = 19,
    /// The parts of a random split.
    Split = 20,
    /// Where a window of sound or a clip of video starts.
    Start = 21,
}

const GOLDEN_GAMMA: u64 = 0x9E37_79B9_7F4A_7C15;

/// Scrambles a number, as SplitMix64 does its state.
pub fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ (value >> 31)
}

/// Returns a hash of two numbers, in which their order counts.
pub fn hash(first: u64, second: u64) -> u64 {
    mix(mix(first).wrapping_add(GOLDEN_GAMMA) ^ second)
}

/// What the random choices about one sample follow from: the seed, the epoch, and which sample it is.
#[derive(Clone, Copy)]
pub struct SampleSeed(pub [u64; 3]);

impl SampleSeed {
    /// Returns the generator for one choice about the sample. `subject` tells the choices of a domain apart.
    pub fn random(self, domain: RngDomain, subject: u64) -> Random {
        let Self([seed, epoch, sample]) = self;
        Random::new(domain, &[seed, epoch, sample, subject])
    }
}

/// A seeded generator.
pub struct Random(u64);

impl Random {
    /// Returns the generator for a domain and the parts of a seed. The parts are hashed in turn, not summed, so seed 1
    /// in epoch 2 is unrelated to seed 2 in epoch 1.
    pub fn new(domain: RngDomain, parts: &[u64]) -> Self {
        Self(parts.iter().fold(mix(domain as u64), |hash, &part| mix(hash.wrapping_add(GOLDEN_GAMMA) ^ part)))
    }

    /// Returns the next 64 bits.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_GAMMA);
        mix(self.0)
    }

    /// Returns a number that is uniform in `0..bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// Returns a number that is uniform from `low` to `high`.
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * ((self.bits() >> 11) as f64 / (1_u64 << 53) as f64)
    }

    /// Returns true with the probability `p`.
    pub fn happens(&mut self, p: f64) -> bool {
        self.between(0.0, 1.0) < p
    }

    /// Returns one of some items, of which there must be at least one.
    pub fn choice<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u64) as usize]
    }

    /// Puts some items in a random order, by the method of Fisher and Yates.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).rev().for_each(|last| items.swap(last, self.below(last as u64 + 1) as usize));
    }

    /// Returns a number whose logarithm is uniform. `libm` gives the same bits on every machine, which the system's
    /// `exp` and `log` need not.
    pub fn log_uniform(&mut self, (low, high): (f64, f64)) -> f64 {
        libm::exp(self.between(libm::log(low), libm::log(high)))
    }

    /// Returns a standard normal number, by the method of Box and Muller.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * libm::log(self.between(1.0, 0.0))).sqrt()
            * libm::cos(self.between(0.0, std::f64::consts::TAU))
    }
}
