//! Overwrites rectangles of a finished image, whose values need not be those of any byte.

use std::sync::LazyLock;

use tarfeed_jpeg::Rect;

use super::op::{Op, Patch};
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

/// Executes the erasing among `ops` on an image that has its final layout and type.
pub(super) fn erase(ops: &[Op], spec: &Transform, image: &mut [u8]) {
    for op in ops {
        let &Op::Erase(rect, patch) = op else { continue };
        match spec.dtype {
            DType::U8 => paint(rect, patch, spec, image, |value| [value as u8]),
            DType::F16 => paint(rect, patch, spec, image, |value| f16::from_f32(value).to_ne_bytes()),
            DType::BF16 => paint(rect, patch, spec, image, |value| bf16::from_f32(value).to_ne_bytes()),
            _ => paint(rect, patch, spec, image, f32::to_ne_bytes),
        }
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
