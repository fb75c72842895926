//! Picture files to rows of a batch: read the header, pick the crop, decode that, resize, pack.

mod encode;
mod exif;
mod geometry;
mod other;
mod pack;
mod picture;
mod png;
mod raster;
mod resize;
mod spec;
mod tiff_directory;
mod tiff_palette;
mod webp;

use std::cell::Cell;

pub(crate) use encode::{PictureType, encode};
use exif::Orientation;
pub(crate) use geometry::{Choice, Geometry};
#[cfg(target_arch = "x86_64")]
pub(crate) use pack::Formula;
use pack::Packer;
pub(crate) use picture::Input;
use picture::{Picture, front};
use resize::Resizer;
pub use spec::{Crop, Image, Interpolation, Layout, Mode, PICTURE_FIELDS, Size};
use tarfeed_jpeg::{Decoder, Rect, Region};

use crate::array::{Array, DType};
use crate::error::Result;
use crate::memory::Conversion;

/// Scratch space past this is given back, so that a few huge pictures do not swell every worker for good.
const LARGEST_KEPT: usize = 64 << 20;

/// All of a picture file, as RGB bytes `[height, width, 3]`.
pub(crate) fn decode_whole(data: &[u8], seek_points: Option<&[u8]>) -> Result<Array> {
    thread_local! {
        /// Setting up a JPEG decoder takes longer than decoding a small picture.
        static SPARE: Cell<Option<Renderer>> = const { Cell::new(None) };
    }
    let mut renderer = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let array = renderer.whole(Input::File(data, seek_points));
    renderer.trim();
    _ = SPARE.try_with(|spare| spare.set(Some(renderer)));
    array
}

/// One worker's scratch space, which is reused from picture to picture.
#[derive(Default)]
pub(crate) struct Renderer {
    decoder: Decoder,
    decoded: Vec<u8>,
    upright: Vec<u8>,
    resizer: Resizer,
}

impl Renderer {
    fn whole(&mut self, input: Input) -> Result<Array> {
        let picture = Picture::new(input, Mode::Rgb)?;
        let ((width, height), mut rgb) = (picture.size(), Vec::new());
        let (Region { rect, format }, _) =
            picture.decode(Rect::whole(width, height), Mode::Rgb, &mut self.decoder, &mut self.decoded)?;
        let row = front(&mut rgb, rect.area() * 3)?;
        Packer { format, channels: 3, conversion: None, row }
            .write(0, &self.decoded[..rect.area() * format.pixel_size()]);
        Array::new(DType::U8, [height as usize, width as usize, 3], rgb)
    }

    /// Fills `row`, as interleaved bytes unless there is a conversion. Also tells whether seek points were used.
    pub(crate) fn render(
        &mut self,
        input: Input,
        spec: &Image,
        choice: Choice,
        conversion: Option<&Conversion>,
        row: &mut [u8],
    ) -> Result<(Geometry, bool)> {
        let picture = Picture::new(input, spec.mode)?;
        let orientation = if spec.exif { Orientation::of(picture.exif()) } else { Orientation::default() };
        let size = orientation.upright_size(picture.size());
        let geometry = Geometry::new(spec, choice, size.0, size.1);
        let interpolation =
            if spec.mode == Mode::Index { Interpolation::Nearest } else { spec.interpolation };
        let needed = resize::needed(geometry, interpolation);

        let (region, used_seek_points) = picture.decode(
            orientation.stored(needed, size),
            spec.mode,
            &mut self.decoder,
            &mut self.decoded,
        )?;
        let source = if orientation == Orientation::default() {
            (region, &self.decoded[..])
        } else {
            orientation.turn(region, &self.decoded, needed, size, &mut self.upright);
            (Region { rect: needed, ..region }, &self.upright[..])
        };

        let mut packer = Packer { format: region.format, channels: spec.channels(), conversion, row };
        self.resizer
            .resize(geometry, interpolation, source, &mut |first, pixels| packer.write(first, pixels))?;
        Ok((geometry, used_seek_points))
    }

    /// Call after each picture, good or bad.
    pub(crate) fn trim(&mut self) {
        if self.decoded.len().max(self.decoder.scratch_bytes()) > LARGEST_KEPT {
            *self = Self::default();
        }
    }
}
