//! The step that runs the user's own code.

use std::sync::Arc;

use super::{Draw, Drawn, Effects, Op, Pixels, Transform};
use crate::image::op::Callback;
use tarfeed_base::error::Result;
use tarfeed_base::random::Random;

/// Changes a picture's pixels in place, on several threads at once.
#[derive(Clone)]
pub struct Function {
    call: Callback,
    moves_pixels: bool,
}

impl Function {
    /// Makes the step. `call` also gets a seed, from which all of its random choices must follow.
    pub fn new(call: impl Fn(Pixels, u64) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { call: Arc::new(call), moves_pixels: true }
    }

    /// Says whether it may move anything, which is the default. Masks and boxes cannot follow a function that does.
    #[must_use]
    pub fn moves_pixels(self, moves_pixels: bool) -> Self {
        Self { moves_pixels, ..self }
    }
}

impl Draw for Function {
    fn check(&self, _: &Transform) -> Result<()> {
        Ok(())
    }

    fn effects(&self) -> Effects {
        Effects { moves: self.moves_pixels, moves_unseen: self.moves_pixels, ..Effects::RECOLOURS }
    }

    fn draw(&self, random: &mut Random, drawn: &mut Drawn) {
        drawn.ops.push(Op::Call(self.call.clone(), random.bits()));
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Function").finish_non_exhaustive()
    }
}
