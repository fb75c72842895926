//! PNG pictures, as colours or as stored values.

use std::borrow::Cow;
use std::io::Cursor;

use png::{BitDepth, ColorType, DecodingError, Transformations};
use tarfeed_jpeg::{Format, Rect, Region};

use super::picture::{Values, front, mask_value};
use super::raster::{to_array, unpack};
use tarfeed_base::error::{Error, Result, unreadable};
use tarfeed_base::value::array::{Array, DType};

const SIGNATURE_BYTES: usize = 8;
const END_CHUNK: &[u8] = b"\0\0\0\0IEND\xAE\x42\x60\x82";

pub(super) struct Png<'a> {
    data: &'a [u8],
    reader: png::Reader<Cursor<Cow<'a, [u8]>>>,
}

impl<'a> Png<'a> {
    pub(super) fn new(data: &'a [u8], values: Values) -> Result<Self> {
        let mut decoder = png::Decoder::new(Cursor::new(with_end_chunk(data)));
        decoder.set_ignore_text_chunk(true);
        decoder.set_ignore_iccp_chunk(true);
        let &png::Info { color_type: color, bit_depth, .. } = decoder.read_header_info().map_err(refusal)?;
        if values == Values::Mask && bit_depth == BitDepth::Sixteen && color != ColorType::Grayscale {
            let cause = "mode \"index\" cannot read a PNG of 16 bits that has colour or alpha";
            return Err(Error::bad_sample(cause, "store masks as grey or with a palette"));
        }
        decoder.set_transformations(match values {
            Values::Colours => Transformations::EXPAND | Transformations::STRIP_16,
            Values::DeepColours => Transformations::EXPAND,
            Values::Mask | Values::Stored => Transformations::IDENTITY,
        });
        decoder.read_info().map(|reader| Self { data, reader }).map_err(refusal)
    }

    pub(super) fn size(&self) -> (u32, u32) {
        self.reader.info().size()
    }

    /// Returns the EXIF block. The chunk may come after the pixels, where the decoder has yet to look.
    pub(super) fn exif(&self) -> Option<&[u8]> {
        chunks(self.data).find(|chunk| chunk.name == b"eXIf").map(|chunk| chunk.body)
    }

    pub(super) fn is_deep(&self) -> bool {
        self.reader.output_color_type().1 == BitDepth::Sixteen
    }

    pub(super) fn stores_deep_grey(&self) -> bool {
        self.reader.info().bit_depth == BitDepth::Sixteen && self.reader.info().color_type.samples() < 3
    }

    pub(super) fn has_alpha(&self) -> bool {
        self.reader.output_color_type().0.samples().is_multiple_of(2)
    }

    /// Returns whether its colours are other numbers than those that it stores.
    pub(super) fn maps_values(&self) -> bool {
        self.reader.info().color_type == ColorType::Indexed || self.reader.info().bit_depth != BitDepth::Eight
    }

    /// Decodes in the file's own layout, with a byte for each smaller value, into at least `least` bytes.
    fn read<'b>(&mut self, pixels: &'b mut Vec<u8>, least: usize) -> Result<&'b mut [u8]> {
        let (width, height) = self.size();
        let decoded_len =
            self.reader.output_buffer_size().ok_or_else(|| unreadable("the PNG is too large"))?;
        let pixels = front(pixels, decoded_len.max(least))?;
        let frame = self.reader.next_frame(pixels).map_err(refusal)?;
        if (frame.width, frame.height) != (width, height) {
            return Err(unreadable("the PNG's first frame does not fill the picture"));
        }
        if (frame.bit_depth as u8) < 8 {
            unpack(pixels, Rect::whole(width, height), frame.line_size, frame.bit_depth as usize);
        }
        Ok(pixels)
    }

    /// Decodes the pixels, and rearranges them where they lie. Alpha, if there is any, goes into each pixel's
    /// fourth byte.
    pub(super) fn decode(mut self, pixels: &mut Vec<u8>) -> Result<Region> {
        let (width, height) = self.size();
        let (rect, (color, depth)) = (Rect::whole(width, height), self.reader.output_color_type());
        let format = if color.samples() > 1 { Format::Rgbx } else { Format::Gray };
        let pixels = self.read(pixels, rect.area() * format.pixel_size())?;
        match (color, depth) {
            (ColorType::Rgb, _) => {
                (0..rect.area()).rev().for_each(|at| pixels.copy_within(at * 3..at * 3 + 3, at * 4))
            }
            (ColorType::GrayscaleAlpha, _) => (0..rect.area()).rev().for_each(|at| {
                let (grey, alpha) = (pixels[at * 2], pixels[at * 2 + 1]);
                pixels.as_chunks_mut().0[at] = [grey, grey, grey, alpha];
            }),
            (_, BitDepth::Sixteen) => narrow(pixels, rect.area())?,
            _ => {}
        }
        Ok(Region { rect, format })
    }

    pub(super) fn bands(mut self) -> Result<Array> {
        let ((width, height), mut bytes) = (self.size(), Vec::new());
        self.read(&mut bytes, Rect::whole(width, height).area())?;
        if self.is_deep() {
            bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .for_each(|value| *value = u16::from_be_bytes(*value).to_ne_bytes());
        }
        let dtype = if self.is_deep() { DType::U16 } else { DType::U8 };
        to_array(dtype, (width, height), self.reader.output_color_type().0.samples(), bytes)
    }
}

fn narrow(pixels: &mut [u8], count: usize) -> Result<()> {
    for at in 0..count {
        let value = u16::from_be_bytes([pixels[at * 2], pixels[at * 2 + 1]]);
        pixels[at] = mask_value(value)?;
    }
    Ok(())
}

struct Chunk<'a> {
    name: &'a [u8],
    body: &'a [u8],
    /// All that follows it.
    rest: &'a [u8],
}

/// Returns the chunks that are whole.
fn chunks(data: &[u8]) -> impl Iterator<Item = Chunk<'_>> {
    let mut rest = data.get(SIGNATURE_BYTES..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (&[a, b, c, d, ref name @ ..], after) = rest.split_first_chunk::<8>()?;
        let (body, after) = after.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize)?;
        rest = after.get(4..)?;
        Some(Chunk { name, body, rest })
    })
}

/// Closes a file that stops right after a chunk of pixels. If rows are missing too, decoding finds that.
fn with_end_chunk(data: &[u8]) -> Cow<'_, [u8]> {
    match chunks(data).last() {
        Some(Chunk { name: b"IDAT", rest, .. }) if END_CHUNK.starts_with(rest) => {
            [&data[..data.len() - rest.len()], END_CHUNK].concat().into()
        }
        _ => data.into(),
    }
}

fn refusal(error: DecodingError) -> Error {
    match error {
        DecodingError::IoError(_) => unreadable("the PNG is truncated"),
        _ => unreadable(format!("the PNG is damaged ({error})")),
    }
}
