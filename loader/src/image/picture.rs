//! A picture of any supported type, whose header has been read.

use tarfeed_jpeg::{Decoder, Format, Jpeg, Rect, Region, Route};

use super::other::{self, Other};
use super::png::Png;
use super::raster::Raster;
use super::spec::Mode;
use super::webp::Webp;
use crate::array::Array;
use crate::error::{Error, Result, quoted};

/// A gigabyte of pixels.
pub(super) const MAX_PIXELS: u64 = 1 << 28;

#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    /// With its seek points, if it has any.
    File(&'a [u8], Option<&'a [u8]>),
    /// Pixels that have been decoded already.
    Pixels(&'a Array),
}

pub(super) enum Picture<'a> {
    Jpeg(Jpeg<'a>, Option<&'a [u8]>),
    Png(Box<Png<'a>>),
    Webp(Webp<'a>),
    Other(Other<'a>),
    Raster(Raster<'a>),
}

impl<'a> Picture<'a> {
    /// The type is told from the content, since many `.jpg` files are something else.
    fn of_file(data: &'a [u8], seek_points: Option<&'a [u8]>, mode: Mode) -> Result<Self> {
        Ok(match data {
            [0xFF, 0xD8, ..] => Self::Jpeg(Jpeg::new(data).map_err(from_jpeg)?, seek_points),
            [0x89, b'P', b'N', b'G', ..] => Self::Png(Box::new(Png::new(data, mode)?)),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Self::Webp(Webp::new(data)?),
            [] => return Err(unreadable("the picture is empty (0 bytes)")),
            _ => Self::Other(Other::new(data, mode)?.ok_or_else(|| {
                let start = quoted(&data[..data.len().min(16)]);
                unreadable(format!(
                    "it is not a JPEG, PNG, WebP, {} picture (it begins with {start})",
                    other::NAMES
                ))
            })?),
        })
    }

    pub(super) fn new(input: Input<'a>, mode: Mode) -> Result<Self> {
        let picture = match input {
            Input::File(data, seek_points) => Self::of_file(data, seek_points, mode)?,
            Input::Pixels(array) => Self::Raster(Raster::of(array)?),
        };
        let (width, height) = picture.size();
        if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
            return Err(unreadable(format!(
                "the picture has {width} x {height} pixels, and the limit is 268 million"
            )));
        }
        Ok(picture)
    }

    /// Width and height as stored.
    pub(super) fn size(&self) -> (u32, u32) {
        match self {
            Self::Jpeg(jpeg, _) => jpeg.size(),
            Self::Png(png) => png.size(),
            Self::Webp(webp) => webp.size(),
            Self::Other(other) => other.size(),
            Self::Raster(raster) => (raster.width, raster.height),
        }
    }

    pub(super) fn exif(&self) -> Option<&[u8]> {
        match self {
            Self::Jpeg(jpeg, _) => jpeg.exif(),
            Self::Png(png) => png.exif(),
            Self::Webp(webp) => webp.exif(),
            Self::Other(_) | Self::Raster(_) => None,
        }
    }

    /// Decodes at least `wanted` into the front of `pixels`. Only for [`Mode::Rgb`] can the result
    /// have colour, and even then a grey picture stays grey. Also tells whether seek points were used.
    pub(super) fn decode(
        self,
        wanted: Rect,
        mode: Mode,
        decoder: &mut Decoder,
        pixels: &mut Vec<u8>,
    ) -> Result<(Region, bool)> {
        let mut route = Route::Turbo;
        let region = match self {
            Self::Jpeg(jpeg, seek_points) => {
                let preferred = if mode == Mode::Gray { Format::Gray } else { Format::Rgbx };
                let region;
                (region, route) =
                    decoder.decode((jpeg, seek_points), wanted, preferred, pixels).map_err(from_jpeg)?;
                region
            }
            Self::Png(png) => png.decode(pixels)?,
            Self::Webp(webp) => webp.decode(pixels)?,
            Self::Other(other) => other.decode(pixels)?,
            Self::Raster(raster) => raster.decode(pixels)?,
        };
        if mode == Mode::Rgb || region.format == Format::Gray {
            return Ok((region, route == Route::Seek));
        }
        for at in 0..region.rect.area() {
            let [red, green, blue, _] = pixels.as_chunks().0[at].map(u32::from);
            if mode == Mode::Index && (red != green || green != blue) {
                let remedy = "store masks as palette or grey PNG files, or use another mode";
                return Err(Error::bad_sample(
                    "mode \"index\" needs one value a pixel, and the picture has colours",
                    remedy,
                ));
            }
            // Pillow's weights, which sum to 65536.
            pixels[at] = ((red * 19_595 + green * 38_470 + blue * 7_471 + 32_768) >> 16) as u8;
        }
        Ok((Region { format: Format::Gray, ..region }, route == Route::Seek))
    }
}

pub(super) fn unreadable(cause: impl Into<String>) -> Error {
    Error::bad_sample(cause, "replace or remove the sample")
}

pub(super) fn mask_value(value: u16) -> Result<u8> {
    value.try_into().map_err(|_| {
        let cause = format!("the mask holds the value {value}, and mode \"index\" gives 8 bits");
        Error::bad_sample(cause, "number its classes from 0 to 255")
    })
}

fn from_jpeg(error: tarfeed_jpeg::Error) -> Error {
    match error {
        tarfeed_jpeg::Error::OutOfMemory => {
            Error::new(crate::ErrorKind::Io, error.to_string(), "use fewer threads")
        }
        _ => unreadable(error.to_string()),
    }
}

/// The first `len` bytes of a buffer that is reused, and so only ever grows.
pub(super) fn front(buffer: &mut Vec<u8>, len: usize) -> Result<&mut [u8]> {
    if buffer.len() < len {
        buffer.try_reserve_exact(len - buffer.len()).map_err(|_| Error::out_of_memory(len))?;
        buffer.resize(len, 0);
    }
    Ok(&mut buffer[..len])
}
