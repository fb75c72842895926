//! The generator behind every random choice: SplitMix64, started from a hash of what is being decided.
//!
//! Saved positions depend on its exact output, so it must never change.

/// Keeps the draws for one purpose unrelated to those for another.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    FullShuffle = 1,
    Augmentation = 2,
    ShardShuffle = 3,
    WindowShuffle = 4,
    Substitute = 5,
    RunShuffle = 6,
    MapSeed = 7,
    Subsample = 8,
    Mix = 9,
    MixedPart = 10,
    StreamOrder = 11,
    SourceBuffer = 12,
    Buffer = 13,
    Packing = 14,
    MixedBlock = 15,
}

const GOLDEN_GAMMA: u64 = 0x9E37_79B9_7F4A_7C15;

pub(super) fn mix(mut value: u64) -> u64 {
    value = (value ^ (value >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    value = (value ^ (value >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ (value >> 31)
}

pub(crate) fn hash(first: u64, second: u64) -> u64 {
    mix(mix(first).wrapping_add(GOLDEN_GAMMA) ^ second)
}

/// What the random choices about one sample follow from: the seed, the epoch, and which sample it is.
#[derive(Clone, Copy)]
pub(crate) struct Luck(pub(crate) [u64; 3]);

impl Luck {
    /// `subject` tells choices of a purpose apart.
    pub(crate) fn random(self, purpose: Purpose, subject: u64) -> Random {
        let Self([seed, epoch, sample]) = self;
        Random::new(purpose, &[seed, epoch, sample, subject])
    }
}

pub(crate) struct Random(u64);

impl Random {
    /// The parts are hashed in turn, not summed, so seed 1 in epoch 2 is unrelated to seed 2 in epoch 1.
    pub(crate) fn new(purpose: Purpose, parts: &[u64]) -> Self {
        Self(
            parts.iter().fold(mix(purpose as u64), |hash, &part| mix(hash.wrapping_add(GOLDEN_GAMMA) ^ part)),
        )
    }

    pub(crate) fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_GAMMA);
        mix(self.0)
    }

    /// Uniform in `0..bound`.
    pub(crate) fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(bound)) >> 64) as u64
    }

    /// Uniform from `low` to `high`.
    pub(crate) fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * ((self.next() >> 11) as f64 / (1_u64 << 53) as f64)
    }
}
