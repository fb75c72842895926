//! torchvision's automatic augmentations, which pick a few changes from one list.

use serde::Deserialize;

use super::{Draw, Drawn, Effects, Op, Transform, check_filter, require, sign};
use crate::image::affine::Affine;
use crate::image::op::Curve;
use crate::image::transform::Interpolation;
use Change::*;
use tarfeed_base::error::Result;
use tarfeed_base::random::Random;

/// The most changes that one step makes.
pub(super) const MAX_OPS: u32 = 100;

#[derive(Clone, Copy)]
enum Change {
    Identity,
    ShearX,
    ShearY,
    TranslateX,
    TranslateY,
    Rotate,
    Brightness,
    Color,
    Contrast,
    Sharpness,
    Posterize,
    Solarize,
    AutoContrast,
    Equalize,
    Invert,
}

/// What RandAugment and TrivialAugment choose from.
#[rustfmt::skip]
const CHANGES: [Change; 14] = [
    Identity, ShearX, ShearY, TranslateX, TranslateY, Rotate, Brightness, Color, Contrast, Sharpness, Posterize,
    Solarize, AutoContrast, Equalize,
];

/// The changes at their strongest, and how they are made.
struct Space {
    shear: f64,
    shift: (f64, f64),
    degrees: f64,
    factor: f32,
    lost_bits: f64,
    bins: u32,
    filter: Interpolation,
    fill: [u8; 3],
}

impl Space {
    fn usual(drawn: &Drawn, bins: u32, filter: Interpolation, fill: [u8; 3]) -> Self {
        let shift = |side| 150.0 / 331.0 * f64::from(side);
        let shift = (shift(drawn.width), shift(drawn.height));
        Self { shear: 0.3, shift, degrees: 30.0, factor: 0.9, lost_bits: 4.0, bins, filter, fill }
    }

    /// Adds one change, at the strength of a bin and in a random direction.
    fn add(&self, change: Change, bin: u32, random: &mut Random, drawn: &mut Drawn) {
        let part = |most: f64| most * f64::from(bin) / f64::from(self.bins - 1);
        let (sign, filter) = (sign(random), self.filter.drawn(random));
        let factor = (1.0 + sign * f64::from(linspace(self.factor, self.bins, bin))) as f32;
        let warp = |source| Op::Warp { source, filter, fill: self.fill };
        drawn.ops.push(match change {
            Identity => return,
            ShearX => warp(Affine::shear(sign * part(self.shear), 0.0)),
            ShearY => warp(Affine::shear(0.0, sign * part(self.shear))),
            TranslateX => warp(Affine::shift(sign * part(self.shift.0).trunc(), 0.0)),
            TranslateY => warp(Affine::shift(0.0, sign * part(self.shift.1).trunc())),
            Rotate => warp(drawn.rotation(sign * part(self.degrees))),
            Brightness => Op::Curve(Curve::Brightness(factor)),
            Color => Op::Saturation(factor),
            Contrast => Op::Contrast(factor),
            Sharpness => Op::Sharpness(factor),
            Posterize => Op::Curve(Curve::Posterize(8 - part(self.lost_bits).round_ties_even() as u8)),
            Solarize => Op::Curve(Curve::solarize(255.0 - part(255.0))),
            AutoContrast => Op::AutoContrast,
            Equalize => Op::Equalize,
            Invert => Op::Curve(Curve::INVERT),
        });
    }
}

/// Returns a value from 0 to `most` as torch's `linspace` rounds it, since its last bit shows in a blend's table.
fn linspace(most: f32, bins: u32, bin: u32) -> f32 {
    let step = most / (bins - 1) as f32;
    if bin < bins / 2 { step * bin as f32 } else { (-step).mul_add((bins - 1 - bin) as f32, most) }
}

fn check_bins(bins: u32) -> Result<()> {
    require(bins >= 2, format_args!("num_magnitude_bins is {bins}"), "give 2 or more")
}

/// Makes some random changes of one strength.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RandAugment {
    /// The number of changes, by default 2.
    pub num_ops: u32,
    /// Their strength, as a bin. It is 9 by default.
    pub magnitude: u32,
    /// The number of strengths, by default 31.
    pub num_magnitude_bins: u32,
    /// The filter, by default `Nearest`.
    pub interpolation: Interpolation,
    /// The colour of what comes from outside the picture.
    pub fill: [u8; 3],
}

impl Default for RandAugment {
    fn default() -> Self {
        Self {
            num_ops: 2,
            magnitude: 9,
            num_magnitude_bins: 31,
            interpolation: Interpolation::Nearest,
            fill: [0; 3],
        }
    }
}

