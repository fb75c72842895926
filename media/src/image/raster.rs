//! Interleaved values of 8 or 16 bits, in one to four channels: grey or RGB, perhaps with alpha.

use tarfeed_jpeg::{Format, Rect, Region};

use super::exif::Orientation;
use super::picture::{front, mask_value};
use super::transform::Mode;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::array::{Array, DType};

/// Pixels that have been decoded already.
#[derive(Clone, Copy)]
pub(super) struct Raster<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) width: u32,
    pub(super) height: u32,
    pub(super) channels: usize,
    /// Whether each value is two bytes, in the machine's order.
    pub(super) is_deep: bool,
    pub(super) orientation: Orientation,
}

impl<'a> Raster<'a> {
    pub(super) fn of(array: &'a Array) -> Result<Self> {
        if array.shape().len() == 4 {
            let cause = format!("an array of {}{:?} is not one picture", array.dtype().name(), array.shape());
            return Err(Error::bad_sample(
                cause,
                "if it is [frames, height, width, channels], give the Image `most`",
            ));
        }
        Self::of_part(array, array.shape(), 0, Orientation::default())
    }

    /// Takes one frame of an array whose first side counts frames.
    pub(super) fn of_frame(frames: &'a Array, number: usize, orientation: Orientation) -> Result<Self> {
        Self::of_part(frames, frames.shape().get(1..).unwrap_or_default(), number, orientation)
    }

    fn of_part(array: &'a Array, shape: &[usize], number: usize, orientation: Orientation) -> Result<Self> {
        let (height, width, channels) = match *shape {
            [height, width] => (height, width, 1),
            [height, width, channels] => (height, width, channels),
            _ => (0, 0, 0),
        };
        let len = shape.iter().product::<usize>() * array.dtype().size();
        match (array.dtype(), u32::try_from(width), u32::try_from(height), channels) {
            (dtype @ (DType::U8 | DType::Bool | DType::U16), Ok(width @ 1..), Ok(height @ 1..), 1..=4) => {
                let bytes = &array.host_bytes()?[number * len..][..len];
                Ok(Self { bytes, width, height, channels, is_deep: dtype == DType::U16, orientation })
            }
            _ => Err(Error::bad_sample(
                format!("an array of {}{:?} is not a picture", array.dtype().name(), array.shape()),
                "give uint8 [height, width] or [height, width, channels], with 1 to 4 channels",
            )),
        }
    }

    pub(super) fn has_colour(&self) -> bool {
        self.channels >= 3
    }

    pub(super) fn has_alpha(&self) -> bool {
        self.channels.is_multiple_of(2)
    }

    /// Returns each pixel's red, green and blue, if it is not deep.
    pub(super) fn rgb(&self) -> impl Iterator<Item = [u8; 3]> {
        let step = usize::from(self.has_colour());
        self.bytes.chunks_exact(self.channels).map(move |pixel| [pixel[0], pixel[step], pixel[2 * step]])
    }

    /// Copies at least `wanted` into `pixels`, in 8 bits. Alpha, if there is any, goes into each pixel's fourth byte.
    pub(super) fn decode(self, wanted: Rect, mode: Mode, pixels: &mut Vec<u8>) -> Result<Region> {
        if self.is_deep {
            let narrow =
                |wide: u16| if mode == Mode::Index { mask_value(wide) } else { Ok((wide >> 8) as u8) };
            let mut bytes = tarfeed_base::room::with_capacity(self.bytes.len() / 2)?;
            for &wide in self.bytes.as_chunks().0 {
                bytes.push(narrow(u16::from_ne_bytes(wide))?);
            }
            return Raster { bytes: &bytes, is_deep: false, ..self }.decode(wanted, mode, pixels);
        }
        let rect = Rect::whole(self.width, self.height);
        if self.channels == 1 {
            front(pixels, rect.area())?.copy_from_slice(self.bytes);
            return Ok(Region { rect, format: Format::Gray });
        }
        // A mask is looked at whole, so that whether it is bad does not depend on its crop.
        if self.channels == 3 && mode != Mode::Index {
            let [left, top, width] = [wanted.left, wanted.top, wanted.width].map(|it| it as usize);
            let lines = self.bytes.chunks_exact(self.width as usize * 3).skip(top);
            for (target, line) in
                front(pixels, wanted.area() * 4)?.chunks_exact_mut(width.max(1) * 4).zip(lines)
            {
                widen(&line[left * 3..][..width * 3], target);
            }
            return Ok(Region { rect: wanted, format: Format::Rgbx });
        }
        let lasts = self.bytes.iter().skip(self.channels - 1).step_by(self.channels);
        let colours = front(pixels, rect.area() * 4)?.as_chunks_mut().0.iter_mut().zip(self.rgb().zip(lasts));
        colours.for_each(|(pixel, ([red, green, blue], &last))| *pixel = [red, green, blue, last]);
        Ok(Region { rect, format: Format::Rgbx })
    }
}

/// Gives each pixel of three bytes a fourth, which means nothing.
fn widen(line: &[u8], target: &mut [u8]) {
    let Some((last, others)) = target.as_chunks_mut::<4>().0.split_last_mut() else { return };
    others.iter_mut().zip(line.windows(4).step_by(3)).for_each(|(pixel, bytes)| pixel.copy_from_slice(bytes));
    last[..3].copy_from_slice(&line[line.len() - 3..]);
}

/// Returns an array `[height, width]` of one band, or `[height, width, bands]`.
pub(super) fn to_array(
    dtype: DType,
    (width, height): (u32, u32),
    bands: usize,
    bytes: Vec<u8>,
) -> Result<Array> {
    Array::new(dtype, &[height as usize, width as usize, bands][..if bands == 1 { 2 } else { 3 }], bytes)
}

/// Gives each value of 1, 2 or 4 bits a byte of its own, where they lie.
pub(super) fn unpack(pixels: &mut [u8], rect: Rect, line_size: usize, bits: usize) {
    for at in (0..rect.area()).rev() {
        let (row, bit) = (at / rect.width as usize, at % rect.width as usize * bits);
        pixels[at] = pixels[row * line_size + bit / 8] >> (8 - bits - bit % 8) & ((1 << bits) - 1);
    }
}
