//! The kernels with AVX2.

use std::arch::x86_64::*;

use zerocopy::transmute;

use super::{
    BLUE, EVEN, FIRST_SHIFT, GREEN, IDCT_OVERFLOW_LIMIT, ODD, RED, Rounding, SECOND_SHIFT, Strip, neighbours,
};

/// Multiplies each pair of 16-bit numbers by two weights, and adds the products.
#[inline]
#[target_feature(enable = "avx2")]
fn weigh(pairs: __m256i, first: i16, second: i16) -> __m256i {
    _mm256_madd_epi16(pairs, _mm256_set1_epi32(i32::from(second) << 16 | i32::from(first as u16)))
}

/// Does eight transforms side by side, from four vectors of paired frequencies. Each vector of the result has two
/// outputs as 16-bit numbers: in each half, four of the one and then four of the other.
#[inline]
#[target_feature(enable = "avx2")]
fn inverse_dct<const SHIFT: i32>([a, b, c, d]: [__m256i; 4], level: i32) -> [__m256i; 4] {
    let start = _mm256_set1_epi32((level << SHIFT) + (1 << (SHIFT - 1)));
    let even = |n: usize| {
        let base = _mm256_add_epi32(weigh(a, EVEN[n][0], EVEN[n][1]), start);
        let swing = weigh(b, EVEN[n][2], EVEN[n][3]);
        (_mm256_add_epi32(base, swing), _mm256_sub_epi32(base, swing))
    };
    let outputs = |n: usize, even| {
        let odd = _mm256_add_epi32(weigh(c, ODD[n][0], ODD[n][1]), weigh(d, ODD[n][2], ODD[n][3]));
        (
            _mm256_srai_epi32::<SHIFT>(_mm256_add_epi32(even, odd)),
            _mm256_srai_epi32::<SHIFT>(_mm256_sub_epi32(even, odd)),
        )
    };
    let ((e0, e3), (e1, e2)) = (even(0), even(1));
    let ((o0, o7), (o1, o6), (o2, o5), (o3, o4)) =
        (outputs(0, e0), outputs(1, e1), outputs(2, e2), outputs(3, e3));
    [
        _mm256_packs_epi32(o0, o1),
        _mm256_packs_epi32(o2, o3),
        _mm256_packs_epi32(o4, o5),
        _mm256_packs_epi32(o6, o7),
    ]
}

/// Turns the first pass's rows into the second's pairs. The columns' paired order has done half of the work.
#[inline]
#[target_feature(enable = "avx2")]
fn transposed(rows: [__m256i; 4]) -> [__m256i; 4] {
    let [a, b, c, d]: [__m256; 4] = transmute!(rows);
    let (upper, lower) = (_mm256_shuffle_ps::<0x88>(a, b), _mm256_shuffle_ps::<0x88>(c, d));
    let (next_upper, next_lower) = (_mm256_shuffle_ps::<0xDD>(a, b), _mm256_shuffle_ps::<0xDD>(c, d));
    transmute!([
        _mm256_permute2f128_ps::<0x20>(upper, lower),
        _mm256_permute2f128_ps::<0x20>(next_upper, next_lower),
        _mm256_permute2f128_ps::<0x31>(upper, lower),
        _mm256_permute2f128_ps::<0x31>(next_upper, next_lower),
    ])
}

#[target_feature(enable = "avx2")]
pub(super) fn transform(strip: Strip, planes: &mut [u8]) -> bool {
    let by_rows =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    let span = strip.stride.saturating_mul(7).saturating_add(8);
    let mut magnitudes = _mm256_setzero_si256();
    strip.for_each(|block, quantiser, offset| {
        let block: [__m256i; 4] = transmute!(block.0);
        let quantiser: [__m256i; 4] = transmute!(quantiser.0);
        let scaled = |n: usize| _mm256_mullo_epi16(block[n], quantiser[n]);
        let rows = inverse_dct::<FIRST_SHIFT>([scaled(0), scaled(1), scaled(2), scaled(3)], 0);
        for row in rows {
            magnitudes = _mm256_or_si256(magnitudes, _mm256_abs_epi16(row));
        }
        let [a, b, c, d] = inverse_dct::<SECOND_SHIFT>(transposed(rows), 128);
        let left = _mm256_shuffle_epi8(_mm256_packus_epi16(a, b), by_rows);
        let right = _mm256_shuffle_epi8(_mm256_packus_epi16(c, d), by_rows);
        let rows: [f64; 8] =
            transmute!([_mm256_unpacklo_epi32(left, right), _mm256_unpackhi_epi32(left, right)]);
        let output = planes[offset..][..span].as_mut_ptr();
        for (row, y) in rows.into_iter().zip([0, 1, 4, 5, 2, 3, 6, 7]) {
            // SAFETY: `span` reaches to the end of the eighth row.
            unsafe { output.add(y * strip.stride).cast::<f64>().write_unaligned(row) };
        }
    });
    _mm256_testz_si256(magnitudes, _mm256_set1_epi16(IDCT_OVERFLOW_LIMIT.wrapping_neg() as i16)) == 1
}

