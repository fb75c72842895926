//! The loader's errors as Python exceptions, and the other way round.

use std::error::Error as _;

use pyo3::exceptions::{PyException, PyImportError, PyMemoryError, PyNameError, PySyntaxError, PyValueError};
use pyo3::prelude::*;
use tarfeed::{Error, ErrorKind};

use crate::interpreter;

pyo3::create_exception!(tarfeed._native, BadSample, PyException, "Takes a cause and a remedy.");
pyo3::create_exception!(
    tarfeed._native,
    BadResult,
    BadSample,
    "The user's function is at fault, not the data."
);

pub(crate) fn to_python(error: Error) -> PyErr {
    with_advice(error, "")
}

/// Converts an error that a Loader could have passed over. Skipping is no remedy for a mistake in the user's function.
pub(crate) fn from_loader(error: Error) -> PyErr {
    let is_skippable = error.kind() == ErrorKind::Sample && error.source().is_none();
    with_advice(error, if is_skippable { ", or set on_error to \"skip\" or \"replace\"" } else { "" })
}

fn with_advice(error: Error, advice: &str) -> PyErr {
    Python::attach(|py| {
        let raised =
            error.source().and_then(|source| source.downcast_ref::<PyErr>()).map(|it| it.clone_ref(py));
        let class = match (error.kind(), &raised) {
            (ErrorKind::Interrupted, Some(raised)) => return raised.clone_ref(py),
            (ErrorKind::Usage, _) => return PyValueError::new_err(error.to_string()),
            (ErrorKind::NotFound, _) => "NotFoundError",
            _ => "Error",
        };
        let place = (
            format!("{error}{advice}"),
            error.shard().map(|shard| shard.as_os_str()),
            error.key(),
            error.field(),
        );
        let exception = py.import("tarfeed._errors").and_then(|module| module.call_method1(class, place));
        let exception = exception.map_or_else(|failure| failure, PyErr::from_value);
        if error.kind() != ErrorKind::Sample {
            // It may pass through a user's function on its way to a loader that skips bad samples.
            _ = exception.value(py).setattr("_is_failure_to_read", true);
        }
        exception.set_cause(py, raised.filter(|raised| !raised.is_instance_of::<BadResult>(py)));
        exception
    })
}

/// Runs the user's code on any thread. An exception marks the sample as bad. `what` completes "... raised".
pub(crate) fn for_sample<T>(what: &str, work: impl FnOnce(Python<'_>) -> PyResult<T>) -> tarfeed::Result<T> {
    attached(|py| work(py).map_err(|raised| bad_sample(py, what, raised)))
}

/// As [`for_sample`], but an exception ends the reading and reaches the caller as it is.
pub(crate) fn for_all<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> tarfeed::Result<T> {
    attached(|py| work(py).map_err(passed_on))
}

fn attached<T>(work: impl FnOnce(Python<'_>) -> tarfeed::Result<T>) -> tarfeed::Result<T> {
    interpreter::attach(work).unwrap_or_else(|| Err(tarfeed::foreign::shut_down()))
}

fn passed_on(raised: PyErr) -> Error {
    Error::new(ErrorKind::Interrupted, raised.to_string(), "correct the function").because_of(raised)
}

fn bad_sample(py: Python<'_>, what: &str, raised: PyErr) -> Error {
    let is_marked =
        raised.value(py).getattr("_is_failure_to_read").is_ok_and(|mark| mark.is_truthy().unwrap_or(false));
    if is_marked || !raised.is_instance_of::<PyException>(py) || raised.is_instance_of::<PyMemoryError>(py) {
        return passed_on(raised);
    }
    let told = raised.value(py).getattr("args").and_then(|args| args.extract::<(String, String)>());
    match told {
        Ok((cause, remedy)) if raised.is_instance_of::<BadResult>(py) => {
            Error::new(ErrorKind::Sample, cause, remedy).because_of(raised)
        }
        Ok((cause, remedy)) if raised.is_instance_of::<BadSample>(py) => {
            Error::new(ErrorKind::Sample, cause, remedy)
        }
        // No sample causes these, so skipping would only hide which branch of the code is broken.
        _ if raised.is_instance_of::<PyNameError>(py)
            || raised.is_instance_of::<PyImportError>(py)
            || raised.is_instance_of::<PySyntaxError>(py) =>
        {
            Error::new(ErrorKind::Batch, format!("{what} raised {raised}"), "correct that").because_of(raised)
        }
        _ => Error::new(ErrorKind::Sample, format!("{what} raised {raised}"), "correct that or the sample")
            .because_of(raised),
    }
}
