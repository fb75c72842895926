//! A picture of any supported type, whose header has been read.

use tarfeed_jpeg::{Decoder, Format, Jpeg, Rect, Region, Route};

use super::exif::Orientation;
use super::other::{self, Other};
use super::png::Png;
use super::raster::{Raster, to_array};
use super::transform::{Mode, Transform};
use super::webp::Webp;
use tarfeed_base::budget::{self, Permit};
use tarfeed_base::error::{Error, Result, decoding, quoted, unreadable};
use tarfeed_base::room;
use tarfeed_base::value::SeekPoints;
use tarfeed_base::value::array::{Array, DType};

/// The most pixels in a picture, which make a gigabyte of pixels.
pub(super) const MAX_PIXELS: u64 = 1 << 28;

/// A picture, as a field holds it.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// A file's bytes, with its seek points if it has any.
    File(&'a [u8], Option<&'a SeekPoints>),
    /// Pixels that have been decoded already.
    Pixels(&'a Array),
    /// One frame of an array `[frames, height, width, channels]`.
    Frame {
        /// The array.
        frames: &'a Array,
        /// The frame's place in it.
        number: usize,
        /// How it is to be turned, as EXIF numbers that.
        orientation: u8,
    },
}

/// Which numbers are wanted of a picture.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Values {
    /// The picture's colours, in 8 bits.
    Colours,
    /// The picture's colours, in 16 bits if it has them.
    DeepColours,
    /// The one value that each pixel stores, which must fit 8 bits.
    Mask,
    /// All the values that each pixel stores.
    Stored,
}

impl Values {
    pub(super) fn wanted_by(spec: &Transform) -> Self {
        match spec.dtype {
            _ if spec.is_mask() => Self::Mask,
            DType::U8 => Self::Colours,
            _ if spec.effects().recolours => Self::Colours,
            _ => Self::DeepColours,
        }
    }

    pub(super) fn are_stored(self) -> bool {
        matches!(self, Self::Mask | Self::Stored)
    }
}

