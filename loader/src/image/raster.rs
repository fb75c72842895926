//! Interleaved bytes of one to four channels: grey or RGB, perhaps with alpha.

use tarfeed_jpeg::{Format, Rect, Region};

use super::picture::front;
use crate::array::{Array, DType};
use crate::error::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Raster<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) width: u32,
    pub(super) height: u32,
    pub(super) channels: usize,
}

impl<'a> Raster<'a> {
    pub(super) fn of(array: &'a Array) -> Result<Self> {
        let (height, width, channels) = match *array.shape() {
            [height, width] => (height, width, 1),
            [height, width, channels] => (height, width, channels),
            _ => (0, 0, 0),
        };
        match (array.dtype(), u32::try_from(width), u32::try_from(height), channels) {
            (DType::U8 | DType::Bool, Ok(width @ 1..), Ok(height @ 1..), 1..=4) => {
                Ok(Self { bytes: array.host_bytes()?, width, height, channels })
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

    /// Each pixel's red, green and blue.
    pub(super) fn rgb(&self) -> impl Iterator<Item = [u8; 3]> {
        let step = usize::from(self.has_colour());
        self.bytes.chunks_exact(self.channels).map(move |pixel| [pixel[0], pixel[step], pixel[2 * step]])
    }

    pub(super) fn decode(self, pixels: &mut Vec<u8>) -> Result<Region> {
        let rect = Rect::whole(self.width, self.height);
        let format = if self.has_colour() { Format::Rgbx } else { Format::Gray };
        let pixels = front(pixels, rect.area() * format.pixel_size())?;
        if self.has_colour() {
            let colours = pixels.as_chunks_mut().0.iter_mut().zip(self.rgb());
            colours.for_each(|(pixel, [red, green, blue])| *pixel = [red, green, blue, 0]);
        } else {
            pixels.iter_mut().zip(self.rgb()).for_each(|(pixel, [grey, ..])| *pixel = grey);
        }
        Ok(Region { rect, format })
    }
}