impl Draw for RandAugment {
    fn check(&self, _: &Transform) -> Result<()> {
        let Self { num_ops, magnitude, num_magnitude_bins: bins, .. } = *self;
        check_bins(bins)?;
        require(num_ops <= MAX_OPS, format_args!("num_ops is {num_ops}"), "give at most 100")?;
        require(
            magnitude < bins,
            format_args!("magnitude is {magnitude}, of {bins} bins"),
            "give a lower one",
        )?;
        check_filter(self.interpolation)
    }

    fn effects(&self) -> Effects {
        Effects::POLICY
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        let space = Space::usual(drawn, self.num_magnitude_bins, self.interpolation, self.fill);
        for _ in 0..self.num_ops {
            space.add(*random.choice(&CHANGES), self.magnitude, random, drawn);
        }
    }
}

/// Makes one random change, of a random strength.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TrivialAugmentWide {
    /// The number of strengths, by default 31.
    pub num_magnitude_bins: u32,
    /// The filter, by default `Nearest`.
    pub interpolation: Interpolation,
    /// The colour of what comes from outside the picture.
    pub fill: [u8; 3],
}

impl Default for TrivialAugmentWide {
    fn default() -> Self {
        Self { num_magnitude_bins: 31, interpolation: Interpolation::Nearest, fill: [0; 3] }
    }
}

impl Draw for TrivialAugmentWide {
    fn check(&self, _: &Transform) -> Result<()> {
        check_bins(self.num_magnitude_bins).and_then(|()| check_filter(self.interpolation))
    }

    fn effects(&self) -> Effects {
        Effects::POLICY
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        let Self { num_magnitude_bins: bins, interpolation: filter, fill } = *self;
        let space = Space {
            shear: 0.99,
            shift: (32.0, 32.0),
            degrees: 135.0,
            factor: 0.99,
            lost_bits: 6.0,
            bins,
            filter,
            fill,
        };
        space.add(*random.choice(&CHANGES), random.below(bins.into()) as u32, random, drawn);
    }
}

/// The data set for which the policy of an [`AutoAugment`] was learned.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum AutoAugmentPolicy {
    #[default]
    ImageNet,
    Cifar10,
    Svhn,
}

/// Makes one of 25 pairs of changes, from "AutoAugment" by Cubuk and others (2019).
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AutoAugment {
    /// The pairs.
    pub policy: AutoAugmentPolicy,
    /// The filter, by default `Nearest`.
    pub interpolation: Interpolation,
    /// The colour of what comes from outside the picture.
    pub fill: [u8; 3],
}

impl Default for AutoAugment {
    fn default() -> Self {
        Self { policy: AutoAugmentPolicy::default(), interpolation: Interpolation::Nearest, fill: [0; 3] }
    }
}

impl Draw for AutoAugment {
    fn check(&self, _: &Transform) -> Result<()> {
        check_filter(self.interpolation)
    }

    fn effects(&self) -> Effects {
        Effects::POLICY
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        let policy = match self.policy {
            AutoAugmentPolicy::ImageNet => &IMAGENET,
            AutoAugmentPolicy::Cifar10 => &CIFAR10,
            AutoAugmentPolicy::Svhn => &SVHN,
        };
        let space = Space::usual(drawn, 10, self.interpolation, self.fill);
        for &(change, tenths, bin) in random.choice(policy) {
            if random.below(10) < tenths {
                space.add(change, bin, random, drawn);
            }
        }
    }
}

/// Pairs of changes, each with its probability in tenths and its strength from 0 to 9.
type Policy = [[(Change, u64, u32); 2]; 25];

