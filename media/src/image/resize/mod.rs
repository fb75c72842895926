//! Resamples the chosen part of a picture to the output's size, as Pillow would.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod weights;

use std::ops::Range;

use fast_image_resize::images::{TypedCroppedImage, TypedCroppedImageMut, TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x4, U16};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions};
use tarfeed_jpeg::{Format, Rect, Region};
use zerocopy::IntoBytes;

use super::geometry::{Axis, Geometry};
use super::picture::front;
use super::transform::Interpolation;
use tarfeed_base::error::{Error, Result};

/// Returns the filter and its radius, or `None` for picking the nearest pixel.
fn filter(interpolation: Interpolation) -> Option<(FilterType, f64)> {
    match interpolation {
        Interpolation::Nearest => None,
        Interpolation::Bilinear | Interpolation::Random => Some((FilterType::Bilinear, 1.0)),
        Interpolation::Bicubic => Some((FilterType::CatmullRom, 2.0)),
        Interpolation::Lanczos => Some((FilterType::Lanczos3, 3.0)),
    }
}

/// Returns the pixels that have an influence on the output.
pub(super) fn needed(geometry: Geometry, interpolation: Interpolation) -> Rect {
    let radius = filter(interpolation).map_or(0.5, |(_, radius)| radius);
    let (x, y) = (geometry.x.needed(radius), geometry.y.needed(radius));
    Rect { left: x.start, top: y.start, width: x.end - x.start, height: y.end - y.start }
}

/// How one axis is resized, in the numbers that its weights follow from.
pub struct Resampling {
    /// The pixels that are read.
    pub source: Range<u32>,
    /// Where the first pixel of the result begins among those.
    pub start: f64,
    /// The source pixels for each one of the result.
    pub scale: f64,
    /// The pixels of the result that show the picture, before any flip.
    pub covered: Range<u32>,
}

impl Resampling {
    /// Returns it across and down, for a source that has the [`needed`] pixels at `place`.
    pub(super) fn of(geometry: Geometry, interpolation: Interpolation, place: Rect) -> [Self; 2] {
        let needed = needed(geometry, interpolation);
        let [across, down] = ResizeJob { geometry, needed, held: needed }.window();
        let (columns, rows) = (place.left..place.left + place.width, place.top..place.top + place.height);
        [(columns, across, geometry.x.covered()), (rows, down, geometry.y.covered())].map(
            |(source, window, covered)| Self {
                source,
                start: window.start,
                scale: (window.end - window.start) / covered.len() as f64,
                covered,
            },
        )
    }
}

/// Takes some of the output's pixels, and the number of the first of them.
pub(super) type Sink<'a> = &'a mut dyn FnMut(usize, &[u8]);

pub(super) struct Resizer {
    resized: Vec<u8>,
    general: fast_image_resize::Resizer,
    #[cfg(target_arch = "x86_64")]
    fast: Option<avx2::Convolver>,
}

impl Default for Resizer {
    fn default() -> Self {
        Self {
            resized: Vec::new(),
            general: fast_image_resize::Resizer::new(),
            #[cfg(target_arch = "x86_64")]
            fast: avx2::Convolver::detect(),
        }
    }
}

impl Resizer {
    /// Resizes a picture. `pixels` begins with `region`, which contains what is [`needed`]. `sink` gets the same
    /// format.
    pub(super) fn resize(
        &mut self,
        geometry: Geometry,
        interpolation: Interpolation,
        (region, pixels): (Region, &[u8]),
        sink: Sink,
    ) -> Result<()> {
        let job = ResizeJob { geometry, needed: needed(geometry, interpolation), held: region.rect };
        let pixels = &pixels[..region.rect.area() * region.format.pixel_size()];
        let (width, height) = (geometry.x.output as usize, geometry.y.output as usize);
        let is_padded = geometry.is_padded();

        #[cfg(target_arch = "x86_64")]
        if let Some(fast) = &mut self.fast
            && let Some(filter) = weights::Filter::of(interpolation)
            && (region.format, is_padded) == (Format::Rgbx, false)
            && avx2::Convolver::accepts(job.needed.width as usize)
        {
            let (stride, (left, top)) = (job.held.width as usize * 4, job.corner());
            let pixels = &pixels[top as usize * stride + left as usize * 4..];
            let source = avx2::InputPixels {
                pixels,
                stride,
                width: job.needed.width as usize,
                height: job.needed.height as usize,
            };
            fast.resize(source, (filter, &job.window()), geometry.flipped, (width, height), sink);
            return Ok(());
        }

        let output = front(&mut self.resized, width * height * region.format.pixel_size())?;
        if is_padded {
            output.fill(0);
        }
        match (filter(interpolation), region.format) {
            (Some((filter, _)), Format::Gray) => {
                job.convolve::<U8>(&mut self.general, filter, pixels, output)?
            }
            (Some((filter, _)), Format::Rgbx) => {
                job.convolve::<U8x4>(&mut self.general, filter, pixels, output)?
            }
            (None, Format::Gray) => job.pick_nearest(pixels, output),
            (None, Format::Rgbx) => job.pick_nearest(pixels.as_chunks::<4>().0, output.as_chunks_mut().0),
        }
        match region.format {
            Format::Gray if geometry.flipped => mirror(output, width),
            Format::Rgbx if geometry.flipped => mirror(output.as_chunks_mut::<4>().0, width),
            _ => {}
        }
        sink(0, output);
        Ok(())
    }

