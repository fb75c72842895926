//! Affine warps, with Pillow's coordinates and filters, in fixed-point numbers.

use std::sync::LazyLock;

use crate::image::affine::Affine;
use crate::image::picture::front;
use crate::image::transform::Interpolation;
use tarfeed_base::error::Result;

/// The bits of a coordinate's fraction.
const FRACTION_BITS: u32 = 16;
/// A filter has weights for 256 places between two pixels.
const PHASE_BITS: u32 = 8;
const WEIGHT_BITS: u32 = 14;
/// The bits that are dropped after the pass across, so that its sums of bytes fit 16 bits.
pub(super) const ACROSS_SHIFT: u32 = 8;
pub(super) const DOWN_SHIFT: u32 = 2 * WEIGHT_BITS - ACROSS_SHIFT;
/// The repeated pixels around a source, which its outer taps read.
const MARGIN: usize = 3;

/// The weights of four neighbours, for each place between the middle two.
type Filter = [[i16; 4]; 1 << PHASE_BITS];

static BILINEAR: LazyLock<Filter> = LazyLock::new(|| filter(|d| [0.0, d, 0.0]));
/// Pillow warps with the cubic of parameter -1, though it resizes with that of -0.5.
static BICUBIC: LazyLock<Filter> =
    LazyLock::new(|| filter(|d| [d * (-1.0 + d * (2.0 - d)), d * (1.0 + d * (1.0 - d)), d * d * (d - 1.0)]));

/// Tabulates a filter from its first, third and fourth weights. The second makes the sum exactly one.
fn filter(weights: impl Fn(f64) -> [f64; 3]) -> Filter {
    std::array::from_fn(|phase| {
        let exact = weights(phase as f64 / f64::from(1 << PHASE_BITS));
        let [first, third, fourth] =
            exact.map(|weight| (weight * f64::from(1 << WEIGHT_BITS)).round() as i16);
        [first, (1 << WEIGHT_BITS) - first - third - fourth, third, fourth]
    })
}

/// Where each pixel of a result comes from, and how it is made there.
#[derive(Clone, Copy)]
pub(in crate::image) struct Warp {
    /// The source of the first pixel's centre, and the steps for one pixel across and one down.
    pub(super) first: [i64; 2],
    pub(super) across: [i64; 2],
    pub(super) down: [i64; 2],
    pub(super) filter: Option<&'static Filter>,
}

/// The 4 x 4 pixels around a place, and their weights.
#[derive(Clone, Copy)]
pub(super) struct Taps<'a, P> {
    /// The pixels from the upper left one to the lower right one, in rows that begin `stride` apart.
    pub(super) pixels: &'a [P],
    pub(super) stride: usize,
    pub(super) across: &'a [i16; 4],
    pub(super) down: &'a [i16; 4],
}

impl<P: Copy> Taps<'_, P> {
    /// Returns the weighted sum of one channel, rounded down as Pillow does.
    #[inline]
    pub(super) fn blend(self, channel: impl Fn(P) -> i32) -> i64 {
        let row = |y: usize| -> i32 {
            let pixels = self.pixels[y * self.stride..][..4].iter().zip(self.across);
            pixels.map(|(&pixel, &weight)| channel(pixel) * i32::from(weight)).sum()
        };
        (0..4).map(|y| i64::from(row(y) >> ACROSS_SHIFT) * i64::from(self.down[y])).sum::<i64>() >> DOWN_SHIFT
    }
}

impl Warp {
    pub(in crate::image) fn new(source: Affine, filter: Interpolation) -> Self {
        // The bound keeps every sum within 64 bits. It is far outside any picture.
        let fixed =
            |value: f64| (value.clamp(-1e9, 1e9) * f64::from(1 << FRACTION_BITS) + 0.5).floor() as i64;
        let (Affine([a, b, _, d, e, _]), (x, y)) = (source, source.apply((0.5, 0.5)));
        let filter = match filter {
            Interpolation::Nearest => None,
            Interpolation::Bilinear => Some(&*BILINEAR),
            _ => Some(&*BICUBIC),
        };
        Self { first: [x, y].map(fixed), across: [a, d].map(fixed), down: [b, e].map(fixed), filter }
    }

