//! The operations of a picture's plan. All their numbers have been drawn, so any device can execute them.

use std::sync::Arc;

use tarfeed_jpeg::Rect;

use super::affine::Affine;
use super::transform::Interpolation;
use tarfeed_base::error::Result;

/// The largest factor for a blend, which keeps its fixed-point products within 32 bits.
pub(super) const MAX_FACTOR: f64 = 100.0;
/// The largest side of a blur's kernel.
pub(super) const MAX_KERNEL: u32 = 255;

/// A picture's bytes, `[height, width, channels]`, as a function gets them.
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Pixels<'a> {
    pub bytes: &'a mut [u8],
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

pub(super) type Callback = Arc<dyn Fn(Pixels, u64) -> Result<()> + Send + Sync>;

/// One change to a picture that has the output's size. A factor of 1 changes nothing, as in Pillow's `ImageEnhance`.
#[derive(Clone)]
pub(super) enum Op {
    /// Paints all that is outside the rectangle.
    Pad(Rect, [u8; 3]),
    Curve(Curve),
    /// Blends with the mean brightness.
    Contrast(f32),
    /// Stretches each channel to the full range.
    AutoContrast,
    /// Flattens each channel's histogram.
    Equalize,
    /// Blends each pixel with its brightness.
    Saturation(f32),
    /// Adds to a hue that has 256 steps.
    Hue(u8),
    /// Blends with a smoothed copy.
    Sharpness(f32),
    Blur {
        kernel: (u32, u32),
        sigma: f64,
    },
    /// Takes each pixel from where `source` says, or from `fill` if that is outside.
    Warp {
        source: Affine,
        filter: Interpolation,
        fill: [u8; 3],
    },
    /// Calls the user's function with a seed.
    Call(Callback, u64),
    /// Overwrites finished elements. No other operation comes after one of these.
    Erase(Rect, Patch),
}

/// A change to each value that does not depend on the picture.
#[derive(Clone, Copy)]
pub(super) enum Curve {
    /// Blends with black.
    Brightness(f32),
    /// Keeps this many upper bits.
    Posterize(u8),
    /// Inverts the values from this one on.
    Solarize(u16),
    /// Adds to the values below 128.
    SolarizeAdd(u8),
}

impl Curve {
    pub(super) const INVERT: Self = Self::Solarize(0);

    pub(super) fn solarize(threshold: f64) -> Self {
        Self::Solarize(threshold.ceil() as u16)
    }
}

/// What an erased rectangle holds.
#[derive(Clone, Copy)]
pub(super) enum Patch {
    Constant([f32; 3]),
    /// Standard normal numbers, from this seed.
    Noise(u64),
}
