//! The step that overwrites a rectangle of the finished array.

use serde::Deserialize;
use tarfeed_jpeg::Rect;

use super::{Draw, Drawn, Effects, Op, Transform, check_probability, check_range, require, within};
use crate::image::op::Patch;
use tarfeed_base::error::Result;
use tarfeed_base::random::Random;
use tarfeed_base::value::array::DType;

const ATTEMPTS: usize = 10;
const MAX_COUNT: f64 = 100.0;

/// What an erased rectangle holds, in the units of the finished array.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErasingValue {
    /// A standard normal number for each element.
    Random,
    /// A standard normal number for each channel.
    RandomColor,
    /// This number for each channel.
    #[serde(untagged)]
    Constant([f32; 3]),
}

/// Overwrites rectangles of some pictures, after they have been normalised. It comes after all other steps.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RandomErasing {
    /// The probability, by default 0.5.
    pub p: f64,
    /// The bounds of the erased share of the area.
    pub scale: (f64, f64),
    /// The bounds of a rectangle's height over its width.
    pub ratio: (f64, f64),
    /// What it holds then, by default zeros.
    pub value: ErasingValue,
    /// The bounds of the number of rectangles that share the area, as in timm.
    pub count: (u32, u32),
}

impl Default for RandomErasing {
    fn default() -> Self {
        Self {
            p: 0.5,
            scale: (0.02, 0.33),
            ratio: (0.3, 3.3),
            value: ErasingValue::Constant([0.0; 3]),
            count: (1, 1),
        }
    }
}

impl Draw for RandomErasing {
    fn check(&self, output: &Transform) -> Result<()> {
        check_probability(self.p)?;
        check_range("scale", self.scale, (0.0, 1.0))?;
        check_range("ratio", self.ratio, (1e-6, 1e6))?;
        check_range("count", (self.count.0.into(), self.count.1.into()), (1.0, MAX_COUNT))?;
        let is_byte = |value: &f32| f32::from(*value as u8) == *value;
        require(
            output.dtype != DType::U8
                || matches!(self.value, ErasingValue::Constant(values) if values.iter().all(is_byte)),
            format_args!("its value is in the units of the finished array, and uint8 cannot hold it"),
            "give whole numbers from 0 to 255, or set dtype to a float",
        )
    }

    fn effects(&self) -> Effects {
        Effects { erases: true, ..Effects::NONE }
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        if !random.happens(self.p) {
            return;
        }
        let count = self.count.0 + random.below((self.count.1 - self.count.0 + 1).into()) as u32;
        for _ in 0..count {
            let Some(rect) = (0..ATTEMPTS).find_map(|_| self.attempt(random, drawn, count)) else { continue };
            let patch = match self.value {
                ErasingValue::Random => Patch::Noise(random.bits()),
                ErasingValue::RandomColor => Patch::Constant([(); 3].map(|()| random.normal() as f32)),
                ErasingValue::Constant(values) => Patch::Constant(values),
            };
            drawn.ops.push(Op::Erase(rect, patch));
        }
    }
}

impl RandomErasing {
    /// Draws one of `count` rectangles, or returns `None` if it does not fit.
    fn attempt(&self, random: &mut Random, drawn: &Drawn, count: u32) -> Option<Rect> {
        let area =
            f64::from(drawn.width) * f64::from(drawn.height) * within(random, self.scale) / f64::from(count);
        let ratio = random.log_uniform(self.ratio);
        let [height, width] =
            [area * ratio, area / ratio].map(|square| square.sqrt().round_ties_even() as u32);
        (height < drawn.height && width < drawn.width).then(|| Rect {
            top: random.below((drawn.height - height + 1).into()) as u32,
            left: random.below((drawn.width - width + 1).into()) as u32,
            width,
            height,
        })
    }
}
