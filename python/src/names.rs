//! The names that Python gives the loader's choices.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tarfeed::Interpolation;

/// Returns the value that goes with the name that was given for an argument.
pub(crate) fn choose<T: Copy>(argument: &str, given: &str, choices: &[(&str, T)]) -> PyResult<T> {
    choices.iter().find(|(name, _)| *name == given).map(|&(_, value)| value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| name).collect();
        PyValueError::new_err(format!("{argument} is {given:?}; use one of {names:?}"))
    })
}

pub(crate) fn interpolation(name: &str) -> PyResult<Interpolation> {
    let names = [
        ("bilinear", Interpolation::Bilinear),
        ("bicubic", Interpolation::Bicubic),
        ("lanczos", Interpolation::Lanczos),
        ("nearest", Interpolation::Nearest),
        ("random", Interpolation::Random),
    ];
    choose("interpolation", name, &names)
}
