//! The steps that change a picture's values, and move nothing.

use serde::Deserialize;

use super::{Draw, Drawn, Effects, Op, Transform, check_probability, check_range, require, within};
use crate::image::op::{Curve, MAX_FACTOR, MAX_KERNEL};
use tarfeed_base::error::Result;
use tarfeed_base::random::Random;

/// Changes brightness, contrast, saturation and hue, in a random order. The default changes nothing.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ColorJitter {
    /// The bounds of the factor for brightness.
    pub brightness: (f64, f64),
    /// The bounds of the factor for contrast.
    pub contrast: (f64, f64),
    /// The bounds of the factor for saturation.
    pub saturation: (f64, f64),
    /// The bounds of the shift in hue, in turns from -0.5 to 0.5.
    pub hue: (f64, f64),
}

impl Default for ColorJitter {
    fn default() -> Self {
        Self { brightness: (1.0, 1.0), contrast: (1.0, 1.0), saturation: (1.0, 1.0), hue: (0.0, 0.0) }
    }
}

impl Draw for ColorJitter {
    fn check(&self, _: &Transform) -> Result<()> {
        check_range("brightness", self.brightness, (0.0, MAX_FACTOR))?;
        check_range("contrast", self.contrast, (0.0, MAX_FACTOR))?;
        check_range("saturation", self.saturation, (0.0, MAX_FACTOR))?;
        check_range("hue", self.hue, (-0.5, 0.5))
    }

    fn effects(&self) -> Effects {
        Effects::RECOLOURS
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        let mut factor = |range| Some(within(random, range) as f32).filter(|_| range != (1.0, 1.0));
        let mut ops = [
            factor(self.brightness).map(|factor| Op::Curve(Curve::Brightness(factor))),
            factor(self.contrast).map(Op::Contrast),
            factor(self.saturation).map(Op::Saturation),
            Some(Op::Hue((within(random, self.hue) * 255.0) as i32 as u8)).filter(|_| self.hue != (0.0, 0.0)),
        ];
        for last in (1..ops.len()).rev() {
            ops.swap(last, random.below(last as u64 + 1) as usize);
        }
        drawn.ops.extend(ops.into_iter().flatten());
    }
}

/// Makes some pictures grey, in as many channels as they had.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RandomGrayscale {
    /// The probability, by default 0.1.
    pub p: f64,
}

impl Default for RandomGrayscale {
    fn default() -> Self {
        Self { p: 0.1 }
    }
}

impl Draw for RandomGrayscale {
    fn check(&self, _: &Transform) -> Result<()> {
        check_probability(self.p)
    }

    fn effects(&self) -> Effects {
        Effects::RECOLOURS
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        drawn.ops.extend(random.happens(self.p).then_some(Op::Saturation(0.0)));
    }
}

/// Blurs a picture, which is mirrored at its edges.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GaussianBlur {
    /// The kernel's width and height, which are odd.
    pub kernel_size: (u32, u32),
    /// The bounds of the standard deviation, in pixels.
    pub sigma: (f64, f64),
}

impl Draw for GaussianBlur {
    fn check(&self, output: &Transform) -> Result<()> {
        let ((across, down), (height, width)) = (self.kernel_size, output.size.height_and_width());
        let fits = |kernel: u32, side: u32| kernel % 2 == 1 && kernel <= MAX_KERNEL && kernel / 2 < side;
        require(
            fits(across, width) && fits(down, height),
            format_args!("kernel_size is ({across}, {down}), for an image of {height} x {width}"),
            "give odd sizes up to 255, and below twice the image's",
        )?;
        check_range("sigma", self.sigma, (1e-6, 1e6))
    }

    fn effects(&self) -> Effects {
        Effects::RECOLOURS
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        drawn.ops.push(Op::Blur { kernel: self.kernel_size, sigma: within(random, self.sigma) });
    }
}

/// Inverts the bright values of some pictures.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RandomSolarize {
    /// The least value that is inverted, from 0 to 256.
    pub threshold: f64,
    /// The probability.
    pub p: f64,
}

impl Draw for RandomSolarize {
    fn check(&self, _: &Transform) -> Result<()> {
        require(
            self.threshold == 0.0 || (1.0..=256.0).contains(&self.threshold),
            format_args!("threshold is {}, and it applies to bytes", self.threshold),
            "give a value from 0 to 256, such as 128 for half",
        )?;
        check_probability(self.p)
    }

    fn effects(&self) -> Effects {
        Effects::RECOLOURS
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        drawn.ops.extend(random.happens(self.p).then(|| Op::Curve(Curve::solarize(self.threshold))));
    }
}
