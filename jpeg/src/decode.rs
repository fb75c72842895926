//! Has libjpeg-turbo read a JPEG's header, and decode as little as covers a rectangle.

use std::borrow::Cow;
use std::ffi::c_int;

use turbojpeg_sys as tj;

use crate::frame::Frame;
use crate::handle::Handle;
use crate::{Error, markers, padding};

/// The most scans in a file. Real progressive files have about ten scans. Thousands would take minutes to decode.
const MAX_SCANS: c_int = 500;
/// Extra pixels on each side. Subsampled colour is interpolated from its neighbours, so a region's outer columns
/// are wrong.
const CHROMA_MARGIN: u32 = 4;

/// A rectangle of pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Rect {
    pub left: u32,
    pub top: u32,
    pub width: u32,
    pub height: u32,
}

impl Rect {
    /// Returns the rectangle of all of a picture of this size.
    pub fn whole(width: u32, height: u32) -> Self {
        Self { left: 0, top: 0, width, height }
    }

    /// Returns the smallest rectangle that contains both.
    pub fn union(self, other: Self) -> Self {
        let (left, top) = (self.left.min(other.left), self.top.min(other.top));
        let right = (self.left + self.width).max(other.left + other.width);
        let bottom = (self.top + self.height).max(other.top + other.height);
        Self { left, top, width: right - left, height: bottom - top }
    }

    /// Returns the number of pixels.
    pub fn area(self) -> usize {
        self.width as usize * self.height as usize
    }
}

impl From<Rect> for [u32; 4] {
    fn from(Rect { left, top, width, height }: Rect) -> Self {
        [left, top, width, height]
    }
}

/// How decoded pixels are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One byte.
    Gray,
    /// Red, green, blue and an unused byte, which makes resizing faster.
    Rgbx,
}

impl Format {
    /// Returns the number of bytes in a pixel.
    pub fn pixel_size(self) -> usize {
        match self {
            Self::Gray => 1,
            Self::Rgbx => 4,
        }
    }
}

/// What the front of a pixel buffer holds: dense rows of one part of a picture.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Region {
    pub rect: Rect,
    pub format: Format,
}

/// A JPEG whose header has been read.
pub struct Jpeg<'a> {
    file: &'a [u8],
    /// The file's bytes, tidied.
    data: Cow<'a, [u8]>,
    handle: Handle,
    width: u32,
    height: u32,
}

impl<'a> Jpeg<'a> {
    /// Reads the header, and checks that the file is whole.
    pub fn new(file: &'a [u8]) -> Result<Self, Error> {
        if !markers::is_truncated(file) {
            return Self::of_tidied(file, markers::tidied(file));
        }
        let data = markers::with_end_marker(&markers::tidied(file)).ok_or(Error::Truncated)?;
        // Every block lies before the last pixel, so decoding that shows whether all are there.
        let trial = Jpeg::of_tidied(file, Cow::Borrowed(&data))?;
        let last = Rect { left: trial.width - 1, top: trial.height - 1, width: 1, height: 1 };
        match trial.decode(last, Format::Gray, &mut Vec::new()) {
            Ok(_) => Self::of_tidied(file, data.into()),
            Err(Error::OutOfMemory) => Err(Error::OutOfMemory),
            Err(_) => Err(Error::Truncated),
        }
    }

    fn of_tidied(file: &'a [u8], data: Cow<'a, [u8]>) -> Result<Self, Error> {
        let handle = read_header(&data)?;
        let side = |parameter| u32::try_from(handle.get(parameter)).ok().filter(|&side| side > 0);
        // A stream of tables alone reads without an error, and has no size.
        let (width, height) = side(tj::TJPARAM_TJPARAM_JPEGWIDTH)
            .zip(side(tj::TJPARAM_TJPARAM_JPEGHEIGHT))
            .ok_or_else(|| Error::Damaged("it holds no picture".into()))?;
        match handle.get(tj::TJPARAM_TJPARAM_PRECISION) {
            8 => Ok(Self { file, data, handle, width, height }),
            bits => Err(Error::Precision(bits)),
        }
    }

    /// Returns the width and height as stored.
    pub fn size(&self) -> (u32, u32) {
        (self.width, self.height)
    }

    /// Returns the EXIF block, from its TIFF header on.
    pub fn exif(&self) -> Option<&[u8]> {
        markers::exif(&self.data)
    }

