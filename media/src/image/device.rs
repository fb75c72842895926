//! A picture's plans in the form that a device executes: integers and tables, with nothing left to draw.

use tarfeed_base::error::{Result, decoding};
use tarfeed_base::value::SeekPoints;
pub use tarfeed_jpeg::Excerpt;
use tarfeed_jpeg::{Format, Rect, Route};

pub use super::canvas::IntegerOp;
use super::exif::Orientation;
use super::picture::{Picture, learn_seek_points};
pub use super::resize::Resampling;
use super::{Header, Interpolation, Mode, PicturePlan, Renderer, Transform, resize};

/// The most pixels that a device decodes of one picture. The CPU takes larger crops in strips.
const MAX_PIXELS: usize = 16 << 20;

/// One JPEG, and the images that are made of it.
pub struct DevicePicture<'a> {
    /// The tables and the bits.
    pub excerpt: Excerpt<'a>,
    /// The part of the stored picture that becomes pixels. Its sides are multiples of 8 and of 4, so it may reach
    /// into the blocks' padding.
    pub region: Rect,
    /// The pixels in a row of the region, once that is upright.
    pub stride: u32,
    /// Where the region's first pixel goes when it is turned upright, and the steps for one across and one down.
    pub turn: Option<[i32; 3]>,
    /// What is made of the upright region.
    pub images: Vec<DeviceImage>,
}

/// One image, as interleaved bytes. Erasing comes later, with the [`Conversion`](super::Conversion).
pub struct DeviceImage {
    /// How the upright region is resized, across and down.
    pub axes: [Resampling; 2],
    /// The width and the height.
    pub size: (u32, u32),
    /// Values in a pixel.
    pub channels: u32,
    /// Whether it is mirrored.
    pub is_flipped: bool,
    /// Whether the filter is bicubic, and not bilinear.
    pub is_bicubic: bool,
    /// What is done after that.
    pub ops: Vec<IntegerOp>,
}

impl Renderer {
    /// Offers `take` a picture for a device to make these images of, if a device can. Returns what it gives, and
    /// whether decoding will begin at seek points that were known.
    pub fn offer<'a, T>(
        &mut self,
        header: &Header,
        images: impl Iterator<Item = (&'a PicturePlan, &'a Transform)> + Clone,
        take: impl FnOnce(&DevicePicture) -> Result<Option<T>>,
    ) -> Result<Option<(T, bool)>> {
        let (Picture::Jpeg(jpeg, seek_points), Some((first, spec))) =
            (&header.picture, images.clone().next())
        else {
            return Ok(None);
        };
        let needed = |plan: &PicturePlan| resize::needed(plan.geometry, plan.filter);
        let wanted = images.clone().map(|(plan, _)| needed(plan)).fold(needed(first), Rect::union);
        let orientation = first.orientation.unwrap_or_default();
        let size = orientation.upright_size(jpeg.size());
        let wanted = orientation.stored(wanted, size);
        let is_turned = orientation != Orientation::default();
        let region = aligned(wanted, (8, if is_turned { 4 } else { 1 }));
        let within = |upright: Rect| {
            let Rect { left, top, width, height } = orientation.stored(upright, size);
            orientation
                .upright(Rect { left: left - region.left, top: top - region.top, width, height }, region)
        };
        let images = images.map(|(plan, spec)| DeviceImage::new(plan, spec, within(needed(plan))));
        let Some(images) = images.collect::<Option<_>>().filter(|_| wanted.area() <= MAX_PIXELS) else {
            return Ok(None);
        };

        let decoder = &mut self.pixels.decoder;
        let format = if spec.mode == Mode::Gray { Format::Gray } else { Format::Rgbx };
        let known = seek_points.and_then(SeekPoints::get);
        let taken = decoding(|| {
            let Some(excerpt) = decoder.excerpt((jpeg, known), wanted, format) else { return Ok(None) };
            let (route, stride) = (excerpt.route, orientation.upright_size((region.width, region.height)).0);
            let turn = is_turned.then(|| steps(orientation, region, stride));
            Ok(take(&DevicePicture { excerpt, region, stride, turn, images })?.map(|taken| (taken, route)))
        })?;
        taken.iter().for_each(|&(_, route)| learn_seek_points(decoder, route, jpeg.file(), *seek_points));
        self.trim();
        Ok(taken.map(|(taken, route)| (taken, route == Route::Seek)))
    }
}

impl DeviceImage {
    /// Returns `None` for what only the CPU does. `needed` is where the plan's pixels are in the upright region.
    fn new(plan: &PicturePlan, spec: &Transform, needed: Rect) -> Option<Self> {
        let PicturePlan { geometry, filter, ref ops, .. } = *plan;
        let is_bicubic = filter == Interpolation::Bicubic;
        (is_bicubic || filter == Interpolation::Bilinear).then_some(())?;
        Some(Self {
            axes: Resampling::of(geometry, filter, needed),
            size: (geometry.x.output, geometry.y.output),
            channels: spec.channels() as u32,
            is_flipped: geometry.flipped,
            is_bicubic,
            ops: IntegerOp::all(ops, spec.channels())?,
        })
    }
}

/// Returns the smallest rectangle around `rect` whose edges are at multiples of these numbers.
fn aligned(rect: Rect, (across, down): (u32, u32)) -> Rect {
    let (left, top) = (rect.left - rect.left % across, rect.top - rect.top % down);
    let width = (rect.left + rect.width).next_multiple_of(across) - left;
    Rect { left, top, width, height: (rect.top + rect.height).next_multiple_of(down) - top }
}

fn steps(orientation: Orientation, region: Rect, stride: u32) -> [i32; 3] {
    let number = |left, top| {
        let upright = orientation.upright(Rect { left, top, width: 1, height: 1 }, region);
        (upright.top * stride + upright.left) as i32
    };
    [number(0, 0), number(1, 0) - number(0, 0), number(0, 1) - number(0, 0)]
}