const IMAGENET: Policy = [
    [(Posterize, 4, 8), (Rotate, 6, 9)],
    [(Solarize, 6, 5), (AutoContrast, 6, 0)],
    [(Equalize, 8, 0), (Equalize, 6, 0)],
    [(Posterize, 6, 7), (Posterize, 6, 6)],
    [(Equalize, 4, 0), (Solarize, 2, 4)],
    [(Equalize, 4, 0), (Rotate, 8, 8)],
    [(Solarize, 6, 3), (Equalize, 6, 0)],
    [(Posterize, 8, 5), (Equalize, 10, 0)],
    [(Rotate, 2, 3), (Solarize, 6, 8)],
    [(Equalize, 6, 0), (Posterize, 4, 6)],
    [(Rotate, 8, 8), (Color, 4, 0)],
    [(Rotate, 4, 9), (Equalize, 6, 0)],
    [(Equalize, 0, 0), (Equalize, 8, 0)],
    [(Invert, 6, 0), (Equalize, 10, 0)],
    [(Color, 6, 4), (Contrast, 10, 8)],
    [(Rotate, 8, 8), (Color, 10, 2)],
    [(Color, 8, 8), (Solarize, 8, 7)],
    [(Sharpness, 4, 7), (Invert, 6, 0)],
    [(ShearX, 6, 5), (Equalize, 10, 0)],
    [(Color, 4, 0), (Equalize, 6, 0)],
    [(Equalize, 4, 0), (Solarize, 2, 4)],
    [(Solarize, 6, 5), (AutoContrast, 6, 0)],
    [(Invert, 6, 0), (Equalize, 10, 0)],
    [(Color, 6, 4), (Contrast, 10, 8)],
    [(Equalize, 8, 0), (Equalize, 6, 0)],
];

const CIFAR10: Policy = [
    [(Invert, 1, 0), (Contrast, 2, 6)],
    [(Rotate, 7, 2), (TranslateX, 3, 9)],
    [(Sharpness, 8, 1), (Sharpness, 9, 3)],
    [(ShearY, 5, 8), (TranslateY, 7, 9)],
    [(AutoContrast, 5, 0), (Equalize, 9, 0)],
    [(ShearY, 2, 7), (Posterize, 3, 7)],
    [(Color, 4, 3), (Brightness, 6, 7)],
    [(Sharpness, 3, 9), (Brightness, 7, 9)],
    [(Equalize, 6, 0), (Equalize, 5, 0)],
    [(Contrast, 6, 7), (Sharpness, 6, 5)],
    [(Color, 7, 7), (TranslateX, 5, 8)],
    [(Equalize, 3, 0), (AutoContrast, 4, 0)],
    [(TranslateY, 4, 3), (Sharpness, 2, 6)],
    [(Brightness, 9, 6), (Color, 2, 8)],
    [(Solarize, 5, 2), (Invert, 0, 0)],
    [(Equalize, 2, 0), (AutoContrast, 6, 0)],
    [(Equalize, 2, 0), (Equalize, 6, 0)],
    [(Color, 9, 9), (Equalize, 6, 0)],
    [(AutoContrast, 8, 0), (Solarize, 2, 8)],
    [(Brightness, 1, 3), (Color, 7, 0)],
    [(Solarize, 4, 5), (AutoContrast, 9, 0)],
    [(TranslateY, 9, 9), (TranslateY, 7, 9)],
    [(AutoContrast, 9, 0), (Solarize, 8, 3)],
    [(Equalize, 8, 0), (Invert, 1, 0)],
    [(TranslateY, 7, 9), (AutoContrast, 9, 0)],
];

const SVHN: Policy = [
    [(ShearX, 9, 4), (Invert, 2, 0)],
    [(ShearY, 9, 8), (Invert, 7, 0)],
    [(Equalize, 6, 0), (Solarize, 6, 6)],
    [(Invert, 9, 0), (Equalize, 6, 0)],
    [(Equalize, 6, 0), (Rotate, 9, 3)],
    [(ShearX, 9, 4), (AutoContrast, 8, 0)],
    [(ShearY, 9, 8), (Invert, 4, 0)],
    [(ShearY, 9, 5), (Solarize, 2, 6)],
    [(Invert, 9, 0), (AutoContrast, 8, 0)],
    [(Equalize, 6, 0), (Rotate, 9, 3)],
    [(ShearX, 9, 4), (Solarize, 3, 3)],
    [(ShearY, 8, 8), (Invert, 7, 0)],
    [(Equalize, 9, 0), (TranslateY, 6, 6)],
    [(Invert, 9, 0), (Equalize, 6, 0)],
    [(Contrast, 3, 3), (Rotate, 8, 4)],
    [(Invert, 8, 0), (TranslateY, 0, 2)],
    [(ShearY, 7, 6), (Solarize, 4, 8)],
    [(Invert, 6, 0), (Rotate, 8, 4)],
    [(ShearY, 3, 7), (TranslateX, 9, 3)],
    [(ShearX, 1, 6), (Invert, 6, 0)],
    [(Solarize, 7, 2), (TranslateY, 6, 7)],
    [(ShearY, 8, 4), (Invert, 8, 0)],
    [(ShearX, 7, 9), (TranslateY, 8, 3)],
    [(ShearY, 8, 5), (AutoContrast, 7, 0)],
    [(ShearX, 7, 2), (Invert, 1, 0)],
];
