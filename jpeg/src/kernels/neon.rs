//! The kernels with NEON.

use std::arch::aarch64::*;

use zerocopy::transmute;

use super::{
    BLUE, EVEN, FIRST_SHIFT, GREEN, IDCT_OVERFLOW_LIMIT, ODD, RED, Rounding, SECOND_SHIFT, Strip, neighbours,
};

/// Does four transforms side by side, from frequencies in paired order. The sums are not yet rounded.
#[inline]
#[target_feature(enable = "neon")]
fn inverse_dct(frequencies: [int16x4_t; 8]) -> [int32x4_t; 8] {
    let weigh = |first: usize, weights: &[i16]| {
        let mut sum = vmull_n_s16(frequencies[first], weights[0]);
        for n in 1..weights.len() {
            sum = vmlal_n_s16(sum, frequencies[first + n], weights[n]);
        }
        sum
    };
    let even = |n: usize| {
        let (base, swing) = (weigh(0, &EVEN[n][..2]), weigh(2, &EVEN[n][2..]));
        (vaddq_s32(base, swing), vsubq_s32(base, swing))
    };
    let outputs = |n: usize, even| {
        let odd = weigh(4, &ODD[n]);
        (vaddq_s32(even, odd), vsubq_s32(even, odd))
    };
    let ((e0, e3), (e1, e2)) = (even(0), even(1));
    let ((o0, o7), (o1, o6), (o2, o5), (o3, o4)) =
        (outputs(0, e0), outputs(1, e1), outputs(2, e2), outputs(3, e3));
    [o0, o1, o2, o3, o4, o5, o6, o7]
}

/// Does eight transforms side by side, with each sum narrowed by `narrow`.
#[inline]
#[target_feature(enable = "neon")]
fn pass(frequencies: [int16x8_t; 8], narrow: impl Fn(int32x4_t) -> int16x4_t) -> [int16x8_t; 8] {
    let low = inverse_dct(frequencies.map(|values| vget_low_s16(values)));
    let high = inverse_dct(frequencies.map(|values| vget_high_s16(values)));
    std::array::from_fn(|n| vcombine_s16(narrow(low[n]), narrow(high[n])))
}

/// Transposes 64 numbers by three perfect shuffles.
#[inline]
#[target_feature(enable = "neon")]
fn transposed(mut rows: [int16x8_t; 8]) -> [int16x8_t; 8] {
    for _ in 0..3 {
        let zip = |n: usize| vzipq_s16(rows[n], rows[n + 4]);
        let (a, b, c, d) = (zip(0), zip(1), zip(2), zip(3));
        rows = [a.0, a.1, b.0, b.1, c.0, c.1, d.0, d.1];
    }
    rows
}

#[target_feature(enable = "neon")]
pub(super) fn transform(strip: Strip, planes: &mut [u8]) -> bool {
    let mut magnitudes = vdupq_n_s16(0);
    strip.for_each(|block, quantiser, offset| {
        let block: [int16x8_t; 8] = transmute!(block.0);
        let quantiser: [int16x8_t; 8] = transmute!(quantiser.0);
        let scaled = |n: usize| vmulq_s16(block[n], quantiser[n]);
        let two_rows = |n: usize| vuzpq_s16(scaled(n), scaled(n + 1));
        let (a, b, c, d) = (two_rows(0), two_rows(2), two_rows(4), two_rows(6));
        let rows = pass([a.0, a.1, b.0, b.1, c.0, c.1, d.0, d.1], |sums| vqrshrn_n_s32::<FIRST_SHIFT>(sums));
        for row in rows {
            magnitudes = vmaxq_s16(magnitudes, vqabsq_s16(row));
        }
        // One instruction drops 16 bits at most, and the rest are rounded away below.
        let columns = pass(transposed(rows), |sums| vshrn_n_s32::<16>(sums));
        for (y, row) in transposed(columns).into_iter().enumerate() {
            let samples = vadd_s8(vqrshrn_n_s16::<{ SECOND_SHIFT - 16 }>(row), vdup_n_s8(-128));
            let samples: [u8; 8] = transmute!(samples);
            planes[offset + y * strip.stride..][..8].copy_from_slice(&samples);
        }
    });
    vmaxvq_s16(magnitudes) < IDCT_OVERFLOW_LIMIT as i16
}

#[target_feature(enable = "neon")]
pub(super) fn upsample(near: &[u8], far: &[u8], Rounding(rounding): Rounding, output: &mut [u8]) {
    for ([near, far], output) in neighbours::<8>(near, far).zip(output.as_chunks_mut::<16>().0) {
        let column = |at: usize| {
            let load = |row: [&[u8; 8]; 3]| -> uint8x8_t { transmute!(*row[at]) };
            vmlal_u8(vmovl_u8(load(far)), load(near), vdup_n_u8(3))
        };
        let pixel = |beside, rounding: u8| {
            vshrq_n_u16::<4>(vaddq_u16(
                vmlaq_n_u16(column(beside), column(1), 3),
                vdupq_n_u16(rounding.into()),
            ))
        };
        *output = transmute!(vsliq_n_u16::<8>(pixel(0, rounding[0]), pixel(2, rounding[1])));
    }
}

#[target_feature(enable = "neon")]
pub(super) fn to_rgbx([y, cb, cr]: [&[u8]; 3], output: &mut [u8]) {
    let (y, cb, cr) = (y.as_chunks::<8>().0, cb.as_chunks().0, cr.as_chunks().0);
    let load = |row: &[u8; 8], level| vreinterpretq_s16_u16(vsubl_u8(transmute!(*row), vdup_n_u8(level)));
    for (((y, cb), cr), output) in y.iter().zip(cb).zip(cr).zip(output.as_chunks_mut::<32>().0) {
        let (y, cb, cr) = (load(y, 0), load(cb, 128), load(cr, 128));
        let scaled = |samples, weight| vqrdmulhq_n_s16(vaddq_s16(samples, samples), weight);
        let green = |cb, cr| vrshrn_n_s32::<15>(vmlal_n_s16(vmull_n_s16(cb, GREEN[0]), cr, GREEN[1]));
        let green = vcombine_s16(
            green(vget_low_s16(cb), vget_low_s16(cr)),
            green(vget_high_s16(cb), vget_high_s16(cr)),
        );
        let channel = |difference| vqmovun_s16(vaddq_s16(y, difference));
        let pixels =
            uint8x8x4_t(channel(scaled(cr, RED)), channel(green), channel(scaled(cb, BLUE)), vdup_n_u8(255));
        // SAFETY: it writes the 32 bytes of `output`.
        unsafe { vst4_u8(output.as_mut_ptr(), pixels) };
    }
}
