//! timm's variant of RandAugment, which has other changes than torchvision's, and a strength that varies.

use super::policies::MAX_OPS;
use super::{Draw, Drawn, Effects, Op, Transform, check_filter, check_probability, require, sign};
use crate::image::affine::Affine;
use crate::image::op::Curve;
use crate::image::transform::Interpolation;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::Random;

/// The magnitude at which a change has its nominal strength.
const FULL: f64 = 10.0;
const MAX_MAGNITUDE: f64 = 100.0;
const CHANGES: u64 = 15;

/// timm's RandAugment. `"rand-m9-mstd0.5-inc1".parse()` makes one from timm's own notation.
#[derive(Clone, Debug)]
pub struct Timm {
    /// The number of changes that are picked, `n`.
    pub layers: u32,
    /// The probability that each is made, `p`.
    pub p: f64,
    /// Their mean strength, `m`.
    pub magnitude: f64,
    /// The strength's standard deviation, `mstd`. Above 100, it is uniform up to `magnitude`.
    pub magnitude_std: f64,
    /// The greatest strength, `mmax`.
    pub magnitude_max: f64,
    /// Whether all changes grow with the strength, `inc`.
    pub increasing: bool,
    /// The filter, by default `Random`.
    pub interpolation: Interpolation,
    /// The colour of what comes from outside the picture, by default a middle grey.
    pub fill: [u8; 3],
}

impl std::str::FromStr for Timm {
    type Err = Error;

    fn from_str(config: &str) -> Result<Self> {
        let unknown = |part: &str| {
            let remedy =
                "give \"rand\" and then any of m, n, p, mstd, mmax and inc, as in \"rand-m9-mstd0.5-inc1\"";
            Error::usage(
                format!("{part:?} in {config:?} is no part of timm's RandAugment that tarfeed has"),
                remedy,
            )
        };
        let mut timm = Self {
            layers: 2,
            p: 0.5,
            magnitude: FULL,
            magnitude_std: 0.0,
            magnitude_max: FULL,
            increasing: false,
            interpolation: Interpolation::Random,
            fill: [128; 3],
        };
        for (at, part) in config.split('-').enumerate() {
            let (key, number) =
                part.split_at(part.find(|it: char| it.is_ascii_digit()).unwrap_or(part.len()));
            match (at, key, number.parse::<f64>()) {
                (0, "rand", Err(_)) => {}
                (1.., "n", Ok(layers)) if layers.fract() == 0.0 => timm.layers = layers as u32,
                (1.., "p", Ok(p)) => timm.p = p,
                (1.., "m", Ok(magnitude)) => timm.magnitude = magnitude,
                (1.., "mstd", Ok(std)) => timm.magnitude_std = std,
                (1.., "mmax", Ok(most)) => timm.magnitude_max = if most > 0.0 { most } else { FULL },
                (1.., "inc", Ok(increasing)) => timm.increasing = increasing != 0.0,
                _ => return Err(unknown(part)),
            }
        }
        Ok(timm)
    }
}

impl Draw for Timm {
    fn check(&self, _: &Transform) -> Result<()> {
        let Self { layers, magnitude, magnitude_max: most, .. } = *self;
        require(layers <= MAX_OPS, format_args!("n is {layers}"), "give at most 100")?;
        let is_sound = [magnitude, most].iter().all(|value| (0.0..=MAX_MAGNITUDE).contains(value));
        require(
            is_sound,
            format_args!("m is {magnitude}, and mmax is {most}"),
            "give numbers from 0 to 100",
        )?;
        check_probability(self.p).and_then(|()| check_filter(self.interpolation))
    }

    fn effects(&self) -> Effects {
        Effects::POLICY
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        for _ in 0..self.layers {
            if random.happens(self.p) {
                let op = self.change(random, drawn);
                drawn.ops.push(op);
            }
        }
    }
}

impl Timm {
    fn change(&self, random: &mut Random, drawn: &Drawn) -> Op {
        let magnitude = match self.magnitude_std > MAX_MAGNITUDE {
            true => random.between(0.0, self.magnitude),
            false => self.magnitude + self.magnitude_std * random.normal(),
        };
        let level = magnitude.clamp(0.0, self.magnitude_max) / FULL;
        let (signed, filter) = (sign(random) * level, self.interpolation.drawn(random));
        let (bits, threshold) = ((level * 4.0).trunc(), (level * 256.0).trunc().min(256.0));
        let (factor, bits, threshold) = match self.increasing {
            true => ((1.0 + signed * 0.9).max(0.1) as f32, 4.0 - bits, 256.0 - threshold),
            false => ((level * 1.8 + 0.1) as f32, bits, threshold),
        };
        let warp = |source| Op::Warp { source, filter, fill: self.fill };
        match random.below(CHANGES) {
            0 => Op::AutoContrast,
            1 => Op::Equalize,
            2 => Op::Curve(Curve::INVERT),
            3 => Op::Curve(Curve::Posterize(bits.clamp(0.0, 8.0) as u8)),
            4 => Op::Curve(Curve::solarize(threshold)),
            5 => Op::Curve(Curve::SolarizeAdd((level * 110.0).min(128.0) as u8)),
            6 => Op::Curve(Curve::Brightness(factor)),
            7 => Op::Saturation(factor),
            8 => Op::Contrast(factor),
            9 => Op::Sharpness(factor),
            10 => warp(drawn.rotation(signed * 30.0)),
            11 => warp(Affine::shear(signed * 0.3, 0.0)),
            12 => warp(Affine::shear(0.0, signed * 0.3)),
            13 => warp(Affine::shift(signed * 0.45 * f64::from(drawn.width), 0.0)),
            _ => warp(Affine::shift(0.0, signed * 0.45 * f64::from(drawn.height))),
        }
    }
}
