//! Overwrites rectangles of a finished image, whose values need not be those of any byte.

use std::sync::LazyLock;

use tarfeed_jpeg::Rect;

use super::op::{Op, Patch};
use super::plan::PicturePlan;
use super::transform::Transform;
use half::{bf16, f16};
use tarfeed_base::random::hash;
use tarfeed_base::value::array::DType;

const QUANTILE_BITS: usize = 12;

/// Equally likely values of the standard normal distribution. Noise picks from them, so it needs no arithmetic.
static QUANTILES: LazyLock<[f32; 1 << QUANTILE_BITS]> = LazyLock::new(|| {
    // Newton's method, from the quantile before.
    let mut x: f64 = -3.5;
    std::array::from_fn(|at| {
        let share = (at as f64 + 0.5) / f64::from(1 << QUANTILE_BITS);
        for _ in 0..8 {
            let density = libm::exp(-x * x / 2.0) / std::f64::consts::TAU.sqrt();
            x -= (libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0 - share) / density;
        }
        x as f32
    })
});

/// A rectangle that a device is to erase.
pub struct Erasure {
    /// The pixels that are overwritten.
    pub rect: Rect,
    /// What they become.
    pub filling: Filling,
}

impl Erasure {
    /// Returns what sets a whole image to zeros.
    pub fn of_all(spec: &Transform) -> Self {
        let (height, width) = spec.size.height_and_width();
        Self { rect: Rect::whole(width, height), filling: Filling::Constant([0; 3]) }
    }
}

/// What a device fills an erased rectangle with.
pub enum Filling {
    /// The bits of each channel's element.
    Constant([u32; 3]),
    /// Picks from [`Conversion::noise`](super::Conversion::noise), by this seed.
    Noise(u64),
}

/// Returns the bits of a value as an element of an image.
#[inline(always)]
fn element(dtype: DType, value: f32) -> u32 {
    match dtype {
        DType::U8 => (value as u8).into(),
        DType::F16 => f16::from_f32(value).to_bits().into(),
        DType::BF16 => bf16::from_f32(value).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// Returns the elements that noise picks from, for a device.
pub(super) fn noise_table(dtype: DType) -> Vec<u8> {
    QUANTILES
        .iter()
        .flat_map(|&value| element(dtype, value).to_le_bytes().into_iter().take(dtype.size()))
        .collect()
}

impl PicturePlan {
    /// Does its erasing on an image that has its final layout and type.
    pub fn erase(&self, spec: &Transform, image: &mut [u8]) {
        for (rect, patch) in self.patches() {
            let bits = |value| element(spec.dtype, value);
            match spec.dtype.size() {
                1 => paint(rect, patch, spec, image, |value| [bits(value) as u8]),
                2 => paint(rect, patch, spec, image, |value| (bits(value) as u16).to_ne_bytes()),
                _ => paint(rect, patch, spec, image, |value| bits(value).to_ne_bytes()),
            }
        }
    }

    /// Returns its erasing, in order, for a device to do.
    pub fn erasures(&self, spec: &Transform) -> impl Iterator<Item = Erasure> {
        self.patches().map(|(rect, patch)| {
            let filling = match patch {
                Patch::Constant(values) => Filling::Constant(values.map(|value| element(spec.dtype, value))),
                Patch::Noise(seed) => Filling::Noise(seed),
            };
            Erasure { rect, filling }
        })
    }

    fn patches(&self) -> impl Iterator<Item = (Rect, Patch)> {
        self.ops
            .iter()
            .filter_map(|op| if let &Op::Erase(rect, patch) = op { Some((rect, patch)) } else { None })
    }
}

fn paint<const SIZE: usize>(
    rect: Rect,
    patch: Patch,
    spec: &Transform,
    image: &mut [u8],
    element: impl Fn(f32) -> [u8; SIZE],
) {
    let (elements, channels, quantiles) = (image.as_chunks_mut().0, spec.channels(), &*QUANTILES);
    let (pixel_step, channel_step) =
        if spec.is_planar() { (1, elements.len() / channels) } else { (channels, 1) };
    let width = spec.size.height_and_width().1 as usize;
    for y in rect.top..rect.top + rect.height {
        let first = y as usize * width + rect.left as usize;
        for pixel in first..first + rect.width as usize {
            let values = match patch {
                Patch::Constant(values) => values,
                Patch::Noise(seed) => {
                    let bits = hash(seed, pixel as u64) as usize;
                    [0, 1, 2].map(|channel| quantiles[(bits >> (channel * QUANTILE_BITS)) % quantiles.len()])
                }
            };
            for (channel, value) in values.into_iter().enumerate().take(channels) {
                elements[pixel * pixel_step + channel * channel_step] = element(value);
            }
        }
    }
}
