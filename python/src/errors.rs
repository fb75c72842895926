//! The loader's errors as Python exceptions.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tarfeed::ErrorKind;

pub(crate) fn to_python(error: tarfeed::Error) -> PyErr {
    let options =
        if error.kind() == ErrorKind::Sample { ", or set on_error to \"skip\" or \"replace\"" } else { "" };
    let class = match error.kind() {
        ErrorKind::Usage => return PyValueError::new_err(error.to_string()),
        ErrorKind::NotFound => "NotFoundError",
        _ => "Error",
    };
    Python::attach(|py| {
        let place = (
            format!("{error}{options}"),
            error.shard().map(|shard| shard.as_os_str()),
            error.key(),
            error.field(),
        );
        let exception = py.import("tarfeed._errors").and_then(|module| module.call_method1(class, place));
        exception.map_or_else(|failure| failure, PyErr::from_value)
    })
}
