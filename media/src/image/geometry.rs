//! Chooses which pixels of a picture make an output, by torchvision's arithmetic.

use std::ops::Range;

use tarfeed_jpeg::Rect;

use super::transform::{Crop, Size, Transform};
use tarfeed_base::random::Random;

const CROP_ATTEMPTS: usize = 10;

/// One direction of "cut, resize, cut again", which covers every kind of crop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

    /// Puts the output anywhere on the resized picture with this much padding, or that anywhere in the output.
    fn shifted(side: u32, resized: u64, output: u32, padding: u32, random: &mut Random) -> Self {
        let spare = (resized + 2 * u64::from(padding)) as i64 - i64::from(output);
        let offset = spare.min(0) + random.below(spare.unsigned_abs() + 1) as i64 - i64::from(padding);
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
        // Rounding must neither add a line of padding, nor leave nothing but padding.
        let (spare, own_spare) =
            (resized as i64 - i64::from(output), self.resized as i64 - i64::from(self.output));
        let (least, most) = match (own_spare.min(0)..=own_spare.max(0)).contains(&self.offset) {
            true => (spare.min(0), spare.max(0)),
            false => (1 - i64::from(output), resized as i64 - 1),
        };
        let offset = (in_output(self.offset as f64) as i64).clamp(least, most);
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

    /// Returns where a place in the picture is in the output, or the nearest one that shows the picture.
    fn map(self, place: f64) -> f64 {
        let Range { start, end } = self.covered();
        ((place - f64::from(self.start)) / self.scale() - self.offset as f64).clamp(start.into(), end.into())
    }

    /// Returns the output's start and length in the picture's pixels, black included.
    fn reported(self) -> [i32; 2] {
        let start = f64::from(self.start) + self.offset as f64 * self.scale();
        [start, f64::from(self.output) * self.scale()].map(|value| value.round() as i32)
    }
}

/// How one picture becomes one output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Geometry {
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) flipped: bool,
}

impl Geometry {
    pub(super) fn draw(spec: &Transform, mut random: Random, (width, height): (u32, u32)) -> Self {
        let (out_height, out_width) = spec.size.height_and_width();
        // Drawn in any case, so that turning flips on leaves the crops as they were.
        let flipped = random.below(2) == 1 && spec.flip;
        let (w, h) = resized(spec, width.into(), height.into());
        let cut = |[left, top, w, h]: [u32; 4]| {
            (Axis::cut(width, left, w, out_width), Axis::cut(height, top, h, out_height))
        };
        let (x, y) = match spec.crop {
            Crop::Center | Crop::Letterbox => {
                (Axis::centred(width, w, out_width), Axis::centred(height, h, out_height))
            }
            Crop::Shift => (
                Axis::shifted(width, w, out_width, spec.padding, &mut random),
                Axis::shifted(height, h, out_height, spec.padding, &mut random),
            ),
            Crop::Random => cut(random_crop(spec, &mut random, width, height)),
            Crop::None => cut([0, 0, width, height]),
        };
        Self { x, y, flipped }
    }

    /// Returns the same view of another picture, for another output.
    pub(super) fn followed(self, spec: &Transform, (width, height): (u32, u32)) -> Self {
        let (out_height, out_width) = spec.size.height_and_width();
        Self { x: self.x.rescaled(width, out_width), y: self.y.rescaled(height, out_height), ..self }
    }

    /// Returns the part of the output that shows the picture.
    pub(super) fn covered(self) -> Rect {
        let (x, y) = (self.x.covered(), self.y.covered());
        let left = if self.flipped { self.x.output - x.end } else { x.start };
        Rect { left, top: y.start, width: x.len() as u32, height: y.len() as u32 }
    }

    pub(super) fn is_padded(self) -> bool {
        self.covered() != Rect::whole(self.x.output, self.y.output)
    }

    /// Returns the output's width and height.
    pub(super) fn output_size(self) -> [f64; 2] {
        [self.x.output.into(), self.y.output.into()]
    }

    /// Returns what the output shows of a box of the picture. Both are left, top, right and bottom.
    pub(super) fn map_box(self, [left, top, right, bottom]: [f64; 4]) -> [f64; 4] {
        let (left, right, width) = (self.x.map(left), self.x.map(right), f64::from(self.x.output));
        let (left, right) = if self.flipped { (width - right, width - left) } else { (left, right) };
        [left, self.y.map(top), right, self.y.map(bottom)]
    }

    /// Returns the width and height of the upright picture.
    pub(super) fn picture_size(self) -> (u32, u32) {
        (self.x.side, self.y.side)
    }

    /// Returns left, top, width, height and flipped.
    pub(super) fn report(self) -> [i32; 5] {
        let ([left, width], [top, height]) = (self.x.reported(), self.y.reported());
        [left, top, width, height, self.flipped.into()]
    }
}

/// Returns the width and height that a picture is scaled to before it is cut or padded.
fn resized(spec: &Transform, width: u64, height: u64) -> (u64, u64) {
    if !spec.scales {
        return (width, height);
    }
    if spec.crop == Crop::Letterbox {
        let (most_height, most_width) = spec.resize.unwrap_or(spec.size).height_and_width();
        let ratio = (height as f64 / f64::from(most_height)).max(width as f64 / f64::from(most_width));
        return [width, height].map(|side| ((side as f64 / ratio).round_ties_even() as u64).max(1)).into();
    }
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

fn random_crop(spec: &Transform, random: &mut Random, width: u32, height: u32) -> [u32; 4] {
    let round = |value: f64| value.round_ties_even() as u32;
    let (narrowest, widest) = spec.ratio;
    for _ in 0..CROP_ATTEMPTS {
        let area = f64::from(width) * f64::from(height) * random.between(spec.scale.0, spec.scale.1);
        let ratio = random.log_uniform(spec.ratio);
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
