//! The operations that the compiler cannot vectorise by itself, with AVX2. They give the bits of the plain ones.

use std::arch::x86_64::*;

use zerocopy::transmute;

use super::Pixel;
use super::warp::{ACROSS_SHIFT, DOWN_SHIFT, Taps, Warp};

#[target_feature(enable = "avx2")]
pub(super) fn warp(warp: Warp, source: &[Pixel], size: (usize, usize), fill: Pixel, result: &mut [Pixel]) {
    // From four pixels, the channels of the first or last two, side by side as 16-bit numbers.
    let first_two =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, -1, -1, -1, -1));
    let last_two = _mm256_or_si256(first_two, _mm256_set1_epi8(8));
    // From four weights, those of rows 0 and 2 for the lower half, and of rows 1 and 3 for the upper one.
    let by_half = _mm256_set_m128i(_mm_set1_epi32(0x0706_0302), _mm_set1_epi32(0x0504_0100));
    warp.interpolate(source, size, fill, result, |Taps { pixels, stride, across, down }| {
        assert!(pixels.len() >= 3 * stride + 4);
        let [near, far]: [i32; 2] = transmute!(*across);
        let rows = |y: usize| {
            // SAFETY: `pixels` was just seen to hold four rows of four, `stride` apart.
            let pair = unsafe {
                _mm256_loadu2_m128i(
                    pixels.as_ptr().add((y + 1) * stride).cast(),
                    pixels.as_ptr().add(y * stride).cast(),
                )
            };
            _mm256_add_epi32(
                _mm256_madd_epi16(_mm256_shuffle_epi8(pair, first_two), _mm256_set1_epi32(near)),
                _mm256_madd_epi16(_mm256_shuffle_epi8(pair, last_two), _mm256_set1_epi32(far)),
            )
        };
        let paired = _mm256_blend_epi16::<0xAA>(
            _mm256_srai_epi32::<{ ACROSS_SHIFT as i32 }>(rows(0)),
            _mm256_slli_epi32::<{ 16 - ACROSS_SHIFT as i32 }>(rows(2)),
        );
        let sums =
            _mm256_madd_epi16(paired, _mm256_shuffle_epi8(_mm256_set1_epi64x(transmute!(*down)), by_half));
        let sums = _mm_add_epi32(_mm256_castsi256_si128(sums), _mm256_extracti128_si256::<1>(sums));
        let words = _mm_packs_epi32(_mm_srai_epi32::<{ DOWN_SHIFT as i32 }>(sums), _mm_setzero_si128());
        _mm_cvtsi128_si32(_mm_packus_epi16(words, words)) as Pixel
    });
}

/// Looks up every byte in one table. It leaves the pixels that fill no vector, and returns those.
#[target_feature(enable = "avx2")]
pub(super) fn look_up<'a>(table: &[u8; 256], pixels: &'a mut [Pixel]) -> &'a mut [Pixel] {
    // A shuffle looks up 16 entries, and gives zero for a negative index. So each row holds its difference from the
    // one before, and a byte collects those of all rows up to its own, within its half of the table.
    let rows: [__m128i; 16] = transmute!(*table);
    let mut steps = [_mm256_setzero_si256(); 16];
    for (at, step) in steps.iter_mut().enumerate() {
        let before = if at % 8 == 0 { _mm_setzero_si128() } else { rows[at - 1] };
        *step = _mm256_broadcastsi128_si256(_mm_xor_si128(rows[at], before));
    }
    let (eights, rest) = pixels.as_chunks_mut::<8>();
    for eight in eights {
        let bytes: __m256i = transmute!(*eight);
        let mut index = _mm256_and_si256(bytes, _mm256_set1_epi8(0x7F));
        let (mut lower, mut upper) = (_mm256_setzero_si256(), _mm256_setzero_si256());
        for at in 0..8 {
            lower = _mm256_xor_si256(lower, _mm256_shuffle_epi8(steps[at], index));
            upper = _mm256_xor_si256(upper, _mm256_shuffle_epi8(steps[8 + at], index));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        *eight = transmute!(_mm256_blendv_epi8(lower, upper, bytes));
    }
    rest
}
