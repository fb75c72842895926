//! Writes a resized image into its row of a batch, in the final layout and element type.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod conversion;

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Formula;
pub use conversion::Conversion;
use tarfeed_jpeg::Format;

use tarfeed_base::value::array::DType;

/// The floats `(byte / 255 - mean) / std`, for each channel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalisation {
    pub(super) dtype: DType,
    pub(super) mean: [f32; 3],
    pub(super) std: [f32; 3],
}

impl Normalisation {
    /// Returns what each byte of the first `channels` becomes.
    pub(super) fn table(self, channels: usize) -> Vec<u8> {
        let mut table = Vec::new();
        for channel in 0..channels {
            for byte in 0..=u8::MAX {
                match self.dtype {
                    DType::U8 => table.push(byte),
                    _ => self.push(channel, f32::from(byte) / 255.0, &mut table),
                }
            }
        }
        table
    }

    /// Appends the float that a brightness from 0 to 1 becomes.
    pub(super) fn push(self, channel: usize, brightness: f32, elements: &mut Vec<u8>) {
        let value = (brightness - self.mean[channel]) / self.std[channel];
        match self.dtype {
            DType::F16 => elements.extend(half::f16::from_f32(value).to_ne_bytes()),
            DType::BF16 => elements.extend(half::bf16::from_f32(value).to_ne_bytes()),
            _ => elements.extend(value.to_ne_bytes()),
        }
    }
}

/// The writer of one image's row. Without a conversion, `row` gets interleaved bytes. Grey fills all `channels`.
pub(super) struct Packer<'a> {
    pub(super) format: Format,
    pub(super) channels: usize,
    pub(super) conversion: Option<&'a Conversion>,
    pub(super) row: &'a mut [u8],
}

impl Packer<'_> {
    /// Takes the image's pixels from the `first` on, as many as there are.
    pub(super) fn write(&mut self, first: usize, pixels: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has AVX2, as was just checked.
            return unsafe { avx2::write(self, first, pixels) };
        }
        self.look_up(first, pixels);
    }

    /// Writes pixels by the table, if any. It is inlined all the way down, so that the compiler vectorises it once
    /// for each set of CPU features.
    #[inline(always)]
    fn look_up(&mut self, first: usize, pixels: &[u8]) {
        let planar = self.conversion.is_some_and(|it| it.planar);
        let source = PackInput { first, pixels, format: self.format, channels: self.channels, planar };
        match self.conversion {
            Some(Conversion { element_size: 2, table, .. }) => source.look_up::<2>(table, self.row),
            Some(Conversion { element_size: 4, table, .. }) => source.look_up::<4>(table, self.row),
            _ => source.write(self.row, |_, byte| byte),
        }
    }
}

/// Returns the three planes of an image, each from the `first` pixel on.
#[inline(always)]
fn planes<T>(row: &mut [T], first: usize) -> [&mut [T]; 3] {
    let (reds, rest) = row.split_at_mut(row.len() / 3);
    let (greens, blues) = rest.split_at_mut(reds.len());
    [&mut reds[first..], &mut greens[first..], &mut blues[first..]]
}

struct PackInput<'a> {
    first: usize,
    pixels: &'a [u8],
    format: Format,
    channels: usize,
    planar: bool,
}

impl PackInput<'_> {
    #[inline(always)]
    fn look_up<const SIZE: usize>(&self, table: &[u8], row: &mut [u8]) {
        let tables = table.as_chunks::<SIZE>().0.as_chunks::<256>().0;
        let tables: [_; 3] = std::array::from_fn(|channel| &tables[channel % tables.len()]);
        self.write(row.as_chunks_mut().0, |channel, byte| tables[channel][usize::from(byte)]);
    }

    #[inline(always)]
    fn write<T>(&self, row: &mut [T], convert: impl Fn(usize, u8) -> T) {
        match self.format {
            Format::Gray if self.channels == 1 => {
                for (element, &byte) in row[self.first..].iter_mut().zip(self.pixels) {
                    *element = convert(0, byte);
                }
            }
            Format::Gray => self.write_colour(self.pixels, row, |&byte, channel| convert(channel, byte)),
            Format::Rgbx => {
                self.write_colour(self.pixels.as_chunks::<4>().0, row, |pixel, channel| {
                    convert(channel, pixel[channel])
                });
            }
        }
    }

    #[inline(always)]
    fn write_colour<P, T>(&self, pixels: &[P], row: &mut [T], element: impl Fn(&P, usize) -> T) {
        if self.planar {
            let [reds, greens, blues] = planes(row, self.first);
            for (((pixel, red), green), blue) in pixels.iter().zip(reds).zip(greens).zip(blues) {
                (*red, *green, *blue) = (element(pixel, 0), element(pixel, 1), element(pixel, 2));
            }
        } else {
            for (pixel, [red, green, blue]) in pixels.iter().zip(&mut row.as_chunks_mut().0[self.first..]) {
                (*red, *green, *blue) = (element(pixel, 0), element(pixel, 1), element(pixel, 2));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{Layout, Transform};

    #[test]
    fn pieces_of_any_length_give_the_elements_of_the_table() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..400 {
            let (len, layout) = (rng.usize(1..400), rng.choice([Layout::Chw, Layout::Hwc]).unwrap());
            let dtype = rng.choice([DType::U8, DType::F16, DType::BF16, DType::F32]).unwrap();
            let scale = rng.choice([1.0, 1.0, -1.0, 255.0, 1e-6, 1e-39, 1e38]).unwrap();
            let (mean, std) = ([0.0, rng.f32(), 1.0], [1.0, rng.f32(), 0.25].map(|std| std * scale));
            let spec = Transform {
                layout,
                dtype,
                mean: Some(mean.into()),
                std: Some(std.into()),
                ..Transform::new((1, len as u32))
            };
            let (conversion, size) = (spec.conversion(), dtype.size());
            let format = rng.choice([Format::Rgbx, Format::Rgbx, Format::Gray]).unwrap();
            let (mut pixels, mut row) = (vec![0; len * format.pixel_size()], vec![0; len * 3 * size]);
            rng.fill(&mut pixels);

            let mut packer = Packer { format, channels: 3, conversion: conversion.as_ref(), row: &mut row };
            let piece = rng.usize(1..=len);
            // Backwards, so that a write past a piece's end would show.
            for (number, pixels) in pixels.chunks(piece * format.pixel_size()).enumerate().rev() {
                packer.write(number * piece, pixels);
            }
            let table = conversion.map_or((0..=255).cycle().take(768).collect(), |it| it.table);
            for (at, element) in row.chunks(size).enumerate() {
                let (pixel, channel) =
                    if layout == Layout::Chw { (at % len, at / len) } else { (at / 3, at % 3) };
                let byte = pixels[pixel * format.pixel_size() + channel % format.pixel_size()];
                assert_eq!(element, &table[(channel * 256 + usize::from(byte)) * size..][..size], "{spec:?}");
            }
        }
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_usual_settings_need_no_table() {
        for dtype in [DType::F16, DType::BF16, DType::F32] {
            for (mean, std) in
                [([0.0; 3], [1.0; 3]), ([0.5; 3], [0.5; 3]), ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
            {
                let formula = Formula::exact(Normalisation { dtype, mean, std });
                assert_eq!(formula.is_some(), Formula::is_supported(), "{dtype:?} {mean:?}");
            }
        }
    }
}