/// A picture whose header has been read.
pub(super) enum Picture<'a> {
    Jpeg(Jpeg<'a>, Option<&'a SeekPoints>),
    Png(Box<Png<'a>>),
    Webp(Webp<'a>),
    Other(Other<'a>),
    Raster(Raster<'a>),
}

impl<'a> Picture<'a> {
    /// Reads a file's header. The type is told from the content, since many `.jpg` files are something else.
    fn of_file(data: &'a [u8], seek_points: Option<&'a SeekPoints>, values: Values) -> Result<Self> {
        Ok(match data {
            [0xFF, 0xD8, ..] => Self::Jpeg(Jpeg::new(data).map_err(from_jpeg)?, seek_points),
            [0x89, b'P', b'N', b'G', ..] => Self::Png(Box::new(Png::new(data, values)?)),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Self::Webp(Webp::new(data)?),
            [] => return Err(unreadable("the picture is empty (0 bytes)")),
            _ => Self::Other(Other::new(data, values)?.ok_or_else(|| {
                let start = quoted(&data[..data.len().min(16)]);
                unreadable(format!(
                    "it is not a JPEG, PNG, WebP, {} picture (it begins with {start})",
                    other::NAMES
                ))
            })?),
        })
    }

    pub(super) fn new(input: Input<'a>, values: Values) -> Result<Self> {
        let picture = match input {
            Input::File(data, seek_points) => Self::of_file(data, seek_points, values)?,
            Input::Pixels(array) => Self::Raster(Raster::of(array)?),
            Input::Frame { frames, number, orientation } => {
                Self::Raster(Raster::of_frame(frames, number, Orientation::numbered(orientation.into()))?)
            }
        };
        check_size(picture.size()).map(|()| picture)
    }

    /// Returns the width and height as stored.
    pub(super) fn size(&self) -> (u32, u32) {
        match self {
            Self::Jpeg(jpeg, _) => jpeg.size(),
            Self::Png(png) => png.size(),
            Self::Webp(webp) => webp.size(),
            Self::Other(other) => other.size(),
            Self::Raster(raster) => (raster.width, raster.height),
        }
    }

    /// Waits until the process can afford its pixels, so that huge pictures take turns.
    pub(super) fn wait_for_memory(&self) -> Result<Permit> {
        let (width, height) = self.size();
        budget::wait_for_bytes(u64::from(width) * u64::from(height) * if self.is_deep() { 8 } else { 4 })
    }

    pub(super) fn orientation(&self) -> Orientation {
        match self {
            Self::Jpeg(jpeg, _) => Orientation::of(jpeg.exif()),
            Self::Png(png) => Orientation::of(png.exif()),
            Self::Webp(webp) => Orientation::of(webp.exif()),
            Self::Other(other) => other.orientation,
            Self::Raster(raster) => raster.orientation,
        }
    }

    /// Returns whether its [`bands`](Self::bands) have 16 bits.
    pub(super) fn is_deep(&self) -> bool {
        match self {
            Self::Jpeg(..) | Self::Webp(_) => false,
            Self::Png(png) => png.is_deep(),
            Self::Other(other) => other.is_deep(),
            Self::Raster(raster) => raster.is_deep,
        }
    }

    /// Returns whether it is grey and has 16 bits, as scans and depth maps do. Their values may all lie in the low 8.
    pub(super) fn stores_deep_grey(&self) -> bool {
        match self {
            Self::Jpeg(..) | Self::Webp(_) => false,
            Self::Png(png) => png.stores_deep_grey(),
            Self::Other(other) => other.is_deep() && !other.has_colour(),
            Self::Raster(raster) => raster.is_deep && !raster.has_colour(),
        }
    }

    /// Returns whether its colours in 8 bits are other numbers than those that it stores.
    pub(super) fn maps_values(&self) -> bool {
        match self {
            Self::Jpeg(..) | Self::Webp(_) => false,
            Self::Png(png) => png.maps_values(),
            Self::Other(other) => other.maps_values(),
            Self::Raster(raster) => raster.is_deep,
        }
    }

    /// Returns the whole picture as it is stored, with alpha as a band of its own.
    pub(super) fn bands(self, decoder: &mut Decoder, pixels: &mut Vec<u8>) -> Result<Array> {
        let (size, has_alpha) = (self.size(), matches!(self, Self::Webp(Webp { has_alpha: true, .. })));
        match self {
            Self::Png(png) => png.bands(),
            Self::Other(other) => other.bands(),
            Self::Raster(Raster { bytes, channels, is_deep, .. }) => {
                to_array(if is_deep { DType::U16 } else { DType::U8 }, size, channels, room::copy_of(bytes)?)
            }
            Self::Jpeg(..) | Self::Webp(_) => {
                let whole = Rect::whole(size.0, size.1);
                let (Region { format, .. }, _) = self.decode(whole, (Mode::Rgb, None), decoder, pixels)?;
                let bands = if format == Format::Gray { 1 } else { 3 + usize::from(has_alpha) };
                let pixels = pixels.chunks_exact(format.pixel_size()).take(whole.area());
                let values = pixels.flat_map(|pixel| &pixel[..bands]).copied();
                to_array(DType::U8, size, bands, room::collected(whole.area() * bands, values)?)
            }
        }
    }

    /// Decodes at least `wanted` into the front of `pixels`. Only for [`Mode::Rgb`] can the result have
    /// colour, and even then an opaque grey picture stays grey. Also tells whether seek points were used.
    pub(super) fn decode(
        self,
        wanted: Rect,
        (mode, background): (Mode, Option<[u8; 3]>),
        decoder: &mut Decoder,
        pixels: &mut Vec<u8>,
    ) -> Result<(Region, bool)> {
        let mut route = Route::Turbo;
        let mut of_raster =
            |raster: Raster| Ok::<_, Error>((raster.has_alpha(), raster.decode(wanted, mode, pixels)?));
        let (has_alpha, region) = match self {
            Self::Other(other) => of_raster(Raster::of(&other.bands()?)?)?,
            Self::Raster(raster) => of_raster(raster)?,
            Self::Png(png) => (png.has_alpha(), png.decode(pixels)?),
            Self::Webp(webp) => (webp.has_alpha, webp.decode(wanted, pixels)?),
            Self::Jpeg(jpeg, seek_points) => {
                let preferred = if mode == Mode::Gray { Format::Gray } else { Format::Rgbx };
                let (region, file, known);
                (file, known) = (jpeg.file(), seek_points.and_then(SeekPoints::get));
                (region, route) =
                    decoder.decode((jpeg, known), wanted, preferred, pixels).map_err(from_jpeg)?;
                learn_seek_points(decoder, route, file, seek_points);
                (false, region)
            }
        };
        if let Some(background) = background.filter(|_| has_alpha && mode != Mode::Index) {
            blend(&mut pixels.as_chunks_mut().0[..region.rect.area()], background);
        }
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
            pixels[at] = brightness([red, green, blue]) as u8;
        }
        Ok((Region { format: Format::Gray, ..region }, route == Route::Seek))
    }
}

/// Returns the height and width of a picture, which is turned upright if `exif` says so. It decodes nothing.
pub(crate) fn upright_size(input: Input, exif: bool) -> Result<[usize; 2]> {
    let picture = decoding(|| Picture::new(input, Values::Colours))?;
    Ok(sides(picture.size(), exif.then(|| picture.orientation())))
}

/// Returns what [`upright_size`] does, if `head` has all of a JPEG's header.
pub(crate) fn jpeg_size(head: &[u8], exif: bool) -> Option<[usize; 2]> {
    tarfeed_jpeg::size_and_exif(head)
        .map(|(size, block)| sides(size.into(), exif.then(|| Orientation::of(block))))
}

fn sides(stored: (u32, u32), orientation: Option<Orientation>) -> [usize; 2] {
    let (width, height) = orientation.unwrap_or_default().upright_size(stored);
    [height as usize, width as usize]
}

/// Keeps the seek points that a decoder has just had to search for.
pub(super) fn learn_seek_points(
    decoder: &Decoder,
    route: Route,
    file: &[u8],
    seek_points: Option<&SeekPoints>,
) {
    if let (Route::Speculative, Some(seek_points)) = (route, seek_points)
        && let Some(found) = decoder.found_seek_points(file)
    {
        seek_points.learn(found);
    }
}

/// Mixes each pixel with the background by its alpha, rounding as Pillow does.
fn blend(pixels: &mut [[u8; 4]], background: [u8; 3]) {
    for pixel in pixels.iter_mut().filter(|pixel| pixel[3] != u8::MAX) {
        let alpha = u32::from(pixel[3]);
        for (value, behind) in pixel.iter_mut().zip(background) {
            *value = ((u32::from(*value) * alpha + u32::from(behind) * (255 - alpha) + 127) / 255) as u8;
        }
    }
}

/// Returns the brightness of a colour of 8 or 16 bits, by Pillow's weights, which sum to 65536.
#[inline(always)]
pub(super) fn brightness([red, green, blue]: [u32; 3]) -> u32 {
    (red * 19_595 + green * 38_470 + blue * 7_471 + 32_768) >> 16
}

pub(super) fn check_size((width, height): (u32, u32)) -> Result<()> {
    if (1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Ok(());
    }
    Err(unreadable(format!("the picture has {width} x {height} pixels, and the limit is 268 million")))
}

pub(super) fn mask_value(value: u16) -> Result<u8> {
    value.try_into().map_err(|_| {
        let cause = format!("the mask holds the value {value}, and mode \"index\" gives 8 bits");
        Error::bad_sample(cause, "number its classes from 0 to 255")
    })
}

fn from_jpeg(error: tarfeed_jpeg::Error) -> Error {
    match error {
        tarfeed_jpeg::Error::OutOfMemory => Error::new(
            tarfeed_base::error::ErrorKind::Io,
            error.to_string(),
            "give the process more memory, or use fewer threads",
        ),
        _ => unreadable(error.to_string()),
    }
}

/// Returns the first `len` items of a buffer that is reused, and so only ever grows.
pub(super) fn front<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) -> Result<&mut [T]> {
    if buffer.len() < len {
        buffer
            .try_reserve_exact(len - buffer.len())
            .map_err(|_| Error::out_of_memory(len * size_of::<T>()))?;
        buffer.resize(len, T::default());
    }
    Ok(&mut buffer[..len])
}
