//! Executes plans on the CPU: one decode of a picture, and then any number of images from it.

use tarfeed_jpeg::{Decoder, Rect, Region};

use super::canvas::Canvas;
use super::exif::Orientation;
use super::geometry::Geometry;
use super::op::Op;
use super::pack::{Conversion, Packer};
use super::picture::{Input, Picture, Values};
use super::plan::{Choice, PicturePlan};
use super::raster::Raster;
use super::resize::{self, Resizer};
use super::transform::{Mode, Transform};
use super::{deep, strips};
use tarfeed_base::error::{Error, Result, decoding};
use tarfeed_base::value::array::DType;

/// The most scratch space that is kept, so that a few huge pictures do not swell every worker for good.
const MAX_KEPT: usize = 64 << 20;

/// A picture whose header has been read for an output, which is enough to plan its images.
pub struct Header<'a> {
    pub(super) picture: Picture<'a>,
    spec: &'a Transform,
}

impl<'a> Header<'a> {
    /// Reads the header.
    pub fn read(input: Input<'a>, spec: &'a Transform) -> Result<Self> {
        Ok(Self { picture: decoding(|| Picture::new(input, Values::wanted_by(spec)))?, spec })
    }

    /// Returns whether another output wants the very same decoded pixels.
    pub fn serves(&self, other: &Transform) -> bool {
        let has_one_depth = matches!(self.picture, Picture::Jpeg(..) | Picture::Webp(_));
        (self.spec.mode, self.spec.viewing) == (other.mode, other.viewing)
            && (has_one_depth || Values::wanted_by(self.spec) == Values::wanted_by(other))
    }

    /// Overwrites `plan` with that of one image, of an output that it serves.
    pub fn plan(&self, spec: &Transform, choice: Choice, plan: &mut PicturePlan) -> Result<()> {
        if self.picture.stores_deep_grey() && spec.dtype != DType::U8 && spec.effects().recolours {
            return Err(Error::bad_sample(
                "it is a grey picture of 16 bits, and steps or functions that change values would keep only 8",
                "use only steps that move pixels, or scale it to uint8 in `map`",
            ));
        }
        decoding(|| plan.draw(&self.picture, spec, choice))
    }
}

/// One worker's scratch space, which is reused from picture to picture.
#[derive(Default)]
pub struct Renderer {
    pub(super) pixels: Decoding,
    resizer: Resizer,
    canvas: Canvas,
}

/// A picture that has been decoded as far as some plans need it.
pub struct Decoded<'a> {
    source: Source<'a>,
    resizer: &'a mut Resizer,
    canvas: &'a mut Canvas,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    /// Upright pixels. If they have been resized in part, the geometry is what is left to do.
    Bytes(Region, &'a [u8], Option<Geometry>),
    Deep(Raster<'a>),
}

impl Renderer {
    /// Decodes what `plans` need of a picture, and lends that to `render`. They must all turn it the same way.
    /// Returns whether decoding began at seek points.
    pub fn decode<'a>(
        &mut self,
        header: Header,
        plans: impl Iterator<Item = &'a PicturePlan> + Clone,
        render: impl FnOnce(Decoded) -> Result<()>,
    ) -> Result<bool> {
        let Self { pixels, resizer, canvas } = self;
        let used_seek_points = decoding(|| {
            let (Header { picture, spec }, Some(first)) = (header, plans.clone().next()) else {
                return Ok(false);
            };
            if let (Picture::Jpeg(jpeg, seek_points), None) = (&picture, plans.clone().nth(1))
                && let Some(short) = strips::shorten((jpeg, *seek_points), first, spec.mode, pixels, resizer)?
            {
                let source = Source::Bytes(short.region, &short.pixels, Some(short.geometry));
                return render(Decoded { source, resizer, canvas }).map(|()| short.used_seek_points);
            }
            let _permit = picture.wait_for_memory()?;
            if Values::wanted_by(spec) == Values::DeepColours && picture.is_deep() {
                let bands = picture.bands(&mut pixels.decoder, &mut pixels.decoded)?;
                return render(Decoded { source: Source::Deep(Raster::of(&bands)?), resizer, canvas })
                    .map(|()| false);
            }
            let needed = |plan: &PicturePlan| resize::needed(plan.geometry, plan.filter);
            let wanted = plans.skip(1).map(needed).fold(needed(first), Rect::union);
            let look = (spec.mode, spec.viewing.background);
            let (region, pixels, used) =
                pixels.decode(picture, first.orientation.unwrap_or_default(), wanted, look)?;
            render(Decoded { source: Source::Bytes(region, pixels, None), resizer, canvas }).map(|()| used)
        });
        self.trim();
        used_seek_points
    }

    /// Frees the buffers if a huge picture has swollen them.
    pub(super) fn trim(&mut self) {
        let Self { pixels: Decoding { decoder, decoded, .. }, canvas, .. } = self;
        if decoded.len().max(decoder.scratch_bytes()).max(canvas.scratch_bytes()) > MAX_KEPT {
            *self = Self::default();
        }
    }
}