    /// As [`Resizer::resize`], for one channel of 16 bits that holds just what is [`needed`].
    pub(super) fn resize_deep(
        &mut self,
        geometry: Geometry,
        interpolation: Interpolation,
        plane: &[u16],
    ) -> Result<Vec<u16>> {
        let needed = needed(geometry, interpolation);
        let job = ResizeJob { geometry, needed, held: needed };
        let mut output = vec![0_u16; geometry.x.output as usize * geometry.y.output as usize];
        match filter(interpolation) {
            Some((filter, _)) => {
                job.convolve::<U16>(&mut self.general, filter, plane.as_bytes(), output.as_mut_bytes())?
            }
            None => job.pick_nearest(plane, &mut output),
        }
        if geometry.flipped {
            mirror(&mut output, geometry.x.output as usize);
        }
        Ok(output)
    }
}

fn mirror<P>(pixels: &mut [P], width: usize) {
    pixels.chunks_exact_mut(width).for_each(<[P]>::reverse);
}

#[derive(Clone, Copy)]
struct ResizeJob {
    geometry: Geometry,
    needed: Rect,
    held: Rect,
}

impl ResizeJob {
    /// Returns where the needed pixels begin among those held.
    fn corner(self) -> (u32, u32) {
        (self.needed.left - self.held.left, self.needed.top - self.held.top)
    }

    /// Returns what the output shows of the needed pixels, across and down.
    fn window(self) -> [Range<f64>; 2] {
        [(self.geometry.x, self.needed.left), (self.geometry.y, self.needed.top)].map(|(axis, origin)| {
            // Rounded to a binary fraction, so that a start and a length add up without error.
            let exact = |value: f64| ((value - f64::from(origin)) * 1_048_576.0).round() / 1_048_576.0;
            exact(axis.window().start)..exact(axis.window().end)
        })
    }

    fn convolve<P: PixelTrait>(
        self,
        resizer: &mut fast_image_resize::Resizer,
        filter: FilterType,
        pixels: &[u8],
        output: &mut [u8],
    ) -> Result<()> {
        let Self { geometry: Geometry { x, y, .. }, needed, held } = self;
        let mut run = || -> std::result::Result<(), Box<dyn std::error::Error>> {
            let source = TypedImageRef::<P>::from_buffer(held.width, held.height, pixels)?;
            let source = TypedCroppedImage::new(
                source,
                self.corner().0,
                self.corner().1,
                needed.width,
                needed.height,
            )?;
            let target = TypedImage::<P>::from_buffer(x.output, y.output, output)?;
            let (columns, rows) = (x.covered(), y.covered());
            let mut target = TypedCroppedImageMut::new(
                target,
                columns.start,
                rows.start,
                columns.len() as u32,
                rows.len() as u32,
            )?;
            let [across, down] = self.window();
            let options = ResizeOptions::new()
                .resize_alg(ResizeAlg::Convolution(filter))
                .use_alpha(false)
                .crop(across.start, down.start, across.end - across.start, down.end - down.start);
            Ok(resizer.resize_typed(&source, &mut target, &options)?)
        };
        run().map_err(|error| Error::internal(format!("resizing failed for {:?}: {error}", self.geometry)))
    }

    fn pick_nearest<P: Copy>(self, pixels: &[P], output: &mut [P]) {
        let Self { geometry: Geometry { x, y, .. }, needed, held } = self;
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

/// Returns the picture's pixel, below `end`, for each one of the output.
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

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use crate::image::{Crop, Transform};
    use tarfeed_base::random::{Random, RngDomain};

    #[test]
    fn the_avx2_path_gives_the_bytes_of_the_general_one() {
        let mut rng = fastrand::Rng::with_seed(0);
        let (mut fast, mut general) = (Resizer::default(), Resizer { fast: None, ..Resizer::default() });
        assert_eq!(fast.fast.is_some(), is_x86_feature_detected!("avx2"));
        for seed in 0..5000 {
            let longest = rng.choice([12, 60, 300]).unwrap();
            let rect = Rect::whole(rng.u32(1..longest), rng.u32(1..longest));
            let mut pixels = vec![0; rect.area() * 4];
            rng.fill(&mut pixels);
            let (height, width) = (rng.u32(1..50), rng.u32(1..50));
            let crop = rng.choice([Crop::Center, Crop::Random, Crop::None]).unwrap();
            let spec = Transform {
                crop,
                resize: Some(rng.u32(40..70).into()),
                flip: true,
                ..Transform::new((height, width))
            };
            let random = Random::new(RngDomain::Augmentation, &[seed]);
            let geometry = Geometry::draw(&spec, random, (rect.width, rect.height));
            let filter = rng.choice([Interpolation::Bilinear, Interpolation::Bicubic]).unwrap();
            let [fast, general] = [&mut fast, &mut general].map(|resizer| {
                let mut output = vec![0; (height * width * 4) as usize];
                let source = (Region { rect, format: Format::Rgbx }, &pixels[..]);
                let mut sink =
                    |first: usize, pixels: &[u8]| output[4 * first..][..pixels.len()].copy_from_slice(pixels);
                resizer.resize(geometry, filter, source, &mut sink).unwrap();
                output
            });
            assert!(fast == general, "{geometry:?}");
        }
    }
}
