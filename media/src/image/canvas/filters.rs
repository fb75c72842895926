//! The operations that mix a pixel with its neighbours. They treat a row as bytes, so a neighbour is four on.

use zerocopy::IntoBytes;

use super::{Canvas, Pixel, blended, fixed, vectorised};
use crate::image::op::MAX_KERNEL;
use crate::image::picture::front;
use tarfeed_base::error::Result;

const PIXEL: usize = size_of::<Pixel>();
/// The bits of fraction in a blur's sums. Two sums still add up within 16 bits.
const SUM_BITS: u32 = 7;

/// One side of a symmetric kernel, with 16 bits of fraction. The middle comes first, and is halved like a pair.
pub(super) struct Kernel {
    weights: [u16; MAX_KERNEL as usize / 2 + 1],
    len: usize,
}

impl Kernel {
    pub(super) fn gaussian(size: u32, sigma: f64) -> Self {
        let height = |at: u32| libm::exp(-0.5 * (f64::from(at) / sigma).powi(2));
        let total = 1.0 + 2.0 * (1..=size / 2).map(height).sum::<f64>();
        let mut kernel = Self { weights: [1 << 15; MAX_KERNEL as usize / 2 + 1], len: 1 };
        // Weights are rounded down, so that the middle, which takes the rest, is never negative.
        for weight in (1..=size / 2).map(|at| (height(at) / total * 65_536.0) as u16).take_while(|&it| it > 0)
        {
            kernel.weights[0] -= weight;
            kernel.weights[kernel.len] = weight;
            kernel.len += 1;
        }
        kernel
    }

    pub(super) fn weights(&self) -> &[u16] {
        &self.weights[..self.len]
    }
}

impl Canvas {
    pub(super) fn blur(&mut self, (across, down): (u32, u32), sigma: f64) -> Result<()> {
        let (across, down) = (Kernel::gaussian(across, sigma), Kernel::gaussian(down, sigma));
        let (len, stride) = (self.width * self.height, self.width * PIXEL);
        let sums = front(&mut self.sums, 2 * stride + 2 * (across.len - 1) * PIXEL)?;
        let (source, result) = (self.pixels[..len].as_bytes(), front(&mut self.spare, len)?.as_mut_bytes());
        blur(self.simd, source, stride, [across.weights(), down.weights()], sums, result);
        std::mem::swap(&mut self.pixels, &mut self.spare);
        Ok(())
    }

    pub(super) fn sharpen(&mut self, factor: f32) -> Result<()> {
        let (pixels, stride) = (&mut self.pixels[..self.width * self.height], self.width * PIXEL);
        if self.width > 2 {
            let source = front(&mut self.spare, pixels.len())?;
            source.copy_from_slice(pixels);
            let columns = front(&mut self.sums, stride)?;
            sharpen(self.simd, source.as_bytes(), fixed(factor), columns, pixels.as_mut_bytes());
        }
        Ok(())
    }
}

#[inline(always)]
fn weighted(pair: u16, weight: u16) -> u16 {
    ((u32::from(pair) * u32::from(weight)) >> 16) as u16
}

vectorised! {
    /// Blurs down and then across. The picture is mirrored about its outer pixels.
    fn blur(source: &[u8], stride: usize, kernels: [&[u16]; 2], scratch: &mut [u16], result: &mut [u8]) {
        let ([across, down], last) = (kernels, source.len() / stride - 1);
        let (sums, line) = scratch.split_at_mut(stride);
        let margin = (across.len() - 1) * PIXEL;
        let row = |y: usize| &source[y.min(2 * last - y) * stride..][..stride];
        for (y, result) in result.chunks_exact_mut(stride).enumerate() {
            // Each product is rounded down, so sums start with what that loses on average.
            line.fill(down.len() as u16 / 2);
            for (reach, &weight) in down.iter().enumerate() {
                let pairs = row(y.abs_diff(reach)).iter().zip(row(y + reach));
                for (sum, (&above, &below)) in line[margin..].iter_mut().zip(pairs) {
                    *sum += weighted((u16::from(above) + u16::from(below)) << SUM_BITS, weight);
                }
            }
            for reach in (PIXEL..=margin).step_by(PIXEL) {
                let end = margin + stride - PIXEL;
                line.copy_within(margin + reach..margin + reach + PIXEL, margin - reach);
                line.copy_within(end - reach..end - reach + PIXEL, end + reach);
            }
            sums.fill(across.len() as u16 / 2 + (1 << (SUM_BITS - 1)));
            for (reach, &weight) in across.iter().enumerate() {
                let pairs = line[margin - reach * PIXEL..].iter().zip(&line[margin + reach * PIXEL..]);
                for (sum, (&left, &right)) in sums.iter_mut().zip(pairs) {
                    *sum += weighted(left + right, weight);
                }
            }
            for (byte, &sum) in result.iter_mut().zip(&*sums) {
                *byte = (sum >> SUM_BITS).min(255) as u8;
            }
        }
    }
}

vectorised! {
    /// Blends with Pillow's `SMOOTH`, whose middle weighs 5 of 13. The outer pixels stay as they are.
    fn sharpen(source: &[u8], factor: i32, columns: &mut [u16], result: &mut [u8]) {
        let stride = columns.len();
        for (rows, result) in source.windows(3 * stride).step_by(stride).zip(result.chunks_exact_mut(stride).skip(1)) {
            let (above, middle, below) = (&rows[..stride], &rows[stride..], &rows[2 * stride..]);
            for (sum, ((&above, &middle), &below)) in columns.iter_mut().zip(above.iter().zip(middle).zip(below)) {
                *sum = u16::from(above) + u16::from(middle) + u16::from(below);
            }
            let sums = columns.iter().zip(&columns[PIXEL..]).zip(&columns[2 * PIXEL..]);
            for (byte, ((&left, &own), &right)) in result[PIXEL..].iter_mut().zip(sums) {
                let smooth = (left + own + right + 4 * u16::from(*byte) + 6) / 13;
                *byte = blended(smooth.into(), (*byte).into(), factor) as u8;
            }
        }
    }
}
