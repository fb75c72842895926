//! From coefficients to pixels: the inverse DCT, chroma upsampling and colour conversion.
//!
//! `scalar` says what each computes, which is libjpeg-turbo's arithmetic to the bit. The others give the same bytes.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;

/// The number of pixels in whose multiples rows are upsampled and converted.
pub(crate) const PIXELS_AT_ONCE: usize = 32;

/// Frequencies in the order that pairs those which are multiplied and added together.
const PAIRED: [usize; 8] = [0, 4, 2, 6, 1, 3, 5, 7];

/// One dimension of the inverse DCT. Output `n` is `EVEN[n] + ODD[n]`, and output `7 - n` their difference.
/// These weigh the frequencies 0, 4, 2 and 6.
const EVEN: [[i16; 4]; 4] = [
    [8192, 8192, 10703, 4433],
    [8192, -8192, 4433, -10704],
    [8192, -8192, -4433, 10704],
    [8192, 8192, -10703, -4433],
];
/// The weights of the frequencies 1, 3, 5 and 7.
const ODD: [[i16; 4]; 4] = [
    [11363, 9633, 6437, 2260],
    [9633, -2259, -11362, -6436],
    [6437, -11362, 2261, 9633],
    [2260, -6436, 9633, -11363],
];
/// Bits that are rounded away after the pass down the columns, and after the one along the rows.
const FIRST_SHIFT: i32 = 11;
const SECOND_SHIFT: i32 = 18;
/// The limit on values between the passes. Photos stay under 5,000. From here on, libjpeg-turbo's sums overflow,
/// each CPU's in its own way.
const IDCT_OVERFLOW_LIMIT: u16 = 1 << 14;

/// Colour weights over 2^15: of Cb and Cr in green, of twice Cr in red, and of twice Cb in blue.
const GREEN: [i16; 2] = [-11277, -23401];
const RED: i16 = 22970;
const BLUE: i16 = 29033;

/// Returns where a block keeps the coefficient at `PAIRED[row]` and `PAIRED[column]`: two rows are interleaved.
const fn slot(row: usize, column: usize) -> usize {
    row / 2 * 16 + column * 2 + row % 2
}

/// Where a block keeps each coefficient, in the order of a file.
pub(crate) const SLOT_OF_ZIGZAG: [u8; 64] = {
    let mut slots = [0; 64];
    let mut n = 0;
    while n < 64 {
        let (y, x) = (PAIRED[n / 8], PAIRED[n % 8]);
        // The zigzag goes along diagonals, and its second half mirrors the first.
        let is_mirrored = x + y > 7;
        let (y, x) = if is_mirrored { (7 - y, 7 - x) } else { (y, x) };
        let index = (x + y) * (x + y + 1) / 2 + if (x + y) % 2 == 0 { x } else { y };
        slots[if is_mirrored { 63 - index } else { index }] = slot(n / 8, n % 8) as u8;
        n += 1;
    }
    slots
};

/// Coefficients or their quantisers, by [`slot`]. The DC is first.
#[derive(Clone, Copy, zerocopy::FromZeros)]
#[repr(C, align(32))]
pub(crate) struct Block(pub(crate) [i16; 64]);

impl Block {
    pub(crate) const ZERO: Self = Self([0; 64]);
}

/// What becomes of one block of every MCU.
pub(crate) struct Placement<'a> {
    pub(crate) quantiser: &'a Block,
    /// Where in the planes it goes for the first MCU, and how far that moves with each MCU across and down.
    pub(crate) origin: usize,
    pub(crate) across: usize,
    pub(crate) down: usize,
}

/// MCUs that lie side by side.
#[derive(Clone, Copy)]
pub(crate) struct Strip<'a> {
    pub(crate) blocks: &'a [Block],
    pub(crate) mcu_blocks: usize,
    /// The placements of the first blocks of an MCU. The others are not needed.
    pub(crate) placements: &'a [Placement<'a>],
    /// The column of the first MCU, among the MCUs that the planes hold.
    pub(crate) column: usize,
    pub(crate) row: usize,
    /// Bytes from one row of a plane to the next.
    pub(crate) stride: usize,
}

