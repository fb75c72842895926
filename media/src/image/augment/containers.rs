//! The steps that decide which other steps are taken.

use super::{Draw, Drawn, Effects, Step, Transform, check_all, check_probability, draw_all, require};
use tarfeed_base::error::Result;
use tarfeed_base::random::Random;

/// Takes all of some steps, or none.
#[derive(Clone, Debug)]
pub struct RandomApply {
    transforms: Vec<Step>,
    p: f64,
}

impl RandomApply {
    /// Makes the step that takes `transforms` with the probability `p`.
    pub fn new(transforms: impl Into<Vec<Step>>, p: f64) -> Self {
        Self { transforms: transforms.into(), p }
    }
}

impl Draw for RandomApply {
    fn check(&self, output: &Transform) -> Result<()> {
        check_probability(self.p).and_then(|()| check_all(&self.transforms, output))
    }

    fn effects(&self) -> Effects {
        Effects::of(&self.transforms)
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        if random.happens(self.p) {
            draw_all(&self.transforms, random.bits(), drawn);
        }
    }

    fn children(&self) -> &[Step] {
        &self.transforms
    }
}

/// Takes one of some steps.
#[derive(Clone, Debug)]
pub struct RandomChoice {
    transforms: Vec<Step>,
    p: Vec<f64>,
}

impl RandomChoice {
    /// Makes the step from the choices, each with its weight.
    pub fn new(choices: impl IntoIterator<Item = (Step, f64)>) -> Self {
        let (transforms, p) = choices.into_iter().unzip();
        Self { transforms, p }
    }
}

impl Draw for RandomChoice {
    fn check(&self, output: &Transform) -> Result<()> {
        let (Self { transforms, p }, total) = (self, self.p.iter().sum::<f64>());
        require(
            p.iter().all(|&p| p >= 0.0) && total > 0.0 && total.is_finite(),
            format_args!("the weights of a RandomChoice are {p:?}"),
            "give at least one choice, each with a weight of 0 or more, and not all 0",
        )?;
        transforms.iter().try_for_each(|step| step.check(output))
    }

    fn effects(&self) -> Effects {
        Effects::of(&self.transforms)
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        let mut left = random.between(0.0, self.p.iter().sum());
        let chosen = self.p.iter().position(|weight| {
            left -= weight;
            left < 0.0
        });
        draw_all(&self.transforms[chosen.unwrap_or(self.p.len() - 1)..][..1], random.bits(), drawn);
    }

    fn children(&self) -> &[Step] {
        &self.transforms
    }
}
