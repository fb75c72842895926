//! Resamples the chosen part of a picture to the output's size, as Pillow would.

use fast_image_resize::images::{TypedCroppedImage, TypedCroppedImageMut, TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x4};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};
use tarfeed_jpeg::{Format, Rect, Region};

use super::geometry::{Axis, Geometry};
use super::spec::Interpolation;
use crate::error::{Error, Result};

/// The filter and its radius. `None` picks the nearest pixel.
fn filter(interpolation: Interpolation) -> Option<(FilterType, f64)> {
    match interpolation {
        Interpolation::Nearest => None,
        Interpolation::Bilinear => Some((FilterType::Bilinear, 1.0)),
        Interpolation::Bicubic => Some((FilterType::CatmullRom, 2.0)),
        Interpolation::Lanczos => Some((FilterType::Lanczos3, 3.0)),
    }
}

/// The pixels that have an influence on the output.
pub(super) fn needed(geometry: Geometry, interpolation: Interpolation) -> Rect {
    let radius = filter(interpolation).map_or(0.5, |(_, radius)| radius);
    let (x, y) = (geometry.x.needed(radius), geometry.y.needed(radius));
    Rect { left: x.start, top: y.start, width: x.end - x.start, height: y.end - y.start }
}

/// `pixels` begins with `region`, which contains what is [`needed`]. `output` gets the same format.
pub(super) fn resize(
    resizer: &mut Resizer,
    geometry: Geometry,
    interpolation: Interpolation,
    (region, pixels): (Region, &[u8]),
    output: &mut [u8],
) -> Result<()> {
    if [geometry.x, geometry.y].iter().any(|axis| axis.covered().len() < axis.output as usize) {
        output.fill(0);
    }
    let job = Job { geometry, needed: needed(geometry, interpolation), held: region.rect };
    let pixels = &pixels[..region.rect.area() * region.format.pixel_size()];
    let done = match (filter(interpolation), region.format) {
        (Some((filter, _)), Format::Gray) => job.convolve::<U8>(resizer, filter, pixels, output),
        (Some((filter, _)), Format::Rgbx) => job.convolve::<U8x4>(resizer, filter, pixels, output),
        (None, Format::Gray) => Ok(job.pick_nearest(pixels, output)),
        (None, Format::Rgbx) => Ok(job.pick_nearest(pixels.as_chunks::<4>().0, output.as_chunks_mut().0)),
    };
    done.map_err(|error| Error::internal(format!("resizing failed for {geometry:?}: {error}")))
}

struct Job {
    geometry: Geometry,
    needed: Rect,
    held: Rect,
}

impl Job {
    fn convolve<P: PixelTrait>(
        &self,
        resizer: &mut Resizer,
        filter: FilterType,
        pixels: &[u8],
        output: &mut [u8],
    ) -> std::result::Result<(), Box<dyn std::error::Error>> {
        let Self { geometry: Geometry { x, y, .. }, needed, held } = *self;
        let source = TypedImageRef::<P>::from_buffer(held.width, held.height, pixels)?;
        let (left, top) = (needed.left - held.left, needed.top - held.top);
        let source = TypedCroppedImage::new(source, left, top, needed.width, needed.height)?;

        let target = TypedImage::<P>::from_buffer(x.output, y.output, output)?;
        let (columns, rows) = (x.covered(), y.covered());
        let mut target = TypedCroppedImageMut::new(
            target,
            columns.start,
            rows.start,
            columns.len() as u32,
            rows.len() as u32,
        )?;

        // Rounded to a binary fraction, so that a start and a length add up without error.
        let exact =
            |value: f64, origin: u32| ((value - f64::from(origin)) * 1_048_576.0).round() / 1_048_576.0;
        let (left, right) = (exact(x.window().start, needed.left), exact(x.window().end, needed.left));
        let (top, bottom) = (exact(y.window().start, needed.top), exact(y.window().end, needed.top));
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)).use_alpha(false).crop(
            left,
            top,
            right - left,
            bottom - top,
        );
        Ok(resizer.resize_typed(&source, &mut target, &options)?)
    }

    fn pick_nearest<P: Copy>(&self, pixels: &[P], output: &mut [P]) {
        let Self { geometry: Geometry { x, y, .. }, needed, held } = *self;
        let columns: Vec<usize> =
            nearest(x, needed.left + needed.width).map(|at| (at - held.left) as usize).collect();
        let rows = output.chunks_exact_mut(x.output as usize).skip(y.covered().start as usize);
        for (row, from) in rows.zip(nearest(y, needed.top + needed.height)) {
            let source = &pixels[(from - held.top) as usize * held.width as usize..];
            for (pixel, &column) in row[x.covered().start as usize..].iter_mut().zip(&columns) {
                *pixel = source[column];
            }
        }
    }
}

/// The picture's pixel, below `end`, for each one of the output.
fn nearest(axis: Axis, end: u32) -> impl Iterator<Item = u32> {
    // Pillow adds up steps from the edge, and the rounding of that sum decides ties. For a picture
    // thousands of times longer than it is wide, most of the way is covered in one jump.
    let wanted = axis.resized_range();
    let jump = wanted.start.saturating_sub(1 << 16);
    let first = (jump as f64 + 0.5) * axis.scale();
    let centres = std::iter::successors(Some(first), move |centre| Some(centre + axis.scale()));
    let centres = centres.take((wanted.end - jump) as usize).skip((wanted.start - jump) as usize);
    centres.map(move |centre| (axis.start + centre as u32).min(end - 1))
}
