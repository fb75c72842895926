//! Picture files to rows of a batch: read the header, pick the crop, decode that, resize, pack.

mod deep;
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
mod tiff_bands;
mod tiff_directory;
mod tiff_palette;
mod webp;
mod whole;

pub(crate) use encode::{PictureType, encode};
use exif::Orientation;
pub(crate) use geometry::{Choice, Geometry, View};
#[cfg(target_arch = "x86_64")]
pub(crate) use pack::Formula;
use pack::Packer;
pub(crate) use picture::Input;
use picture::{Picture, Values};
use raster::Raster;
use resize::Resizer;
pub(crate) use spec::Viewing;
pub use spec::{Crop, Image, Interpolation, Layout, Mode, PICTURE_FIELDS, Size};
use tarfeed_jpeg::{Decoder, Rect, Region};
pub(crate) use whole::{decode_colours, decode_stored};

use crate::array::DType;
use crate::error::{Result, decoding};
use crate::memory::Conversion;

/// Scratch space past this is given back, so that a few huge pictures do not swell every worker for good.
const LARGEST_KEPT: usize = 64 << 20;

/// One worker's scratch space, which is reused from picture to picture.
#[derive(Default)]
pub(crate) struct Renderer {
    pixels: Pixels,
    resizer: Resizer,
}

/// What became of a picture.
pub(crate) struct Rendered {
    pub(crate) view: View,
    pub(crate) used_seek_points: bool,
    /// The finished floats of a picture of 16 bits. The row has then been left alone, since it may only hold bytes.
    pub(crate) deep_row: Option<Vec<u8>>,
}

impl Renderer {
    /// Fills `row`, as interleaved bytes unless there is a conversion.
    pub(crate) fn render(
        &mut self,
        input: Input,
        spec: &Image,
        choice: Choice,
        conversion: Option<&Conversion>,
        row: &mut [u8],
    ) -> Result<Rendered> {
        decoding(|| self.render_unguarded(input, spec, choice, conversion, row))
    }

    fn render_unguarded(
        &mut self,
        input: Input,
        spec: &Image,
        choice: Choice,
        conversion: Option<&Conversion>,
        row: &mut [u8],
    ) -> Result<Rendered> {
        let values = match spec.dtype {
            _ if spec.is_mask() => Values::Mask,
            DType::U8 => Values::Colours,
            _ => Values::DeepColours,
        };
        let picture = Picture::new(input, values)?;
        let turn = orientation(&picture, spec, &choice)?;
        let orientation = turn.unwrap_or_default();
        let size = orientation.upright_size(picture.size());
        let geometry = Geometry::new(spec, choice, size.0, size.1);
        let view = View { geometry, orientation: turn };
        if values == Values::DeepColours && picture.is_deep() {
            let bands = picture.bands(&mut self.pixels.decoder, &mut self.pixels.decoded)?;
            let row = deep::render(Raster::of(&bands)?, orientation, geometry, spec, &mut self.resizer)?;
            return Ok(Rendered { view, used_seek_points: false, deep_row: Some(row) });
        }

        let interpolation = if spec.is_mask() { Interpolation::Nearest } else { spec.interpolation };
        let (needed, look) = (resize::needed(geometry, interpolation), (spec.mode, spec.viewing.background));
        let (region, pixels, used_seek_points) = self.pixels.decode(picture, orientation, needed, look)?;
        let mut packer = Packer { format: region.format, channels: spec.channels(), conversion, row };
        self.resizer.resize(geometry, interpolation, (region, pixels), &mut |first, pixels| {
            packer.write(first, pixels)
        })?;
        Ok(Rendered { view, used_seek_points, deep_row: None })
    }

    /// Call after each picture, good or bad.
    pub(crate) fn trim(&mut self) {
        if self.pixels.decoded.len().max(self.pixels.decoder.scratch_bytes()) > LARGEST_KEPT {
            *self = Self::default();
        }
    }
}

/// How a picture is to be turned, or `None` if orientations are ignored. One that follows another stays aligned with it.
fn orientation(picture: &Picture, spec: &Image, choice: &Choice) -> Result<Option<Orientation>> {
    let own = spec.viewing.exif.then(|| picture.orientation());
    let (Some(own), Choice::Follow(View { geometry, orientation })) = (own, choice) else { return Ok(own) };
    let follow = |leader: Orientation| match own == Orientation::default() {
        true => leader.of_follower(geometry.picture_size(), picture.size()),
        false => Ok(own),
    };
    orientation.map(follow).transpose()
}

/// The decoder, and the buffers that its pixels pass through.
#[derive(Default)]
struct Pixels {
    decoder: Decoder,
    decoded: Vec<u8>,
    upright: Vec<u8>,
}

impl Pixels {
    /// Decodes at least `wanted` of the upright picture. Also tells whether seek points were used.
    fn decode(
        &mut self,
        picture: Picture,
        orientation: Orientation,
        wanted: Rect,
        look: (Mode, Option<[u8; 3]>),
    ) -> Result<(Region, &[u8], bool)> {
        let size = orientation.upright_size(picture.size());
        let (region, used_seek_points) =
            picture.decode(orientation.stored(wanted, size), look, &mut self.decoder, &mut self.decoded)?;
        if orientation == Orientation::default() {
            return Ok((region, &self.decoded, used_seek_points));
        }
        orientation.turn(region, &self.decoded, wanted, size, &mut self.upright);
        Ok((Region { rect: wanted, ..region }, &self.upright, used_seek_points))
    }
}
