//! The steps of `tarfeed.augment` as the loader's.

use pyo3::prelude::*;
use tarfeed::augment::{self, Function, RandomApply, RandomChoice, Timm};

use crate::errors::to_python;
use crate::names::interpolation;
use crate::shipped::Shipped;

#[pyclass(frozen, from_py_object, module = "tarfeed._native")]
#[derive(Clone)]
pub(crate) struct Step(pub(crate) augment::Step);

#[pymethods]
impl Step {
    #[staticmethod]
    fn from_json(name: &str, settings: &str) -> PyResult<Self> {
        augment::Step::from_json(name, settings).map(Self).map_err(to_python)
    }

    #[staticmethod]
    fn timm(config: &str, filter: &str, fill: (u8, u8, u8)) -> PyResult<Self> {
        let parsed = config.parse().map_err(to_python)?;
        Ok(Self(Timm { interpolation: interpolation(filter)?, fill: fill.into(), ..parsed }.into()))
    }

    #[staticmethod]
    fn apply(steps: Vec<Self>, p: f64) -> Self {
        Self(RandomApply::new(Vec::from_iter(steps.into_iter().map(|step| step.0)), p).into())
    }

    #[staticmethod]
    fn choice(choices: Vec<(Self, f64)>) -> Self {
        Self(RandomChoice::new(choices.into_iter().map(|(step, weight)| (step.0, weight))).into())
    }

    #[staticmethod]
    fn function(function: Shipped, moves_pixels: bool) -> Self {
        Self(
            Function::new(move |pixels, seed| function.change(pixels, seed))
                .moves_pixels(moves_pixels)
                .into(),
        )
    }
}
