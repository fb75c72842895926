//! Executes a plan's operations on the CPU, on a picture that has the output's size.
//!
//! Invariant: every operation is defined by integers or tables, so all CPUs give the same bits. Loops are plain Rust,
//! which the compiler vectorises for NEON and, through [`vectorised`], for AVX2.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod colour;
mod filters;
mod integer_op;
mod tables;
#[cfg(test)]
mod tests;
mod warp;

pub use integer_op::IntegerOp;
use tarfeed_jpeg::{Format, Rect};
pub(super) use warp::Warp;
use zerocopy::IntoBytes;

use super::op::{Op, Pixels};
use super::pack::Packer;
use super::picture::{brightness, front};
use tables::Tables;
use tarfeed_base::error::Result;

/// Red, green, blue and an unused byte, from the lowest bits up.
type Pixel = u32;

/// The picture in hand, and scratch space that is reused from picture to picture.
#[derive(Default)]
pub(super) struct Canvas {
    /// The pixels. A picture of one channel has it three times.
    pixels: Vec<Pixel>,
    spare: Vec<Pixel>,
    sums: Vec<u16>,
    /// The pixels without their unused bytes.
    packed: Vec<u8>,
    width: usize,
    height: usize,
    channels: usize,
    simd: Simd,
}

/// Whether AVX2 is used. It is true only if the CPU has it.
#[derive(Clone, Copy)]
struct Simd(#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))] bool);

impl Default for Simd {
    fn default() -> Self {
        #[cfg(target_arch = "x86_64")]
        return Self(is_x86_feature_detected!("avx2"));
        #[cfg(not(target_arch = "x86_64"))]
        Self(false)
    }
}

/// Defines a function that takes a [`Simd`] first, and whose body is compiled once for each set of CPU features.
macro_rules! vectorised {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)? $body:block) => {
        $(#[$doc])*
        $visibility fn $name(_simd: $crate::image::canvas::Simd, $($argument: $kind),*) $(-> $result)? {
            #[cfg(target_arch = "x86_64")]
            if _simd.0 {
                #[target_feature(enable = "avx2")]
                fn with_avx2($($argument: $kind),*) $(-> $result)? $body
                // SAFETY: a `Simd` is true only if the CPU has AVX2.
                return unsafe { with_avx2($($argument),*) };
            }
            $body
        }
    };
}
use vectorised;

impl Canvas {
    /// Makes room for a picture, which [`Canvas::write`] then fills.
    pub(super) fn begin(&mut self, (height, width): (u32, u32), channels: usize) -> Result<()> {
        (self.width, self.height, self.channels) = (width as usize, height as usize, channels);
        front(&mut self.pixels, self.width * self.height).map(drop)
    }

