//! PNG pictures, as colours or as stored values.

use std::io::Cursor;

use png::{BitDepth, ColorType, DecodingError, Transformations};
use tarfeed_jpeg::{Format, Rect, Region};

use super::picture::{front, mask_value, unreadable};
use super::spec::Mode;
use crate::error::{Error, Result};

pub(super) struct Png<'a>(png::Reader<Cursor<&'a [u8]>>);

impl<'a> Png<'a> {
    pub(super) fn new(data: &'a [u8], mode: Mode) -> Result<Self> {
        let mut decoder = png::Decoder::new(Cursor::new(data));
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let &png::Info { color_type: color, bit_depth, .. } = decoder.read_header_info().map_err(refusal)?;
        if mode == Mode::Index && bit_depth == BitDepth::Sixteen && color != ColorType::Grayscale {
            let cause = "mode \"index\" cannot read a PNG of 16 bits that has colour or alpha";
            return Err(Error::bad_sample(cause, "store masks as grey or with a palette"));
        }
        if mode != Mode::Index || !matches!(color, ColorType::Indexed | ColorType::Grayscale) {
            decoder.set_transformations(Transformations::EXPAND | Transformations::STRIP_16);
        }
        decoder.read_info().map(Self).map_err(refusal)
    }

    pub(super) fn size(&self) -> (u32, u32) {
        self.0.info().size()
    }

    pub(super) fn exif(&self) -> Option<&[u8]> {
        self.0.info().exif_metadata.as_deref()
    }

    /// Decodes in the file's own layout, then rearranges the pixels where they lie.
    pub(super) fn decode(mut self, pixels: &mut Vec<u8>) -> Result<Region> {
        let (width, height) = self.size();
        let rect = Rect::whole(width, height);
        let (color, depth) = self.0.output_color_type();
        let format = if color.samples() >= 3 { Format::Rgbx } else { Format::Gray };
        let decoded_len = self.0.output_buffer_size().ok_or_else(|| unreadable("the PNG is too large"))?;
        let pixels = front(pixels, decoded_len.max(rect.area() * format.pixel_size()))?;
        let frame = self.0.next_frame(pixels).map_err(refusal)?;
        if (frame.width, frame.height) != (width, height) {
            return Err(unreadable("the PNG's first frame does not fill the picture"));
        }
        match (color, depth) {
            (ColorType::Rgb, _) => {
                (0..rect.area()).rev().for_each(|at| pixels.copy_within(at * 3..at * 3 + 3, at * 4))
            }
            (ColorType::GrayscaleAlpha, _) => (0..rect.area()).for_each(|at| pixels[at] = pixels[at * 2]),
            (_, BitDepth::Eight) => {}
            (_, BitDepth::Sixteen) => narrow(pixels, rect.area())?,
            (_, bits) => unpack(pixels, rect, frame.line_size, bits as usize),
        }
        Ok(Region { rect, format })
    }
}

fn narrow(pixels: &mut [u8], count: usize) -> Result<()> {
    for at in 0..count {
        let value = u16::from_be_bytes([pixels[at * 2], pixels[at * 2 + 1]]);
        pixels[at] = mask_value(value)?;
    }
    Ok(())
}

/// Gives each value of 1, 2 or 4 bits a byte of its own.
fn unpack(pixels: &mut [u8], rect: Rect, line_size: usize, bits: usize) {
    for at in (0..rect.area()).rev() {
        let (row, bit) = (at / rect.width as usize, at % rect.width as usize * bits);
        pixels[at] = pixels[row * line_size + bit / 8] >> (8 - bits - bit % 8) & ((1 << bits) - 1);
    }
}

fn refusal(error: DecodingError) -> Error {
    match error {
        DecodingError::IoError(_) => unreadable("the PNG is truncated"),
        _ => unreadable(format!("the PNG is damaged ({error})")),
    }
}
