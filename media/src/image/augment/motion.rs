//! The steps that move a picture's pixels. Masks and boxes follow them.

use serde::Deserialize;

use super::{Draw, Drawn, Effects, Op, Transform, check_filter, check_probability, check_range, within};
use crate::image::affine::Affine;
use crate::image::transform::Interpolation;
use tarfeed_base::error::Result;
use tarfeed_base::random::Random;

const ANY_ANGLE: (f64, f64) = (-1e6, 1e6);

impl Drawn<'_> {
    pub(super) fn middle(&self) -> (f64, f64) {
        (f64::from(self.width) / 2.0, f64::from(self.height) / 2.0)
    }

    /// Returns the matrix that turns the picture anticlockwise about its middle.
    pub(super) fn rotation(&self, degrees: f64) -> Affine {
        Affine::source_of(self.middle(), -degrees, (0.0, 0.0), 1.0, (0.0, 0.0))
    }
}

/// Turns, shifts, scales and shears a picture. The default changes nothing.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RandomAffine {
    /// The bounds of the angle, clockwise.
    pub degrees: (f64, f64),
    /// The largest shifts, as shares of the width and the height.
    pub translate: (f64, f64),
    /// The bounds of the factor for the size.
    pub scale: (f64, f64),
    /// The bounds of the shear in degrees: across, and then down.
    pub shear: [f64; 4],
    /// The filter, by default `Nearest`.
    pub interpolation: Interpolation,
    /// The colour of what comes from outside the picture.
    pub fill: [u8; 3],
    /// The point that stays, as x and y. It is the middle by default.
    pub center: Option<(f64, f64)>,
}

impl Default for RandomAffine {
    fn default() -> Self {
        let (degrees, translate, shear, fill, center) = Default::default();
        Self {
            degrees,
            translate,
            scale: (1.0, 1.0),
            shear,
            interpolation: Interpolation::Nearest,
            fill,
            center,
        }
    }
}

impl Draw for RandomAffine {
    fn check(&self, _: &Transform) -> Result<()> {
        let Self { translate: (across, down), shear: [a, b, c, d], .. } = *self;
        check_range("degrees", self.degrees, ANY_ANGLE)?;
        check_range("translate", (across.min(down), across.max(down)), (0.0, 1.0))?;
        check_range("scale", self.scale, (1e-3, 1e3))?;
        check_range("shear", (a, b), (-180.0, 180.0))?;
        check_range("shear", (c, d), (-180.0, 180.0))?;
        check_filter(self.interpolation)
    }

    fn effects(&self) -> Effects {
        Effects::MOVES
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        let degrees = within(random, self.degrees);
        let mut shift =
            |share: f64, side: u32| (random.between(-share, share) * f64::from(side)).round_ties_even();
        let shift = (shift(self.translate.0, drawn.width), shift(self.translate.1, drawn.height));
        let (scale, [a, b, c, d]) = (within(random, self.scale), self.shear);
        let shear = (random.between(a, b), random.between(c, d));
        let source = Affine::source_of(self.center.unwrap_or(drawn.middle()), degrees, shift, scale, shear);
        drawn.ops.push(Op::Warp { source, filter: self.interpolation.drawn(random), fill: self.fill });
    }
}

/// Turns a picture. The default changes nothing.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RandomRotation {
    /// The bounds of the angle, anticlockwise.
    pub degrees: (f64, f64),
    /// The filter, by default `Nearest`.
    pub interpolation: Interpolation,
    /// The point that stays, as x and y. It is the middle by default.
    pub center: Option<(f64, f64)>,
    /// The colour of what comes from outside the picture.
    pub fill: [u8; 3],
}

impl Default for RandomRotation {
    fn default() -> Self {
        Self { degrees: (0.0, 0.0), interpolation: Interpolation::Nearest, center: None, fill: [0; 3] }
    }
}

impl Draw for RandomRotation {
    fn check(&self, _: &Transform) -> Result<()> {
        check_range("degrees", self.degrees, ANY_ANGLE).and_then(|()| check_filter(self.interpolation))
    }

    fn effects(&self) -> Effects {
        Effects::MOVES
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        let Self { degrees: (low, high), interpolation, center, fill } = *self;
        RandomAffine { degrees: (-high, -low), interpolation, center, fill, ..RandomAffine::default() }
            .draw(random, drawn);
    }
}

macro_rules! flips {
    ($($(#[$doc:meta])* $name:ident: |$width:pat_param, $height:pat_param| $matrix:expr),*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            /// The probability, by default 0.5.
            pub p: f64,
        }

        impl Default for $name {
            fn default() -> Self {
                Self { p: 0.5 }
            }
        }

        impl Draw for $name {
            fn check(&self, _: &Transform) -> Result<()> {
                check_probability(self.p)
            }

            fn effects(&self) -> Effects {
                Effects::MOVES
            }

            fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
                let ($width, $height) = (f64::from(drawn.width), f64::from(drawn.height));
                let flip = Op::Warp { source: Affine($matrix), filter: Interpolation::Nearest, fill: [0; 3] };
                drawn.ops.extend(random.happens(self.p).then_some(flip));
            }
        }
    )*};
}

flips!(
    /// Swaps left and right. `Image::flip` does that sooner, for half of the pictures and before all steps.
    RandomHorizontalFlip: |width, _| [-1.0, 0.0, width, 0.0, 1.0, 0.0],
    /// Swaps top and bottom.
    RandomVerticalFlip: |_, height| [1.0, 0.0, 0.0, 0.0, -1.0, height]
);
