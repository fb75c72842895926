//! BMP, GIF, PNM and TIFF pictures, through the `image` crate. Of several frames or pages, the first.

use std::io::Cursor;

use image::codecs::{bmp::BmpDecoder, gif::GifDecoder, pnm::PnmDecoder, tiff::TiffDecoder};
use image::{ImageDecoder, ImageError, Limits};

use super::exif::Orientation;
use super::picture::{MAX_PIXELS, Values, front};
use super::raster::to_array;
use super::tiff_bands;
use super::tiff_directory::{Directory, is_tiff};
use tarfeed_base::error::{Error, Result, unreadable};
use tarfeed_base::room::{self, Room};
use tarfeed_base::value::array::{Array, DType};

pub(super) const NAMES: &str = "AVIF, BMP, GIF, PNM or TIFF";

pub(super) struct Other<'a> {
    decoder: Box<dyn ImageDecoder + 'a>,
    name: &'static str,
    pub(super) orientation: Orientation,
    /// Whether its colours come from a palette.
    has_palette: bool,
    /// The file, if it is a TIFF whose bands have tiles of their own, which the decoder gets wrong.
    tiled_planes: Option<&'a [u8]>,
    /// Whether the decoder gives each index into the palette three times.
    is_indexes_in_rgb: bool,
}

impl<'a> Other<'a> {
    /// Reads the header, or returns `None` if the file is of none of these types.
    pub(super) fn new(data: &'a [u8], values: Values) -> Result<Option<Self>> {
        fn boxed<'a>(decoder: impl ImageDecoder + 'a) -> Box<dyn ImageDecoder + 'a> {
            Box::new(decoder)
        }
        let (file, mut has_palette) = (Cursor::new(data), data.starts_with(b"GIF"));
        let mut is_indexes_in_rgb = false;
        let (name, decoder) = match data {
            [b'G', b'I', b'F', b'8', ..] if values == Values::Mask => {
                return Err(Error::bad_sample(
                    "mode \"index\" cannot read a GIF's palette",
                    "store masks as PNG",
                ));
            }
            [b'G', b'I', b'F', b'8', ..] => ("GIF", GifDecoder::new(file).map(boxed)),
            [b'B', b'M', ..] => {
                let decoder = BmpDecoder::new(file).map_err(|error| refusal("BMP", error))?;
                // A grey BMP is stored with a palette that changes nothing.
                let is_changed = |(colour, value): (&[u8; 3], u8)| *colour != [value; 3];
                let colours = decoder.get_palette();
                has_palette = colours.is_some_and(|colours| colours.iter().zip(0..=255).any(is_changed));
                is_indexes_in_rgb = values.are_stored() && colours.is_some();
                match is_indexes_in_rgb {
                    true => ("BMP", BmpDecoder::new(Cursor::new(bmp_with_grey_palette(data)?)).map(boxed)),
                    false => ("BMP", Ok(boxed(decoder))),
                }
            }
            [b'P', b'1'..=b'7', space, ..] if space.is_ascii_whitespace() => {
                ("PNM", PnmDecoder::new(file).map(boxed))
            }
            _ if is_tiff(data) => ("TIFF", TiffDecoder::new(file).map(boxed)),
            _ => return Ok(None),
        };
        let mut decoder = decoder.map_err(|error| refusal(name, error))?;
        let orientation = Orientation::numbered(decoder.orientation().map_or(1, |it| it.to_exif().into()));
        let tiled_planes =
            Some(data).filter(|data| is_tiff(data) && tiff_bands::has_tiled_planes(Directory(data)));
        Ok(Some(Self { decoder, name, orientation, has_palette, tiled_planes, is_indexes_in_rgb }))
    }

    pub(super) fn size(&self) -> (u32, u32) {
        self.decoder.dimensions()
    }

    pub(super) fn is_deep(&self) -> bool {
        self.decoder.color_type().bytes_per_pixel() == 2 * self.decoder.color_type().channel_count()
    }

    pub(super) fn has_colour(&self) -> bool {
        self.decoder.color_type().has_color() || self.has_palette
    }

    /// Returns whether its colours are other numbers than those that it stores.
    pub(super) fn maps_values(&self) -> bool {
        let stored = self.decoder.original_color_type();
        self.has_palette || stored.bits_per_pixel() != 8 * u16::from(stored.channel_count())
    }

    pub(super) fn bands(mut self) -> Result<Array> {
        let (size, colour) = (self.size(), self.decoder.color_type());
        let mut channels = usize::from(colour.channel_count());
        let depth = usize::from(colour.bytes_per_pixel()) / channels;
        if depth > 2 {
            let cause = format!("the {} holds floats, which have no range to scale from", self.name);
            return Err(Error::bad_sample(
                cause,
                "read its values with `Array`, or decode(images=\"stored\")",
            ));
        }
        if let Some((all, _)) = self.tiled_planes.map(tiff_bands::read).transpose()?.flatten() {
            let (bytes, area) = (all.host_bytes()?, size.0 as usize * size.1 as usize);
            let colours =
                bytes.chunks_exact(bytes.len() / area).flat_map(|pixel| pixel.iter().take(channels * depth));
            return to_array(
                all.dtype(),
                size,
                channels,
                room::collected(area * channels * depth, colours.copied())?,
            );
        }
        let mut limits = Limits::no_limits();
        limits.max_alloc = Some(MAX_PIXELS * 16);
        let mut bytes = Vec::new();
        front(&mut bytes, self.decoder.total_bytes() as usize)?;
        // The crate's decoders may hold the whole picture once more, and a strip as large as that.
        let _room = Room::for_bytes(if self.name == "TIFF" { 2 * bytes.len() } else { bytes.len() })?;
        let read = self.decoder.set_limits(limits).and_then(|()| self.decoder.read_image_boxed(&mut bytes));
        read.map_err(|error| refusal(self.name, error))?;
        if self.is_indexes_in_rgb {
            (bytes, channels) =
                (room::collected(bytes.len() / channels, bytes.into_iter().step_by(channels))?, 1);
        }
        to_array(if depth == 2 { DType::U16 } else { DType::U8 }, size, channels, bytes)
    }
}

/// Returns a copy of a BMP with a sound header, in which each colour is the grey of its index.
///
/// The decoder's own way to give indexes fails for fewer than eight bits a pixel.
fn bmp_with_grey_palette(data: &[u8]) -> Result<Vec<u8>> {
    const FILE_HEADER_LEN: usize = 14;
    const CORE_HEADER_LEN: usize = 12;
    let number =
        |at: usize| data.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |it| u32::from_le_bytes(*it));
    let (pixels_start, header_len) = (number(10) as usize, number(FILE_HEADER_LEN) as usize);
    let mut copy = room::copy_of(data)?;
    let palette = copy.get_mut(FILE_HEADER_LEN + header_len..pixels_start).unwrap_or_default();
    let colour_len = if header_len == CORE_HEADER_LEN { 3 } else { 4 };
    palette.chunks_exact_mut(colour_len).zip(0..=255).for_each(|(colour, index)| colour[..3].fill(index));
    Ok(copy)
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
