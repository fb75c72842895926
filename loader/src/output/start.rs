//! Where a window of sound or a clip of video starts.

use tarfeed_base::random::{RngDomain, SampleSeed};

/// Which part is kept of something that is too long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// Its beginning.
    #[default]
    Beginning,
    /// Its middle.
    Center,
    /// Any part, all equally likely.
    Random,
}

impl Start {
    /// Returns which of the possible starts is taken, as a share of them in units of 2⁻⁶⁴.
    pub(super) fn draw(self, seed: SampleSeed, output: u64) -> u64 {
        match self {
            Self::Beginning => 0,
            Self::Center => u64::MAX / 2,
            Self::Random => seed.random(RngDomain::Start, output).bits(),
        }
    }
}
