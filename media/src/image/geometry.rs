//! Chooses which pixels of a picture make an output, by torchvision's arithmetic.

use std::ops::Range;

use super::exif::Orientation;
use super::transform::{Crop, Size, Transform};
use tarfeed_base::random::Random;

const CROP_ATTEMPTS: usize = 10;

/// One direction of "cut, resize, cut again", which covers every kind of crop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Axis {
    /// The picture's side.
    side: u32,
    /// The first cut. Pixels outside it have no influence.
    pub(super) start: u32,
    len: u32,
    /// The length that the first cut is resized to.
    resized: u64,
    /// Where the output starts in that. It may reach past both ends, and is black there.
    offset: i64,
    pub(super) output: u32,
}

impl Axis {
    fn cut(side: u32, start: u32, len: u32, output: u32) -> Self {
        Self { side, start, len, resized: output.into(), offset: 0, output }
    }

    /// Returns the axis that takes these pixels as they are.
    pub(super) fn unchanged(start: u32, len: u32) -> Self {
        Self::cut(start + len, start, len, len)
    }

    /// Splits it into two steps: one that gives the covered part alone, and one that only adds the black around that.
    pub(super) fn resizing_and_padding(self) -> (Self, Self) {
        let covered = self.covered().len() as u32;
        let padding = Self { offset: self.offset.min(0), output: self.output, ..Self::unchanged(0, covered) };
        (Self { offset: self.offset.max(0), output: covered, ..self }, padding)
    }

    fn centred(side: u32, resized: u64, output: u32) -> Self {
        let spare = resized as i64 - i64::from(output);
        let offset = if spare < 0 { spare / 2 } else { (spare as f64 / 2.0).round_ties_even() as i64 };
        Self { side, start: 0, len: side, resized, offset, output }
    }

    /// Returns the same view of a picture with another side, for an output of another length.
    fn rescaled(self, side: u32, output: u32) -> Self {
        let in_picture =
            |value: u32| (f64::from(value) * f64::from(side) / f64::from(self.side)).round() as u32;
        let in_output = |value: f64| (value * f64::from(output) / f64::from(self.output)).round();
        let start = in_picture(self.start).min(side - 1);
        let len = (in_picture(self.start + self.len) - start).max(1);
        let resized = (in_output(self.resized as f64) as u64).max(1);
        let spare = resized as i64 - i64::from(output);
        let offset = (in_output(self.offset as f64) as i64).clamp(spare.min(0), spare.max(0));
        Self { side, start, len, resized, offset, output }
    }

    /// Returns the number of pixels of the picture for each one of the output.
    pub(super) fn scale(self) -> f64 {
        f64::from(self.len) / self.resized as f64
    }

    /// Returns the part of the output that is not black.
    pub(super) fn covered(self) -> Range<u32> {
        (-self.offset).max(0) as u32..(self.resized as i64 - self.offset).min(self.output.into()) as u32
    }

    /// Returns where that part is in the resized picture.
    pub(super) fn resized_range(self) -> Range<u64> {
        let first = self.offset.max(0) as u64;
        first..first + self.covered().len() as u64
    }

    /// Returns where that part is in the picture.
    pub(super) fn window(self) -> Range<f64> {
        let place = |at: u64| f64::from(self.start) + at as f64 * f64::from(self.len) / self.resized as f64;
        place(self.resized_range().start)..place(self.resized_range().end)
    }

    /// Returns the pixels that a filter of this radius reads.
    pub(super) fn needed(self, radius: f64) -> Range<u32> {
        let reach = radius * self.scale().max(1.0) - self.scale() / 2.0 + 1.0;
        let Range { start, end } = self.window();
        ((start - reach).floor() as u32).max(self.start)
            ..((end + reach).ceil() as u32).min(self.start + self.len)
    }

    /// Returns the output's start and length in the picture's pixels, black included.
    fn reported(self) -> [i32; 2] {
        let start = f64::from(self.start) + self.offset as f64 * self.scale();
        [start, f64::from(self.output) * self.scale()].map(|value| value.round() as i32)
    }
}

