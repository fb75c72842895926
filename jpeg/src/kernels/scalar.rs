//! The kernels in safe, plain Rust.

use std::array::from_fn;

use super::{
    BLUE, EVEN, FIRST_SHIFT, GREEN, IDCT_OVERFLOW_LIMIT, ODD, RED, Rounding, SECOND_SHIFT, Strip, slot,
};

fn rounded(sum: i32, bits: i32) -> i32 {
    (sum + (1 << (bits - 1))) >> bits
}

/// Turns frequencies in paired order into samples. No sum overflows, since the weights add up to less than 2^16.
fn inverse_dct(frequencies: [i16; 8], shift: i32) -> [i32; 8] {
    let weigh = |values: &[i16], weights: [i16; 4]| -> i32 {
        values.iter().zip(weights).map(|(&value, weight)| i32::from(value) * i32::from(weight)).sum()
    };
    let even = EVEN.map(|weights| weigh(&frequencies[..4], weights));
    let odd = ODD.map(|weights| weigh(&frequencies[4..], weights));
    from_fn(|n| rounded(if n < 4 { even[n] + odd[n] } else { even[7 - n] - odd[7 - n] }, shift))
}

pub(super) fn transform(strip: Strip, planes: &mut [u8]) -> bool {
    let mut cannot_overflow = true;
    strip.for_each(|block, quantiser, offset| {
        let coefficient = |slot: usize| block.0[slot].wrapping_mul(quantiser.0[slot]);
        let columns: [_; 8] = from_fn(|x| inverse_dct(from_fn(|y| coefficient(slot(y, x))), FIRST_SHIFT));
        cannot_overflow &=
            columns.as_flattened().iter().all(|value| value.unsigned_abs() < IDCT_OVERFLOW_LIMIT.into());
        for y in 0..8 {
            let samples = inverse_dct(columns.map(|column| column[y] as i16), SECOND_SHIFT);
            let samples = samples.map(|sample| (sample + 128).clamp(0, 255) as u8);
            planes[offset + y * strip.stride..][..8].copy_from_slice(&samples);
        }
    });
    cannot_overflow
}

pub(super) fn upsample(near: &[u8], far: &[u8], Rounding(rounding): Rounding, output: &mut [u8]) {
    for ((near, far), pair) in near.windows(3).zip(far.windows(3)).zip(output.as_chunks_mut().0) {
        let [left, own, right] = from_fn(|n| 3 * u16::from(near[n]) + u16::from(far[n]));
        *pair = [0, 1].map(|n| ((3 * own + [left, right][n] + u16::from(rounding[n])) >> 4) as u8);
    }
}

pub(super) fn to_rgbx([y, cb, cr]: [&[u8]; 3], output: &mut [u8]) {
    for (((&y, &cb), &cr), pixel) in y.iter().zip(cb).zip(cr).zip(output.as_chunks_mut().0) {
        let [cb, cr] = [cb, cr].map(|sample| i32::from(sample) - 128);
        let channel = |sum| (i32::from(y) + rounded(sum, 15)).clamp(0, 255) as u8;
        let green = cb * i32::from(GREEN[0]) + cr * i32::from(GREEN[1]);
        *pixel = [channel(2 * cr * i32::from(RED)), channel(green), channel(2 * cb * i32::from(BLUE)), 255];
    }
}
