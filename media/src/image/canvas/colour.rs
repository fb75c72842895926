//! The operations that mix a pixel's channels.

use super::{Pixel, blended, vectorised};
use crate::image::picture::brightness;

/// A whole turn of hue, in the steps of 255 to a sixth that the conversion works in.
const TURN: i32 = 6 * 255;

#[inline(always)]
fn channels(pixel: Pixel) -> [i32; 3] {
    [(pixel & 0xFF) as i32, (pixel >> 8 & 0xFF) as i32, (pixel >> 16 & 0xFF) as i32]
}

#[inline(always)]
fn pixel_of(red: i32, green: i32, blue: i32) -> Pixel {
    (red | green << 8 | blue << 16) as Pixel
}

#[inline(always)]
fn grey_of(pixel: Pixel) -> u32 {
    let [red, green, blue] = channels(pixel);
    brightness([red as u32, green as u32, blue as u32])
}

/// Returns `a / b`, rounded down, for a result from 0 to 255 and `b` up to [`TURN`]. Such a quotient is whole or far
/// from whole, so floats give exactly that, and vectors have no other division.
#[inline(always)]
fn quotient(a: i32, b: i32) -> i32 {
    let exact = a as f32 / b as f32;
    // SAFETY: the number is within bounds, and so not NaN either. A checked conversion is not vectorised.
    unsafe { if exact.abs() < 256.0 { exact } else { 0.0 }.to_int_unchecked() }
}

vectorised! {
    pub(super) fn mean_brightness(pixels: &[Pixel]) -> u8 {
        let mut sum = 0;
        for piece in pixels.chunks(1 << 20) {
            sum += u64::from(piece.iter().fold(0, |sum, &pixel| sum + grey_of(pixel)));
        }
        ((2 * sum + pixels.len() as u64) / (2 * pixels.len() as u64)) as u8
    }
}

vectorised! {
    pub(super) fn saturate(pixels: &mut [Pixel], factor: i32) {
        for pixel in pixels {
            let ([red, green, blue], grey) = (channels(*pixel), grey_of(*pixel) as i32);
            *pixel = pixel_of(blended(grey, red, factor), blended(grey, green, factor), blended(grey, blue, factor));
        }
    }
}

vectorised! {
    /// Goes through hue, saturation and value of 8 bits each, as torchvision does with Pillow.
    pub(super) fn shift_hue(pixels: &mut [Pixel], steps: u8) {
        for pixel in pixels {
            let [red, green, blue] = channels(*pixel);
            let value = red.max(green).max(blue);
            let chroma = value - red.min(green).min(blue);
            let sixths = match (red == value, green == value) {
                (true, _) => green - blue + if green < blue { 6 * chroma } else { 0 },
                (_, true) => 2 * chroma + blue - red,
                _ => 4 * chroma + red - green,
            };
            let hue = (quotient(255 * sixths, (6 * chroma).max(1)) + i32::from(steps)) & 0xFF;
            // 258 is 2^24 over 255 squared.
            let depth = (258 * value * quotient(255 * chroma, value.max(1))) as u32;
            let channel = |sixth: i32| {
                let at = 6 * hue + 255 * sixth;
                let at = if at >= TURN { at - TURN } else { at };
                let share = at.min(4 * 255 - at).clamp(0, 255) as u32;
                value - ((depth * share + (1 << 23)) >> 24) as i32
            };
            *pixel = pixel_of(channel(5), channel(3), channel(1));
        }
    }
}