/// How one picture becomes one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) flipped: bool,
}

/// What an output shows of its picture, for those that follow it.
#[derive(Clone, Copy)]
pub struct PicturePlan {
    /// The crop, the scale and the flip.
    pub geometry: Geometry,
    /// How the picture was turned first, or `None` if orientations are ignored.
    pub(super) orientation: Option<Orientation>,
}

/// Where an output's geometry comes from.
pub enum Choice {
    /// The output draws its own.
    Draw(Random),
    /// The output takes that of another.
    Follow(PicturePlan),
}

impl Geometry {
    pub(super) fn new(spec: &Transform, choice: Choice, width: u32, height: u32) -> Self {
        let (out_height, out_width) = spec.size.height_and_width();
        let mut random = match choice {
            Choice::Draw(random) => random,
            Choice::Follow(PicturePlan { geometry: Self { x, y, flipped }, .. }) => {
                return Self { x: x.rescaled(width, out_width), y: y.rescaled(height, out_height), flipped };
            }
        };
        // Drawn in any case, so that turning flips on leaves the crops as they were.
        let flipped = random.below(2) == 1 && spec.flip;
        let [left, top, w, h] = match spec.crop {
            Crop::Center => {
                let (w, h) = resized(spec, width.into(), height.into());
                return Self {
                    x: Axis::centred(width, w, out_width),
                    y: Axis::centred(height, h, out_height),
                    flipped,
                };
            }
            Crop::Random => random_crop(spec, &mut random, width, height),
            Crop::None => [0, 0, width, height],
        };
        Self { x: Axis::cut(width, left, w, out_width), y: Axis::cut(height, top, h, out_height), flipped }
    }

    /// Returns the width and height of the upright picture.
    pub(super) fn picture_size(self) -> (u32, u32) {
        (self.x.side, self.y.side)
    }

    /// Returns left, top, width, height and flipped.
    pub fn report(self) -> [i32; 5] {
        let ([left, width], [top, height]) = (self.x.reported(), self.y.reported());
        [left, top, width, height, self.flipped.into()]
    }
}

/// Returns the width and height that a picture is scaled to before a centre crop.
fn resized(spec: &Transform, width: u64, height: u64) -> (u64, u64) {
    let covering = |size: Size| {
        let (least_height, least_width) = size.height_and_width();
        let (least_width, least_height) = (u64::from(least_width), u64::from(least_height));
        match least_width * height >= least_height * width {
            true => (least_width, least_width * height / width),
            false => (least_height * width / height, least_height),
        }
    };
    match (spec.resize, spec.size) {
        (Some(Size::Exact(height, width)), _) => (width.into(), height.into()),
        // A shorter side that suits wide pictures would leave bars beside tall ones.
        (Some(side), Size::Exact(..)) => covering(side).max(covering(spec.size)),
        (side, size) => covering(side.unwrap_or(size)),
    }
}

/// Draws a random crop. `libm` gives the same bits on every machine, which the system's `exp` and `log` need not.
fn random_crop(spec: &Transform, random: &mut Random, width: u32, height: u32) -> [u32; 4] {
    let round = |value: f64| value.round_ties_even() as u32;
    let (narrowest, widest) = spec.ratio;
    for _ in 0..CROP_ATTEMPTS {
        let area = f64::from(width) * f64::from(height) * random.between(spec.scale.0, spec.scale.1);
        let ratio = libm::exp(random.between(libm::log(narrowest), libm::log(widest)));
        let (w, h) = (round((area * ratio).sqrt()), round((area / ratio).sqrt()));
        if (1..=width).contains(&w) && (1..=height).contains(&h) {
            let top = random.below((height - h + 1).into()) as u32;
            return [random.below((width - w + 1).into()) as u32, top, w, h];
        }
    }
    let w = round(f64::from(height) * widest).clamp(1, width);
    let h = round(f64::from(width) / narrowest).clamp(1, height);
    [(width - w) / 2, (height - h) / 2, w, h]
}