#[target_feature(enable = "avx2")]
pub(super) fn upsample(near: &[u8], far: &[u8], Rounding(rounding): Rounding, output: &mut [u8]) {
    let thrice = |values| _mm256_mullo_epi16(values, _mm256_set1_epi16(3));
    for ([near, far], output) in neighbours::<16>(near, far).zip(output.as_chunks_mut::<32>().0) {
        let column = |at: usize| {
            let load = |row: [&[u8; 16]; 3]| _mm256_cvtepu8_epi16(transmute!(*row[at]));
            _mm256_add_epi16(thrice(load(near)), load(far))
        };
        let pixel = |beside, rounding: u8| {
            let sum = _mm256_add_epi16(thrice(column(1)), column(beside));
            _mm256_srli_epi16::<4>(_mm256_add_epi16(sum, _mm256_set1_epi16(rounding.into())))
        };
        *output =
            transmute!(_mm256_or_si256(pixel(0, rounding[0]), _mm256_slli_epi16::<8>(pixel(2, rounding[1]))));
    }
}

/// Returns the red, green and blue of 16 pixels, from 16-bit samples.
#[inline]
#[target_feature(enable = "avx2")]
fn colours(y: __m256i, cb: __m256i, cr: __m256i) -> [__m256i; 3] {
    let centred = |samples| _mm256_sub_epi16(samples, _mm256_set1_epi16(128));
    let (cb, cr) = (centred(cb), centred(cr));
    let scaled =
        |samples, weight| _mm256_mulhrs_epi16(_mm256_add_epi16(samples, samples), _mm256_set1_epi16(weight));
    let green = |pairs| {
        _mm256_srai_epi32::<15>(_mm256_add_epi32(
            weigh(pairs, GREEN[0], GREEN[1]),
            _mm256_set1_epi32(1 << 14),
        ))
    };
    let green =
        _mm256_packs_epi32(green(_mm256_unpacklo_epi16(cb, cr)), green(_mm256_unpackhi_epi16(cb, cr)));
    [_mm256_add_epi16(y, scaled(cr, RED)), _mm256_add_epi16(y, green), _mm256_add_epi16(y, scaled(cb, BLUE))]
}

#[target_feature(enable = "avx2")]
pub(super) fn to_rgbx([y, cb, cr]: [&[u8]; 3], output: &mut [u8]) {
    let (y, cb, cr) = (y.as_chunks::<32>().0, cb.as_chunks().0, cr.as_chunks().0);
    let (zero, opaque) = (_mm256_setzero_si256(), _mm256_set1_epi8(-1));
    // Unpacking works within halves, so groups of four pixels are dealt to the halves in turn.
    let load = |row: &[u8; 32]| {
        _mm256_permutevar8x32_epi32(transmute!(*row), _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7))
    };
    for (((y, cb), cr), output) in y.iter().zip(cb).zip(cr).zip(output.as_chunks_mut::<128>().0) {
        let (y, cb, cr) = (load(y), load(cb), load(cr));
        let (low, high) = (|row| _mm256_unpacklo_epi8(row, zero), |row| _mm256_unpackhi_epi8(row, zero));
        let (low, high) = (colours(low(y), low(cb), low(cr)), colours(high(y), high(cb), high(cr)));
        let bytes = |n: usize| _mm256_packus_epi16(low[n], high[n]);
        let (red, green, blue) = (bytes(0), bytes(1), bytes(2));
        let (low_rg, high_rg) = (_mm256_unpacklo_epi8(red, green), _mm256_unpackhi_epi8(red, green));
        let (low_bx, high_bx) = (_mm256_unpacklo_epi8(blue, opaque), _mm256_unpackhi_epi8(blue, opaque));
        *output = transmute!([
            _mm256_unpacklo_epi16(low_rg, low_bx),
            _mm256_unpackhi_epi16(low_rg, low_bx),
            _mm256_unpacklo_epi16(high_rg, high_bx),
            _mm256_unpackhi_epi16(high_rg, high_bx),
        ]);
    }
}