impl Decoded<'_> {
    /// Does all that a plan says but its erasing, and fills `image`: with interleaved bytes, unless there is a
    /// conversion. For a picture of 16 bits it returns the finished floats instead, since `image` may only hold bytes.
    pub fn render(
        &mut self,
        plan: &PicturePlan,
        spec: &Transform,
        conversion: Option<&Conversion>,
        image: &mut [u8],
    ) -> Result<Option<Vec<u8>>> {
        let Self { source, resizer, canvas } = self;
        let (region, pixels, geometry) = match *source {
            Source::Bytes(region, pixels, geometry) => (region, pixels, geometry.unwrap_or(plan.geometry)),
            Source::Deep(raster) => {
                let mut floats = deep::render(raster, plan, spec, resizer)?;
                plan.erase(spec, &mut floats);
                return Ok(Some(floats));
            }
        };
        let mut packer = Packer { format: region.format, channels: spec.channels(), conversion, row: image };
        if plan.ops.iter().all(|op| matches!(op, Op::Erase(..))) {
            resizer.resize(geometry, plan.filter, (region, pixels), &mut |first, line| {
                packer.write(first, line)
            })?;
        } else {
            canvas.begin(spec.size.height_and_width(), spec.channels())?;
            let mut write = |first, line: &[u8]| canvas.write(first, region.format, line);
            resizer.resize(geometry, plan.filter, (region, pixels), &mut write)?;
            let (format, pixels) = canvas.run(&plan.ops)?;
            Packer { format, ..packer }.write(0, pixels);
        }
        Ok(None)
    }
}

/// The decoder, and the buffers that its pixels pass through.
#[derive(Default)]
pub(super) struct Decoding {
    pub(super) decoder: Decoder,
    pub(super) decoded: Vec<u8>,
    pub(super) upright: Vec<u8>,
}

impl Decoding {
    /// Decodes at least `wanted` of the upright picture. Also tells whether seek points were used.
    pub(super) fn decode(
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::augment::*;
    use crate::image::{Crop, Interpolation};
    use tarfeed_base::random::{SampleSeed, hash};
    use tarfeed_base::value::array::Array;

    /// `scripts/test-neon` runs this too, so the one number holds for AVX2 and NEON.
    #[test]
    fn every_cpu_and_release_gives_the_same_bits() {
        let pixels = (0..90 * 70 * 3).map(|at| (at % 270 / 2 + hash(0, at / 2) % 99) as u8).collect();
        let picture = Array::new(DType::U8, [70, 90, 3], pixels).unwrap();
        let factors = (0.5, 1.5);
        let steps = vec![
            "rand-m9-mstd0.5-inc1".parse::<Timm>().unwrap().into(),
            TrivialAugmentWide::default().into(),
            ColorJitter { brightness: factors, contrast: factors, saturation: factors, hue: (-0.2, 0.2) }
                .into(),
            GaussianBlur { kernel_size: (9, 5), sigma: (0.1, 2.0) }.into(),
            RandomErasing { value: ErasingValue::Random, ..RandomErasing::default() }.into(),
        ];
        let (crop, interpolation, dtype) = (Crop::Random, Interpolation::Random, DType::F16);
        let spec = Transform { crop, interpolation, dtype, steps, ..Transform::new((37, 43)) };
        let (mut renderer, mut plan, mut image) =
            (Renderer::default(), PicturePlan::default(), [0; 37 * 43 * 6]);
        let checksum = (0..300).fold(0, |checksum, subject| {
            let header = Header::read(Input::Pixels(&picture), &spec).unwrap();
            header
                .plan(&spec, Choice { seed: SampleSeed([0; 3]), subject, leader: None }, &mut plan)
                .unwrap();
            let render =
                |mut it: Decoded| it.render(&plan, &spec, spec.conversion().as_ref(), &mut image).map(drop);
            renderer.decode(header, [&plan].into_iter(), render).unwrap();
            plan.erase(&spec, &mut image);
            image.iter().fold(checksum, |checksum, &byte| hash(checksum, byte.into()))
        });
        assert_eq!(checksum, 9059981095077631762);
    }
}
