//! Writes a resized image into its row of a batch, in the final layout and element type.

use tarfeed_jpeg::Format;

use crate::memory::Conversion;

/// Without a conversion, `row` gets interleaved bytes. Grey fills all `channels`.
pub(super) fn pack(
    pixels: &[u8],
    format: Format,
    channels: usize,
    conversion: Option<&Conversion>,
    row: &mut [u8],
) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(
            pixels: &[u8],
            format: Format,
            channels: usize,
            conversion: Option<&Conversion>,
            row: &mut [u8],
        ) {
            dispatch(pixels, format, channels, conversion, row);
        }
        // SAFETY: the CPU has AVX2, as was just checked.
        return unsafe { with_avx2(pixels, format, channels, conversion, row) };
    }
    dispatch(pixels, format, channels, conversion, row);
}

/// Inlined all the way down, so that the compiler vectorises it once for each set of CPU features.
#[inline(always)]
fn dispatch(pixels: &[u8], format: Format, channels: usize, conversion: Option<&Conversion>, row: &mut [u8]) {
    let source = Source { pixels, format, channels, planar: conversion.is_some_and(|it| it.planar) };
    match conversion {
        Some(Conversion { element_size: 2, table, .. }) => source.look_up::<2>(table, row),
        Some(Conversion { element_size: 4, table, .. }) => source.look_up::<4>(table, row),
        _ => source.write(row, |_, byte| byte),
    }
}

struct Source<'a> {
    pixels: &'a [u8],
    format: Format,
    channels: usize,
    planar: bool,
}

impl Source<'_> {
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
                row.iter_mut().zip(self.pixels).for_each(|(element, &byte)| *element = convert(0, byte));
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
            let (reds, rest) = row.split_at_mut(pixels.len());
            let (greens, blues) = rest.split_at_mut(pixels.len());
            for (((pixel, red), green), blue) in pixels.iter().zip(reds).zip(greens).zip(blues) {
                (*red, *green, *blue) = (element(pixel, 0), element(pixel, 1), element(pixel, 2));
            }
        } else {
            for (pixel, [red, green, blue]) in pixels.iter().zip(row.as_chunks_mut().0) {
                (*red, *green, *blue) = (element(pixel, 0), element(pixel, 1), element(pixel, 2));
            }
        }
    }
}
