//! The usual ways of packing RGBX pixels, with AVX2.

use std::arch::x86_64::*;

use tarfeed_jpeg::Format;
use zerocopy::transmute;

use super::{Conversion, Normalisation, Packer, planes};
use tarfeed_base::value::array::DType;

#[target_feature(enable = "avx2")]
pub(super) fn write(packer: &mut Packer, first: usize, pixels: &[u8]) {
    let done = match (packer.format, packer.conversion) {
        (Format::Rgbx, None) => interleaved_bytes(pixels, &mut packer.row[3 * first..]),
        (Format::Rgbx, Some(Conversion { planar: true, element_size: 1, .. })) => {
            planar_bytes(pixels, planes(packer.row, first))
        }
        (Format::Rgbx, Some(Conversion { planar: true, formula: Some(formula), .. })) => {
            formula.write(first, pixels, packer.row)
        }
        _ => 0,
    };
    let rest = &pixels[done * packer.format.pixel_size()..];
    if !rest.is_empty() {
        packer.look_up(first + done, rest);
    }
}

/// Writes RGB bytes. Like the others, it leaves the pixels that fill no vector, and returns how many it wrote.
#[target_feature(enable = "avx2")]
fn interleaved_bytes(pixels: &[u8], row: &mut [u8]) -> usize {
    let close_up =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
    let eights = pixels.as_chunks::<32>().0;
    for (eight, output) in eights.iter().zip(row.as_chunks_mut::<24>().0) {
        let halves = _mm256_shuffle_epi8(transmute!(*eight), close_up);
        let bytes: [u8; 32] =
            transmute!(_mm256_permutevar8x32_epi32(halves, _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0)));
        output.copy_from_slice(&bytes[..24]);
    }
    eights.len() * 8
}

#[target_feature(enable = "avx2")]
fn planar_bytes(pixels: &[u8], [reds, greens, blues]: [&mut [u8]; 3]) -> usize {
    let by_channel =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 0, 0, 0, 0));
    let in_order = |fours| -> [u8; 32] {
        transmute!(_mm256_permutevar8x32_epi32(fours, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
    };
    let blocks = pixels.as_chunks::<128>().0;
    let outputs =
        reds.as_chunks_mut().0.iter_mut().zip(greens.as_chunks_mut().0).zip(blues.as_chunks_mut().0);
    for (block, ((red, green), blue)) in blocks.iter().zip(outputs) {
        let block: [__m256i; 4] = transmute!(*block);
        let sorted = |n: usize| _mm256_shuffle_epi8(block[n], by_channel);
        let (a, b, c, d) = (sorted(0), sorted(1), sorted(2), sorted(3));
        let (first, second) = (_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d));
        *red = in_order(_mm256_unpacklo_epi64(first, second));
        *green = in_order(_mm256_unpackhi_epi64(first, second));
        *blue = in_order(_mm256_unpacklo_epi64(_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)));
    }
    blocks.len() * 32
}

/// A reciprocal as the sum of two floats. Multiplying by that nearly always rounds as dividing does, and is faster.
#[derive(Clone, Copy, Debug)]
struct Reciprocal(f32, f32);

impl Reciprocal {
    fn of(divisor: f32) -> Self {
        let exact = 1.0 / f64::from(divisor);
        Self(exact as f32, (exact - f64::from(exact as f32)) as f32)
    }

    #[inline]
    #[target_feature(enable = "avx2,fma")]
    fn times(self, values: __m256) -> __m256 {
        _mm256_fmadd_ps(values, _mm256_set1_ps(self.0), _mm256_mul_ps(values, _mm256_set1_ps(self.1)))
    }
}

/// Computes planes of floats. It exists only where the CPU can run it, and it gives every bit of the table.
#[derive(Clone, Debug)]
pub(crate) struct Formula {
    dtype: DType,
    mean: [f32; 3],
    scale: [Reciprocal; 3],
}

impl Formula {
    pub(super) fn is_supported() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
    }

    pub(crate) fn exact(normalisation: Normalisation) -> Option<Self> {
        let Normalisation { dtype, mean, std } = normalisation;
        let formula = Self::is_supported().then_some(Self { dtype, mean, scale: std.map(Reciprocal::of) })?;
        let greys: Vec<u8> = (0..=u8::MAX).flat_map(|byte| [byte; 4]).collect();
        let table = normalisation.table(3);
        let mut computed = vec![0; table.len()];
        formula.write(0, &greys, &mut computed);
        (computed == table).then_some(formula)
    }

    fn write(&self, first: usize, pixels: &[u8], row: &mut [u8]) -> usize {
        // SAFETY: only `exact` makes a `Self`, and only if the CPU has these instructions.
        unsafe { self.write_with_fma(first, pixels, row) }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn write_with_fma(&self, first: usize, pixels: &[u8], row: &mut [u8]) -> usize {
        let eights = pixels.as_chunks::<32>().0;
        match self.dtype {
            DType::F32 => {
                self.fill(eights, planes(row, 4 * first), |floats| -> [u8; 32] { transmute!(floats) })
            }
            DType::F16 => self.fill(eights, planes(row, 2 * first), |floats| -> [u8; 16] {
                transmute!(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(floats))
            }),
            DType::BF16 => self.fill(eights, planes(row, 2 * first), |floats| to_bfloat16(floats)),
            _ => return 0,
        }
        eights.len() * 8
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn fill<const N: usize>(
        &self,
        eights: &[[u8; 32]],
        planes: [&mut [u8]; 3],
        store: impl Fn(__m256) -> [u8; N],
    ) {
        let unit = Reciprocal::of(255.0);
        for (channel, plane) in planes.into_iter().enumerate() {
            let (mean, scale) = (_mm256_set1_ps(self.mean[channel]), self.scale[channel]);
            let byte = |pixel: i32| (4 * pixel + channel as i32) | !0xFF;
            let pick = _mm256_broadcastsi128_si256(_mm_setr_epi32(byte(0), byte(1), byte(2), byte(3)));
            for (eight, output) in eights.iter().zip(plane.as_chunks_mut().0) {
                let values = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(transmute!(*eight), pick));
                *output = store(scale.times(_mm256_sub_ps(unit.times(values), mean)));
            }
        }
    }
}

/// Returns the upper halves, rounded to nearest and then to even.
#[inline]
#[target_feature(enable = "avx2")]
fn to_bfloat16(floats: __m256) -> [u8; 16] {
    let bits = _mm256_castps_si256(floats);
    let is_odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
    let upper =
        _mm256_srli_epi32::<16>(_mm256_add_epi32(_mm256_add_epi32(bits, is_odd), _mm256_set1_epi32(0x7FFF)));
    transmute!(_mm_packus_epi32(_mm256_castsi256_si128(upper), _mm256_extracti128_si256::<1>(upper)))
}