    pub(super) fn is_nearest(self) -> bool {
        self.filter.is_none()
    }

    /// Fills `result` with what `at` gives for each place inside the source, and with `fill` elsewhere.
    #[inline(always)]
    fn each<P: Copy>(
        self,
        (width, height): (usize, usize),
        fill: P,
        result: &mut [P],
        at: impl Fn(usize, usize) -> P,
    ) {
        let (right, bottom) = (width << FRACTION_BITS, height << FRACTION_BITS);
        for (number, row) in (0..).zip(result.chunks_exact_mut(width)) {
            let [mut x, mut y] = [0, 1].map(|axis| self.first[axis] + number * self.down[axis]);
            for pixel in row {
                let is_inside = (x as usize) < right && (y as usize) < bottom;
                *pixel = if is_inside { at(x as usize, y as usize) } else { fill };
                (x, y) = (x + self.across[0], y + self.across[1]);
            }
        }
    }

    pub(super) fn pick<P: Copy>(self, source: &[P], size: (usize, usize), fill: P, result: &mut [P]) {
        self.each(size, fill, result, |x, y| source[(y >> FRACTION_BITS) * size.0 + (x >> FRACTION_BITS)]);
    }

    /// Warps a source from [`with_margins`]. `blend` makes one pixel.
    #[inline(always)]
    pub(super) fn interpolate<P: Copy>(
        self,
        source: &[P],
        size: (usize, usize),
        fill: P,
        result: &mut [P],
        blend: impl Fn(Taps<P>) -> P,
    ) {
        let (filter, stride) = (self.filter.unwrap_or(&BILINEAR), size.0 + 2 * MARGIN);
        // The first tap is a pixel and a half before the place, which is rounded to the nearest phase.
        let to_first = ((2 * MARGIN - 3) << (FRACTION_BITS - 1)) + (1 << (FRACTION_BITS - PHASE_BITS - 1));
        self.each(
            size,
            fill,
            result,
            #[inline(always)]
            |x, y| {
                let (x, y) = (x + to_first, y + to_first);
                let weights = |at: usize| &filter[(at >> (FRACTION_BITS - PHASE_BITS)) % filter.len()];
                let pixels =
                    &source[(y >> FRACTION_BITS) * stride + (x >> FRACTION_BITS)..][..3 * stride + 4];
                blend(Taps { pixels, stride, across: weights(x), down: weights(y) })
            },
        );
    }

    /// Warps one channel of 16 bits.
    pub(in crate::image) fn apply_deep(
        self,
        plane: &mut [u16],
        size: (usize, usize),
        fill: u16,
    ) -> Result<()> {
        if self.is_nearest() {
            let source = tarfeed_base::room::collected(plane.len(), plane.iter().copied())?;
            self.pick(&source, size, fill, plane);
        } else {
            let blend = |taps: Taps<u16>| taps.blend(i32::from).clamp(0, u16::MAX.into()) as u16;
            self.interpolate(with_margins(plane, size, &mut Vec::new())?, size, fill, plane, blend);
        }
        Ok(())
    }
}

/// Returns a copy of a picture in which the outer pixels are repeated all round.
pub(super) fn with_margins<'a, P: Copy + Default>(
    pixels: &[P],
    (width, height): (usize, usize),
    buffer: &'a mut Vec<P>,
) -> Result<&'a [P]> {
    let stride = width + 2 * MARGIN;
    let copy = front(buffer, stride * (height + 2 * MARGIN))?;
    for (y, row) in copy.chunks_exact_mut(stride).enumerate() {
        let source = &pixels[y.saturating_sub(MARGIN).min(height - 1) * width..][..width];
        row[..MARGIN].fill(source[0]);
        row[MARGIN..][..width].copy_from_slice(source);
        row[MARGIN + width..].fill(source[width - 1]);
    }
    Ok(copy)
}
