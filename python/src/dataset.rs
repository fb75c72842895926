//! Opening shards, and reading single samples.

use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::path::PathBuf;

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyString};
use tarfeed::OpenOptions;

use crate::errors::to_python;
use crate::logging;

#[pyclass(frozen, module = "tarfeed._native")]
pub(crate) struct Dataset(pub(crate) tarfeed::Dataset);

#[pymethods]
impl Dataset {
    #[new]
    fn open(py: Python<'_>, sources: Vec<PathBuf>) -> PyResult<Self> {
        logging::start();
        let mut raised = None;
        let opened = py.detach(|| {
            let options = OpenOptions::new().progress(|_| {
                raised = Python::attach(|py| py.check_signals().and_then(|()| logging::flush(py))).err();
                if raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            options.open(sources)
        });
        raised.map_or_else(|| logging::flush(py), Err)?;
        opened.map(Self).map_err(to_python)
    }

    fn __len__(&self) -> usize {
        self.0.len() as usize
    }

    fn shards(&self) -> Vec<&OsStr> {
        self.0.shards().map(|shard| shard.path().as_os_str()).collect()
    }

    fn sample<'py>(&self, py: Python<'py>, number: u64) -> PyResult<Bound<'py, PyDict>> {
        let sample = self.0.get(number).ok_or_else(|| PyIndexError::new_err(number))?;
        let dict = PyDict::new(py);
        dict.set_item("__key__", key(py, sample.key())?)?;
        dict.set_item("__url__", sample.url().as_os_str())?;
        for (name, bytes) in py.detach(|| sample.read()).map_err(to_python)? {
            dict.set_item(name, PyBytes::new(py, &bytes))?;
        }
        Ok(dict)
    }
}

/// Bytes that are not UTF-8 become lone surrogates, as in `tarfile`, so that no two keys become one.
pub(crate) fn key<'py>(py: Python<'py>, key: &OsStr) -> PyResult<Bound<'py, PyString>> {
    match key.to_str() {
        Some(text) => Ok(PyString::new(py, text)),
        None => {
            let bytes = PyBytes::new(py, key.as_encoded_bytes());
            PyString::from_encoded_object(&bytes, Some(c"utf-8"), Some(c"surrogateescape"))
        }
    }
}
