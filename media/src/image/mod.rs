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
mod strips;
mod tiff_bands;
mod tiff_directory;
mod tiff_palette;
mod transform;
mod webp;
mod whole;

pub use encode::{PictureType, encode};
use exif::Orientation;
pub(crate) use geometry::Geometry;
pub use geometry::{Choice, PicturePlan};
pub use pack::Conversion;
#[cfg(target_arch = "x86_64")]
use pack::Formula;
use pack::Packer;
pub use picture::Input;
use picture::{Picture, Values};
use raster::Raster;
use resize::Resizer;
use strips::Shortened;
use tarfeed_jpeg::{Decoder, Rect, Region};
pub use transform::{Crop, Interpolation, Layout, Mode, Size};
pub use transform::{Transform, Viewing};
pub use whole::{decode_colours, decode_stored};

use tarfeed_base::error::{Result, decoding};

/// The most scratch space that is kept, so that a few huge pictures do not swell every worker for good.
const MAX_KEPT: usize = 64 << 20;

/// One worker's scratch space, which is reused from picture to picture.
#[derive(Default)]
pub struct Renderer {
    pixels: Pixels,
    resizer: Resizer,
}

/// What became of a picture.
pub struct Rendered {
    /// The plan that was executed, which other outputs may follow.
    pub plan: PicturePlan,
    /// Whether decoding began at seek points.
    pub used_seek_points: bool,
    /// The finished floats of a picture of 16 bits. The row has then been left alone, since it may only hold bytes.
    pub deep_row: Option<Vec<u8>>,
}

impl Renderer {
    /// Fills `row`, as interleaved bytes unless there is a conversion.
    pub fn render(
        &mut self,
        input: Input,
        spec: &Transform,
        choice: Choice,
        conversion: Option<&Conversion>,
        row: &mut [u8],
    ) -> Result<Rendered> {
        decoding(|| {
            let picture = Picture::new(input, Values::wanted_by(spec))?;
            let plan = PicturePlan::new(&picture, spec, choice)?;
            let rendered = decoding(|| self.execute(picture, plan, spec, (conversion, row)));
            self.trim();
            rendered
        })
    }

    /// Does on the CPU what a plan says. Nothing is drawn or decided from here on.
    fn execute(
        &mut self,
        picture: Picture,
        plan: PicturePlan,
        spec: &Transform,
        (conversion, row): (Option<&Conversion>, &mut [u8]),
    ) -> Result<Rendered> {
        let (geometry, orientation) = (plan.geometry, plan.orientation.unwrap_or_default());
        if let Picture::Jpeg(jpeg, seek_points) = &picture
            && let Some(Shortened { pixels, region, geometry, used_seek_points }) = strips::shorten(
                (jpeg, *seek_points),
                (geometry, orientation),
                spec,
                &mut self.pixels,
                &mut self.resizer,
            )?
        {
            let mut packer = Packer { format: region.format, channels: spec.channels(), conversion, row };
            let mut write = |first, pixels: &[u8]| packer.write(first, pixels);
            self.resizer.resize(geometry, spec.interpolation, (region, &pixels), &mut write)?;
            return Ok(Rendered { plan, used_seek_points, deep_row: None });
        }

        let _permit = picture.wait_for_memory()?;
        if Values::wanted_by(spec) == Values::DeepColours && picture.is_deep() {
            let bands = picture.bands(&mut self.pixels.decoder, &mut self.pixels.decoded)?;
            let row = deep::render(Raster::of(&bands)?, orientation, geometry, spec, &mut self.resizer)?;
            return Ok(Rendered { plan, used_seek_points: false, deep_row: Some(row) });
        }

        let interpolation = if spec.is_mask() { Interpolation::Nearest } else { spec.interpolation };
        let (needed, look) = (resize::needed(geometry, interpolation), (spec.mode, spec.viewing.background));
        let (region, pixels, used_seek_points) = self.pixels.decode(picture, orientation, needed, look)?;
        let mut packer = Packer { format: region.format, channels: spec.channels(), conversion, row };
        self.resizer.resize(geometry, interpolation, (region, pixels), &mut |first, pixels| {
            packer.write(first, pixels)
        })?;
        Ok(Rendered { plan, used_seek_points, deep_row: None })
    }

    /// Frees the buffers if a huge picture has swollen them.
    fn trim(&mut self) {
        if self.pixels.decoded.len().max(self.pixels.decoder.scratch_bytes()) > MAX_KEPT {
            *self = Self::default();
        }
    }
}

impl PicturePlan {
    /// Decides what becomes of a picture, from its header and the random draws alone.
    fn new(picture: &Picture, spec: &Transform, choice: Choice) -> Result<Self> {
        let orientation = orientation(picture, spec, &choice)?;
        let (width, height) = orientation.unwrap_or_default().upright_size(picture.size());
        Ok(Self { geometry: Geometry::new(spec, choice, width, height), orientation })
    }
}

/// Returns how a picture is to be turned, or `None` if orientations are ignored. One that follows another stays
/// aligned with it.
fn orientation(picture: &Picture, spec: &Transform, choice: &Choice) -> Result<Option<Orientation>> {
    let own = spec.viewing.exif.then(|| picture.orientation());
    let (Some(own), Choice::Follow(PicturePlan { geometry, orientation })) = (own, choice) else {
        return Ok(own);
    };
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
