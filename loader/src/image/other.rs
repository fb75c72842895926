//! BMP, GIF, PNM and TIFF pictures, through the `image` crate. Of several frames or pages, the first.

use std::borrow::Cow;
use std::io::Cursor;

use image::codecs::{bmp::BmpDecoder, gif::GifDecoder, pnm::PnmDecoder, tiff::TiffDecoder};
use image::{ImageDecoder, ImageError, Limits};
use tarfeed_jpeg::Region;

use super::picture::{MAX_PIXELS, front, mask_value, unreadable};
use super::raster::Raster;
use super::spec::Mode;
use super::tiff_palette::{self, Palette};
use crate::error::{Error, Result};

pub(super) const NAMES: &str = "BMP, GIF, PNM or TIFF";

pub(super) struct Other<'a> {
    decoder: Box<dyn ImageDecoder + 'a>,
    name: &'static str,
    mode: Mode,
    /// To look the decoded values up in.
    palette: Option<Palette>,
}

impl<'a> Other<'a> {
    /// `None` if it is of none of these types.
    pub(super) fn new(data: &'a [u8], mode: Mode) -> Result<Option<Self>> {
        fn boxed<'a>(decoder: impl ImageDecoder + 'a) -> Box<dyn ImageDecoder + 'a> {
            Box::new(decoder)
        }
        let (file, mut palette) = (Cursor::new(data), None);
        let with_stored_values = |mut decoder: BmpDecoder<_>| {
            decoder.set_indexed_color(mode == Mode::Index && decoder.get_palette().is_some());
            decoder
        };
        let (name, decoder) = match data {
            [b'G', b'I', b'F', b'8', ..] if mode == Mode::Index => {
                return Err(Error::bad_sample(
                    "mode \"index\" cannot read a GIF's palette",
                    "store masks as PNG",
                ));
            }
            [b'G', b'I', b'F', b'8', ..] => ("GIF", GifDecoder::new(file).map(boxed)),
            [b'B', b'M', ..] => ("BMP", BmpDecoder::new(file).map(with_stored_values).map(boxed)),
            [b'P', b'1'..=b'7', space, ..] if space.is_ascii_whitespace() => {
                ("PNM", PnmDecoder::new(file).map(boxed))
            }
            [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..] => {
                let file = tiff_palette::split(data).map_or(Cow::Borrowed(data), |(grey, colours)| {
                    palette = Some(colours).filter(|_| mode != Mode::Index);
                    Cow::Owned(grey)
                });
                ("TIFF", TiffDecoder::new(Cursor::new(file)).map(boxed))
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { decoder: decoder.map_err(|error| refusal(name, error))?, name, mode, palette }))
    }

    pub(super) fn size(&self) -> (u32, u32) {
        self.decoder.dimensions()
    }

    pub(super) fn decode(mut self, pixels: &mut Vec<u8>) -> Result<Region> {
        let ((width, height), colour) = (self.size(), self.decoder.color_type());
        let mut channels = usize::from(colour.channel_count());
        let depth = usize::from(colour.bytes_per_pixel()) / channels;
        if depth > 2 {
            return Err(unreadable(format!(
                "the {} holds floats, which have no range to scale from",
                self.name
            )));
        }
        let mut limits = Limits::no_limits();
        limits.max_alloc = Some(MAX_PIXELS * 16);
        let mut bytes = Vec::new();
        front(&mut bytes, self.decoder.total_bytes() as usize)?;
        let read = self.decoder.set_limits(limits).and_then(|()| self.decoder.read_image_boxed(&mut bytes));
        read.map_err(|error| refusal(self.name, error))?;
        if depth == 2 {
            let narrow =
                |wide: u16| if self.mode == Mode::Index { mask_value(wide) } else { Ok((wide >> 8) as u8) };
            bytes = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&wide| narrow(u16::from_ne_bytes(wide)))
                .collect::<Result<_>>()?;
        }
        if let Some(palette) = self.palette.filter(|_| channels == 1) {
            (bytes, channels) = (bytes.iter().flat_map(|&value| palette[usize::from(value)]).collect(), 3);
        }
        Raster { bytes: &bytes, width, height, channels }.decode(pixels)
    }
}

fn refusal(name: &str, error: ImageError) -> Error {
    match error {
        ImageError::IoError(_) => unreadable(format!("the {name} is truncated")),
        ImageError::Decoding(error) if error.to_string().ends_with("End of File") => {
            unreadable(format!("the {name} is truncated"))
        }
        ImageError::Unsupported(error) => Error::bad_sample(
            format!("the {name} is of a kind that is not supported ({error})"),
            "convert it to PNG, or pass a decoder of your own",
        ),
        other => unreadable(format!("the {name} is damaged ({other})")),
    }
}
