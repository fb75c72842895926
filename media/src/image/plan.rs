//! Decides what becomes of a picture, from its header and the random draws alone.

use super::augment::{Drawn, draw_all};
use super::exif::Orientation;
use super::geometry::Geometry;
use super::op::Op;
use super::picture::Picture;
use super::transform::{Interpolation, Transform};
use tarfeed_base::error::Result;
use tarfeed_base::random::{RngDomain, SampleSeed};

/// How one picture becomes one image of a batch. It is plain data, and is reused from sample to sample.
#[derive(Clone, Default)]
pub struct PicturePlan {
    /// The crop, the scale and the flip.
    pub(super) geometry: Geometry,
    /// How the picture is turned first, or `None` if orientations are ignored.
    pub(super) orientation: Option<Orientation>,
    /// The filter for resizing.
    pub(super) filter: Interpolation,
    /// What is done after that.
    pub(super) ops: Vec<Op>,
}

/// What an image's random choices follow from.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    /// The sample's seed.
    pub seed: SampleSeed,
    /// What tells this image from the sample's others.
    pub subject: u64,
    /// The plan whose geometry it takes, in place of drawing its own.
    pub leader: Option<&'a PicturePlan>,
}

impl PicturePlan {
    pub(super) fn draw(&mut self, picture: &Picture, spec: &Transform, choice: Choice) -> Result<()> {
        let Choice { seed, subject, leader } = choice;
        self.orientation = orientation(picture, spec, leader)?;
        let size = self.orientation.unwrap_or_default().upright_size(picture.size());
        self.geometry = match leader {
            Some(leader) => leader.geometry.followed(spec, size),
            None => Geometry::draw(spec, seed.random(RngDomain::Augmentation, subject), size),
        };
        let mut random = seed.random(RngDomain::Step, subject);
        let (steps_seed, (height, width)) = (random.bits(), spec.size.height_and_width());
        self.filter =
            if spec.is_mask() { Interpolation::Nearest } else { spec.interpolation.drawn(&mut random) };

        self.ops.clear();
        if self.geometry.is_padded() && spec.fill != [0; 3] {
            self.ops.push(Op::Pad(self.geometry.covered(), spec.fill));
        }
        leader.into_iter().for_each(|leader| self.follow_warps(leader, spec.fill));
        draw_all(&spec.steps, steps_seed, &mut Drawn { ops: &mut self.ops, width, height });
        for op in self.ops.iter_mut().filter(|_| spec.is_mask()) {
            if let Op::Warp { filter, .. } = op {
                *filter = Interpolation::Nearest;
            }
        }
        Ok(())
    }

    fn follow_warps(&mut self, leader: &Self, fill: [u8; 3]) {
        let ([width, height], [its_width, its_height]) =
            (self.geometry.output_size(), leader.geometry.output_size());
        for op in &leader.ops {
            let &Op::Warp { source, filter, .. } = op else { continue };
            // Values that must not be blended in a resize must not be blended here either.
            let filter = if self.filter == Interpolation::Nearest { self.filter } else { filter };
            self.ops.push(Op::Warp {
                source: source.stretched(width / its_width, height / its_height),
                filter,
                fill,
            });
        }
    }

    /// Returns the crop's left, top, width, height and flipped.
    pub fn report(&self) -> [i32; 5] {
        self.geometry.report()
    }

    /// Returns the width and height of the upright picture.
    pub fn picture_size(&self) -> (u32, u32) {
        self.geometry.picture_size()
    }

    /// Returns the left, top, right and bottom that a box of the upright picture has in the image, or `None` if
    /// nothing of it is left. It is clipped after every step.
    pub fn map_box(&self, corners: [f64; 4]) -> Option<[f64; 4]> {
        let has_area = |[left, top, right, bottom]: &[f64; 4]| left < right && top < bottom;
        let [width, height] = self.geometry.output_size();
        self.ops.iter().try_fold(Some(self.geometry.map_box(corners)).filter(has_area)?, |corners, op| {
            let (Op::Warp { source, .. }, [left, top, right, bottom]) = (op, corners) else {
                return Some(corners);
            };
            let forward = source.inverse();
            let moved =
                [(left, top), (right, top), (left, bottom), (right, bottom)].map(|at| forward.apply(at));
            let around =
                moved.into_iter().fold([width, height, 0.0, 0.0], |[left, top, right, bottom], (x, y)| {
                    let (x, y) = (x.clamp(0.0, width), y.clamp(0.0, height));
                    [left.min(x), top.min(y), right.max(x), bottom.max(y)]
                });
            Some(around).filter(has_area)
        })
    }
}

/// Returns how a picture is to be turned, or `None` if orientations are ignored. One that follows another stays
/// aligned with it.
fn orientation(
    picture: &Picture,
    spec: &Transform,
    leader: Option<&PicturePlan>,
) -> Result<Option<Orientation>> {
    let own = spec.viewing.exif.then(|| picture.orientation());
    let (Some(own), Some(PicturePlan { geometry, orientation, .. })) = (own, leader) else {
        return Ok(own);
    };
    let follow = |leader: Orientation| match own == Orientation::default() {
        true => leader.of_follower(geometry.picture_size(), picture.size()),
        false => Ok(own),
    };
    orientation.map(follow).transpose()
}
