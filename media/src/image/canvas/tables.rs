//! The operations that map each channel's values through a table, with Pillow's arithmetic.

use super::{Pixel, Simd, joined};
use crate::image::op::Curve;

type Table = [u8; 256];
type Histogram = [u32; 256];

/// A table for each channel, into which a run of operations is joined. `None` changes nothing.
#[derive(Default)]
pub(super) struct Tables(Option<[Table; 3]>);

impl Tables {
    fn get(&mut self) -> &mut [Table; 3] {
        self.0.get_or_insert_with(|| [std::array::from_fn(|value| value as u8); 3])
    }

    fn add(&mut self, change: impl Fn(u8) -> u8) {
        self.get().as_flattened_mut().iter_mut().for_each(|value| *value = change(*value));
    }

    pub(super) fn of_curve(curve: Curve) -> Table {
        let mut tables = Self::default();
        tables.add_curve(curve);
        tables.get()[0]
    }

    pub(super) fn add_curve(&mut self, curve: Curve) {
        match curve {
            Curve::Brightness(factor) => self.add_blend(0, factor),
            Curve::Posterize(bits) => self.add(|value| value & (0xFF00_u16 >> bits) as u8),
            Curve::Solarize(threshold) => {
                self.add(|value| if u16::from(value) < threshold { value } else { !value })
            }
            Curve::SolarizeAdd(more) => {
                self.add(|value| if value < 128 { value.saturating_add(more) } else { value })
            }
        }
    }

    pub(super) fn add_blend(&mut self, grey: u8, factor: f32) {
        self.add(|value| (f32::from(grey) + factor * (f32::from(value) - f32::from(grey))) as u8);
    }

    pub(super) fn add_auto_contrast(&mut self, pixels: &[Pixel]) {
        self.add_by_histogram(pixels, |counts| {
            let (low, high) = (counts.iter().position(|&n| n > 0)?, counts.iter().rposition(|&n| n > 0)?);
            let scale = 255.0 / (high - low) as f64;
            (low < high)
                .then(|| std::array::from_fn(|value| (value as f64 * scale - low as f64 * scale) as u8))
        });
    }

    pub(super) fn add_equalize(&mut self, pixels: &[Pixel]) {
        self.add_by_histogram(pixels, |counts| {
            let step = (pixels.len() as u32 - counts.iter().rfind(|&&n| n > 0)?) / 255;
            let mut below = step / 2;
            (step > 0).then(|| {
                counts.map(|count| {
                    below += count;
                    ((below - count) / step).min(255) as u8
                })
            })
        });
    }

    /// Adds for each channel what `table_for` makes of the histogram that it will have by then.
    fn add_by_histogram(&mut self, pixels: &[Pixel], table_for: impl Fn(&Histogram) -> Option<Table>) {
        for (table, stored) in self.get().iter_mut().zip(histograms(pixels)) {
            let mut counts = [0; 256];
            table.iter().zip(stored).for_each(|(&value, count)| counts[usize::from(value)] += count);
            if let Some(next) = table_for(&counts) {
                *table = table.map(|value| next[usize::from(value)]);
            }
        }
    }

    /// Changes the pixels, and starts anew.
    pub(super) fn apply(&mut self, _simd: Simd, pixels: &mut [Pixel]) {
        let Some([reds, greens, blues]) = self.0.take() else { return };
        #[cfg(target_arch = "x86_64")]
        let pixels = if _simd.0 && reds == greens && greens == blues {
            // SAFETY: a `Simd` is true only if the CPU has AVX2.
            unsafe { super::avx2::look_up(&reds, pixels) }
        } else {
            pixels
        };
        for pixel in pixels {
            let [red, green, blue, _] = pixel.to_le_bytes().map(usize::from);
            *pixel = joined([reds[red], greens[green], blues[blue]]);
        }
    }
}

fn histograms(pixels: &[Pixel]) -> [Histogram; 3] {
    // Neighbours often have the same value, so they are counted apart and do not wait for each other.
    let mut counts = [[[0; 256]; 3]; 2];
    let mut count = |half: usize, pixel: Pixel| {
        for (counts, value) in counts[half].iter_mut().zip(pixel.to_le_bytes()) {
            counts[usize::from(value)] += 1;
        }
    };
    let (pairs, rest) = pixels.as_chunks();
    for &[first, second] in pairs {
        count(0, first);
        count(1, second);
    }
    rest.iter().for_each(|&pixel| count(0, pixel));
    std::array::from_fn(|channel| {
        std::array::from_fn(|value| counts[0][channel][value] + counts[1][channel][value])
    })
}
