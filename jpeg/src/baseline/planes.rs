//! The samples of the MCUs under a rectangle, and their way to pixels.

use std::ops::Range;

use crate::frame::Frame;
use crate::kernels::{Kernels, PIXELS_AT_ONCE, Rounding};
use crate::{Format, Rect, Region};

/// Bytes before the first plane, and between rows, for the sample that interpolation repeats at an edge.
const MARGIN: usize = 8;

/// Which MCUs are decoded, and where their samples lie: one plane after another, with rows equally far apart.
pub(super) struct Layout {
    wanted: Rect,
    format: Format,
    pub(super) columns: Range<usize>,
    pub(super) rows: Range<usize>,
    pub(super) stride: usize,
    /// Where each component's plane begins, and where the last that is needed ends.
    starts: [usize; 4],
    sampling: (usize, usize),
}

impl Layout {
    pub(super) fn new(frame: &Frame, wanted: Rect, preferred: Format) -> Self {
        let format = if frame.codes.len() == 1 { Format::Gray } else { preferred };
        let covering = |start: u32, len: u32, side: usize, factor: usize| {
            // A pixel's colour is interpolated from the sample that covers it, and the next nearest.
            let reach = usize::from(factor > 1 && format == Format::Rgbx);
            let end = (start as usize + len as usize + reach).min(side);
            (start as usize).saturating_sub(reach) / (8 * factor)..end.div_ceil(8 * factor)
        };
        let columns = covering(wanted.left, wanted.width, frame.width, frame.sampling.0);
        let rows = covering(wanted.top, wanted.height, frame.height, frame.sampling.1);
        let stride = columns.len() * frame.mcu_size().0 + MARGIN;
        let luma = stride * rows.len() * frame.mcu_size().1;
        let chroma = if format == Format::Gray { 0 } else { stride * rows.len() * 8 };
        let starts = [0, luma, luma + chroma, luma + 2 * chroma].map(|start| MARGIN + start);
        Self { wanted, format, columns, rows, stride, starts, sampling: frame.sampling }
    }

    /// Returns the bytes that the planes take, with room for kernels to read past the last row.
    pub(super) fn len(&self) -> usize {
        self.starts[3] + 2 * PIXELS_AT_ONCE
    }

    pub(super) fn needs(&self, component: usize) -> bool {
        component == 0 || self.format == Format::Rgbx
    }

    /// Returns where a component's sample is, by its position in the whole picture's plane.
    pub(super) fn offset(&self, component: usize, x: usize, y: usize) -> usize {
        let (across, down) = if component == 0 { self.sampling } else { (1, 1) };
        let (left, top) = (self.columns.start * 8 * across, self.rows.start * 8 * down);
        self.starts[component] + (y - top) * self.stride + x - left
    }

    /// Writes the wanted pixels to the front of `pixels`. Returns `None` if there is no memory for them.
    pub(super) fn to_pixels(
        &self,
        kernels: Kernels,
        frame: &Frame,
        planes: &mut [u8],
        pixels: &mut Vec<u8>,
    ) -> Option<Region> {
        let (wanted, format) = (self.wanted, self.format);
        // Upsampling makes pixels in pairs.
        let left = wanted.left - wanted.left % self.sampling.0 as u32;
        let rect = Rect { left, width: wanted.left + wanted.width - left, ..wanted };
        crate::grow(pixels, (rect.area() + PIXELS_AT_ONCE) * format.pixel_size()).ok()?;
        let (left, width) = (rect.left as usize, rect.width as usize);
        let rows = (rect.top as usize..).zip((0..rect.area()).step_by(width));
        if format == Format::Gray {
            for (y, at) in rows {
                pixels[at..][..width].copy_from_slice(&planes[self.offset(0, left, y)..][..width]);
            }
            return Some(Region { rect, format });
        }

        let padded = width.next_multiple_of(PIXELS_AT_ONCE);
        let mut upsampled = Vec::new();
        if self.sampling.0 > 1 {
            self.repeat_edges(frame, planes);
            upsampled.resize(2 * padded, 0);
        }
        for (y, at) in rows {
            let row = |component| &planes[self.offset(component, left, y)..][..padded];
            let (cb, cr) = if self.sampling.0 == 1 {
                (row(1), row(2))
            } else {
                let (near, far, rounding) = match self.sampling.1 {
                    1 => (y, y, Rounding::ACROSS),
                    _ if y % 2 == 0 => (y / 2, (y / 2).saturating_sub(1), Rounding::BOTH_WAYS),
                    _ => (y / 2, (y / 2 + 1).min((frame.height - 1) / 2), Rounding::BOTH_WAYS),
                };
                for (component, output) in (1..).zip(upsampled.chunks_exact_mut(padded)) {
                    let row = |y| &planes[self.offset(component, left / 2, y) - 1..][..padded / 2 + 2];
                    kernels.upsample(row(near), row(far), rounding, output);
                }
                upsampled.split_at(padded)
            };
            // What runs past a row's end is overwritten by the next.
            kernels.to_rgbx([row(0), cb, cr], &mut pixels[4 * at..][..4 * padded]);
        }
        Some(Region { rect, format })
    }

    /// Repeats the last true chroma sample past the picture's edge, in place of what the encoder padded its blocks
    /// with.
    fn repeat_edges(&self, frame: &Frame, planes: &mut [u8]) {
        let first = self.columns.start * 8;
        let len = frame.width.div_ceil(2).min(self.columns.end * 8) - first;
        for start in (self.starts[1]..self.starts[3]).step_by(self.stride) {
            planes[start - 1] = planes[start];
            planes[start + len] = planes[start + len - 1];
        }
    }
}