    /// Takes the picture's pixels from the `first` on, as many as there are.
    pub(super) fn write(&mut self, first: usize, format: Format, bytes: &[u8]) {
        let pixels = &mut self.pixels[first..];
        match format {
            Format::Rgbx => pixels.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes),
            Format::Gray => {
                pixels.iter_mut().zip(bytes).for_each(|(pixel, &grey)| *pixel = joined([grey; 3]))
            }
        }
    }

    /// Executes the operations, but for erasing, and returns the pixels.
    pub(super) fn run(&mut self, ops: &[Op]) -> Result<(Format, &[u8])> {
        let (len, simd) = (self.width * self.height, self.simd);
        // Operations that are tables are joined, and applied only when something else needs the pixels.
        let mut tables = Tables::default();
        for op in ops {
            let pixels = &mut self.pixels[..len];
            if !matches!(op, Op::Curve(_) | Op::AutoContrast | Op::Equalize) {
                tables.apply(simd, pixels);
            }
            match *op {
                Op::Curve(curve) => tables.add_curve(curve),
                Op::AutoContrast => tables.add_auto_contrast(pixels),
                Op::Equalize => tables.add_equalize(pixels),
                Op::Contrast(factor) => tables.add_blend(colour::mean_brightness(simd, pixels), factor),
                Op::Saturation(factor) => colour::saturate(simd, pixels, fixed(factor)),
                Op::Hue(steps) => colour::shift_hue(simd, pixels, steps),
                Op::Sharpness(factor) => self.sharpen(factor)?,
                Op::Blur { kernel, sigma } => self.blur(kernel, sigma)?,
                Op::Warp { source, filter, fill } => {
                    self.warp(Warp::new(source, filter), colour_of(fill, self.channels))?
                }
                Op::Pad(rect, fill) => {
                    let fill = colour_of(fill, self.channels);
                    pad(&mut self.pixels[..len], self.width, rect, fill);
                }
                Op::Call(ref function, seed) => self.lend(|pixels| function(pixels, seed))?,
                Op::Erase(..) => {}
            }
        }
        tables.apply(simd, &mut self.pixels[..len]);
        Ok(match self.channels {
            1 => (Format::Gray, self.pack()?),
            _ => (Format::Rgbx, self.pixels[..len].as_bytes()),
        })
    }

    /// Returns about how much memory it has grown to.
    pub(super) fn scratch_bytes(&self) -> usize {
        self.pixels.as_bytes().len()
    }

    fn warp(&mut self, warp: Warp, fill: Pixel) -> Result<()> {
        let (size, len) = ((self.width, self.height), self.width * self.height);
        if warp.is_nearest() {
            warp.pick(&self.pixels[..len], size, fill, front(&mut self.spare, len)?);
            std::mem::swap(&mut self.pixels, &mut self.spare);
            return Ok(());
        }
        let source = warp::with_margins(&self.pixels[..len], size, &mut self.spare)?;
        #[cfg(target_arch = "x86_64")]
        if self.simd.0 {
            // SAFETY: a `Simd` is true only if the CPU has AVX2.
            unsafe { avx2::warp(warp, source, size, fill, &mut self.pixels[..len]) };
            return Ok(());
        }
        let blend = |taps: warp::Taps<Pixel>| {
            joined(
                [0, 8, 16]
                    .map(|shift| taps.blend(|pixel| (pixel >> shift & 0xFF) as i32).clamp(0, 255) as u8),
            )
        };
        warp.interpolate(source, size, fill, &mut self.pixels[..len], blend);
        Ok(())
    }

    /// Returns the pixels as interleaved bytes of the picture's own channels.
    fn pack(&mut self) -> Result<&mut [u8]> {
        let pixels = &self.pixels[..self.width * self.height];
        let row = front(&mut self.packed, pixels.len() * self.channels)?;
        match self.channels {
            1 => row.iter_mut().zip(pixels).for_each(|(grey, &pixel)| *grey = pixel as u8),
            channels => {
                Packer { format: Format::Rgbx, channels, conversion: None, row }.write(0, pixels.as_bytes())
            }
        }
        Ok(row)
    }

    /// Lets a function change the pixels.
    fn lend(&mut self, change: impl FnOnce(Pixels) -> Result<()>) -> Result<()> {
        let Self { width, height, channels, .. } = *self;
        change(Pixels { bytes: self.pack()?, height, width, channels })?;
        let step = usize::from(channels > 1);
        for (pixel, bytes) in self.pixels[..width * height].iter_mut().zip(self.packed.chunks_exact(channels))
        {
            *pixel = joined([bytes[0], bytes[step], bytes[2 * step]]);
        }
        Ok(())
    }
}

/// Returns a colour as a pixel of a picture with this many channels.
fn colour_of(colour: [u8; 3], channels: usize) -> Pixel {
    joined(if channels == 1 { [brightness(colour.map(u32::from)) as u8; 3] } else { colour })
}

/// Paints all that is outside a rectangle.
pub(super) fn pad<P: Copy>(pixels: &mut [P], width: usize, rect: Rect, fill: P) {
    for (y, row) in (0..).zip(pixels.chunks_exact_mut(width)) {
        let kept = if (rect.top..rect.top + rect.height).contains(&y) { rect.width } else { 0 };
        row[..rect.left as usize].fill(fill);
        row[(rect.left + kept) as usize..].fill(fill);
    }
}

#[inline(always)]
fn joined([red, green, blue]: [u8; 3]) -> Pixel {
    u32::from_le_bytes([red, green, blue, 0])
}

/// Returns a blend's factor with 16 bits of fraction.
fn fixed(factor: f32) -> i32 {
    (factor * 65_536.0).round() as i32
}

/// Returns `from + factor (to - from)`, rounded down as Pillow does, for a factor from [`fixed`].
#[inline(always)]
fn blended(from: i32, to: i32, factor: i32) -> i32 {
    (from + (((to - from) * factor) >> 16)).clamp(0, 255)
}