impl Strip<'_> {
    /// Calls `transform` with each block, its quantiser, and where its first sample goes.
    #[inline(always)]
    fn for_each(self, mut transform: impl FnMut(&Block, &Block, usize)) {
        for (mut number, place) in self.placements.iter().enumerate() {
            let mut offset = place.origin + self.column * place.across + self.row * place.down;
            while let Some(block) = self.blocks.get(number) {
                transform(block, place.quantiser, offset);
                (number, offset) = (number + self.mcu_blocks, offset + place.across);
            }
        }
    }
}

/// What is added to the sixteenths of an upsampled pair's left and right pixel.
#[derive(Clone, Copy)]
pub(crate) struct Rounding([u8; 2]);

impl Rounding {
    pub(crate) const ACROSS: Self = Self([4, 8]);
    pub(crate) const BOTH_WAYS: Self = Self([8, 7]);
}

/// Returns, for each `N` samples to upsample in both rows, those to their left, themselves, and those to their right.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn neighbours<'a, const N: usize>(
    near: &'a [u8],
    far: &'a [u8],
) -> impl Iterator<Item = [[&'a [u8; N]; 3]; 2]> {
    let shifted =
        |row: &'a [u8]| row.as_chunks().0.iter().zip(row[1..].as_chunks().0).zip(row[2..].as_chunks().0);
    shifted(near).zip(shifted(far)).map(|(((a, b), c), ((d, e), f))| [[a, b, c], [d, e, f]])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Scalar,
    /// AVX2, with BMI1, BMI2 and MOVBE, which came to CPUs with it.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
}

/// A set of kernels that this CPU can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernels(Kind);

macro_rules! dispatch {
    ($kernels:expr, $kernel:ident($($argument:expr),*)) => {
        match $kernels.0 {
            Kind::Scalar => scalar::$kernel($($argument),*),
            // SAFETY: only `fastest` makes this kind, and only if the CPU has it.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => unsafe { avx2::$kernel($($argument),*) },
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            Kind::Neon => unsafe { neon::$kernel($($argument),*) },
        }
    };
}

impl Kernels {
    /// The safe reference, which any CPU can run.
    pub const SCALAR: Self = Self(Kind::Scalar);

    /// Returns the AVX2 or NEON kernels, if the CPU has one of those.
    pub fn fastest() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("movbe")
        {
            return Self(Kind::Avx2);
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("neon") {
            return Self(Kind::Neon);
        }
        Self::SCALAR
    }

    pub(crate) fn has_bmi(self) -> bool {
        cfg!(target_arch = "x86_64") && self != Self::SCALAR
    }

    /// Dequantises and transforms blocks into `planes`. Returns false if one passed [`IDCT_OVERFLOW_LIMIT`].
    pub(crate) fn transform(self, strip: Strip, planes: &mut [u8]) -> bool {
        dispatch!(self, transform(strip, planes))
    }

    /// Doubles a row that is three parts `near` and one part `far`. Both have one more sample at each end.
    pub(crate) fn upsample(self, near: &[u8], far: &[u8], rounding: Rounding, output: &mut [u8]) {
        dispatch!(self, upsample(near, far, rounding, output));
    }

    pub(crate) fn to_rgbx(self, ycbcr: [&[u8]; 3], output: &mut [u8]) {
        dispatch!(self, to_rgbx(ycbcr, output));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_colour_follows_the_16_bit_weights_of_jfif() {
        let all: Vec<u8> = (0..=255).collect();
        let fixed = |weight: f64| (weight * 65536.0).round() as i32;
        let [red, green_cb, green_cr, blue] = [1.402, -0.34414, -0.71414, 1.772].map(fixed);
        for kernels in [Kernels::SCALAR, Kernels::fastest()] {
            for (y, cb) in
                [0, 1, 77, 128, 254, 255].into_iter().flat_map(|y| (0..=255).map(move |cb| (y, cb)))
            {
                let mut row = [0; 1024];
                kernels.to_rgbx([&[y; 256], &[cb; 256], &all], &mut row);
                for (cr, pixel) in (-128..).zip(row.chunks(4)) {
                    let cb = i32::from(cb) - 128;
                    let expected = [red * cr, green_cb * cb + green_cr * cr, blue * cb, 1 << 24]
                        .map(|sum| (i32::from(y) + ((sum + 32768) >> 16)).clamp(0, 255) as u8);
                    assert_eq!(pixel, expected, "{kernels:?} {y} {cb} {cr}");
                }
            }
        }
    }
}