    /// Returns the bytes that it was made from.
    pub fn file(&self) -> &'a [u8] {
        self.file
    }

    pub(crate) fn is_progressive(&self) -> bool {
        self.handle.get(tj::TJPARAM_TJPARAM_PROGRESSIVE) != 0
    }

    /// Returns the header as our own decoder needs it, if the picture is plain enough for that.
    pub(crate) fn frame(&self) -> Option<Frame<'_>> {
        let colours = self.handle.get(tj::TJPARAM_TJPARAM_COLORSPACE) as tj::TJCS;
        let data = matches!(colours, tj::TJCS_TJCS_GRAY | tj::TJCS_TJCS_YCbCr).then_some(&self.data)?;
        // A mapped file can change between two readings.
        Frame::read(data).filter(|frame| self.size() == (frame.width as u32, frame.height as u32))
    }

    pub(crate) fn check(&self, wanted: Rect) -> Result<(), Error> {
        let fits = |start: u32, len, side| len > 0 && start.checked_add(len).is_some_and(|end| end <= side);
        let fits =
            fits(wanted.left, wanted.width, self.width) && fits(wanted.top, wanted.height, self.height);
        if fits { Ok(()) } else { Err(Error::OutOfBounds) }
    }

    /// Decodes a region that contains `wanted` into the front of `pixels`, growing it as needed.
    /// Only the pixels of `wanted` are exact.
    ///
    /// A grey picture comes as [`Format::Gray`] and a CMYK one as [`Format::Rgbx`], whatever is preferred.
    pub fn decode(self, wanted: Rect, preferred: Format, pixels: &mut Vec<u8>) -> Result<Region, Error> {
        self.check(wanted)?;
        match self.decode_as_it_is(wanted, preferred, pixels) {
            // Damage gives this warning too, and then it remains.
            Err(Error::Damaged(message)) if message.contains("extraneous bytes before marker 0xd") => {
                let plain = padding::without_restart_padding(self.frame(), &self.data);
                Jpeg::of_tidied(self.file, plain.into())
                    .and_then(|plain| plain.decode_as_it_is(wanted, preferred, pixels))
                    .map_err(|_| Error::Damaged(message))
            }
            result => result,
        }
    }

    fn decode_as_it_is(
        &self,
        wanted: Rect,
        preferred: Format,
        pixels: &mut Vec<u8>,
    ) -> Result<Region, Error> {
        let whole = Rect::whole(self.width, self.height);
        let Some(rect) = self.widened(wanted) else {
            return self.decompress(&self.handle, whole, preferred, pixels);
        };
        match self.decompress(&self.handle, rect, preferred, pixels) {
            // Some unusual sampling factors pass for usual ones, but have wider blocks.
            Err(Error::Damaged(message)) if message.contains("Unexplained mismatch") => {
                self.decompress(&read_header(&self.data)?, whole, preferred, pixels)
            }
            result => result,
        }
    }

    /// Returns the smallest region that can be decoded alone and gets `wanted` right, if there is one.
    fn widened(&self, wanted: Rect) -> Option<Rect> {
        if self.handle.get(tj::TJPARAM_TJPARAM_LOSSLESS) != 0 {
            return None;
        }
        let (block_width, margin) = match self.handle.get(tj::TJPARAM_TJPARAM_SUBSAMP) {
            tj::TJSAMP_TJSAMP_444 | tj::TJSAMP_TJSAMP_GRAY => (8, 0),
            tj::TJSAMP_TJSAMP_440 | tj::TJSAMP_TJSAMP_441 => (8, CHROMA_MARGIN),
            tj::TJSAMP_TJSAMP_422 | tj::TJSAMP_TJSAMP_420 => (16, CHROMA_MARGIN),
            tj::TJSAMP_TJSAMP_411 => (32, CHROMA_MARGIN),
            _ => return None,
        };
        let left = wanted.left.saturating_sub(margin) / block_width * block_width;
        let right = (wanted.left + wanted.width + margin).min(self.width);
        Some(Rect { left, width: right - left, ..wanted })
    }

    fn decompress(
        &self,
        handle: &Handle,
        rect: Rect,
        preferred: Format,
        pixels: &mut Vec<u8>,
    ) -> Result<Region, Error> {
        let (format, layout) = match (handle.get(tj::TJPARAM_TJPARAM_COLORSPACE) as tj::TJCS, preferred) {
            (tj::TJCS_TJCS_CMYK | tj::TJCS_TJCS_YCCK, _) => (Format::Rgbx, tj::TJPF_TJPF_CMYK),
            (tj::TJCS_TJCS_GRAY, _) | (tj::TJCS_TJCS_YCbCr, Format::Gray) => {
                (Format::Gray, tj::TJPF_TJPF_GRAY)
            }
            _ => (Format::Rgbx, tj::TJPF_TJPF_RGBX),
        };
        let len = rect.area() * format.pixel_size();
        crate::grow(pixels, len)?;
        let whole = Rect::whole(self.width, self.height);
        handle
            .set(tj::TJPARAM_TJPARAM_MAXPIXELS, whole.area().try_into().map_err(|_| Error::OutOfMemory)?)?;
        if self.is_progressive() {
            handle.set(tj::TJPARAM_TJPARAM_SCANLIMIT, MAX_SCANS)?;
        }
        if rect != whole {
            let [x, y, w, h] = [rect.left, rect.top, rect.width, rect.height].map(|value| value as c_int);
            // SAFETY: the instance is live.
            handle.check(unsafe { tj::tj3SetCroppingRegion(handle.raw(), tj::tjregion { x, y, w, h }) })?;
        }
        // SAFETY: the instance has read this header and no other, so it writes exactly `rect` in
        // `layout`: the `len` bytes that `pixels` was just grown to.
        handle.check(unsafe {
            tj::tj3Decompress8(
                handle.raw(),
                self.data.as_ptr(),
                self.data.len() as _,
                pixels.as_mut_ptr(),
                0,
                layout,
            )
        })?;
        if layout == tj::TJPF_TJPF_CMYK {
            inks_to_rgb(&mut pixels[..len]);
        }
        Ok(Region { rect, format })
    }
}

fn read_header(data: &[u8]) -> Result<Handle, Error> {
    let handle = Handle::new(tj::TJINIT_TJINIT_DECOMPRESS)?;
    // Colour profiles are not applied, so a broken one is no reason to warn.
    handle.set(tj::TJPARAM_TJPARAM_SAVEMARKERS, 0)?;
    // SAFETY: the instance is live, and reads only `data`.
    handle.check(unsafe { tj::tj3DecompressHeader(handle.raw(), data.as_ptr(), data.len() as _) })?;
    Ok(handle)
}

/// Converts CMYK pixels to RGB in place. Inks are stored inverted, as Adobe writes them and Pillow assumes, so each
/// is a share of light.
fn inks_to_rgb(pixels: &mut [u8]) {
    for pixel in pixels.as_chunks_mut::<4>().0 {
        let black = u32::from(pixel[3]);
        for ink in &mut pixel[..3] {
            *ink = ((u32::from(*ink) * black + 127) / 255) as u8;
        }
    }
}
