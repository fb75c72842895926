//! Opens or streams shards.

use std::ffi::OsStr;
use std::ops::ControlFlow;
use std::path::PathBuf;

use pyo3::prelude::*;
use tarfeed::OpenOptions;

use crate::errors::{for_all, to_python};
use crate::{interpreter, logging, values};

/// The attributes of a `tarfeed._sources.Options`.
#[derive(FromPyObject)]
pub(crate) struct Options {
    globs: Option<Vec<String>>,
    select: Option<Py<PyAny>>,
    rename: Option<Py<PyAny>>,
    skips_damage: bool,
    cache_dir: Option<PathBuf>,
    cache_size: Option<u64>,
}

fn call<'py>(py: Python<'py>, function: &Py<PyAny>, name: &OsStr) -> PyResult<Bound<'py, PyAny>> {
    function.bind(py).call1((values::key(py, name)?,))
}

impl Options {
    fn native<'a>(self) -> tarfeed::Result<OpenOptions<'a>> {
        let mut options = OpenOptions::new().skip_damage(self.skips_damage);
        options = self.cache_dir.into_iter().fold(options, OpenOptions::cache_dir);
        options = self.cache_size.into_iter().fold(options, OpenOptions::cache_size);
        if let Some(select) = self.select {
            options = options.select_files_by(move |name| for_all(|py| call(py, &select, name)?.is_truthy()));
        }
        if let Some(rename) = self.rename {
            options =
                options.rename_files(move |name| for_all(|py| values::native_key(&call(py, &rename, name)?)));
        }
        self.globs.into_iter().try_fold(options, OpenOptions::select_files)
    }
}

pub(crate) fn open(py: Python<'_>, sources: Vec<PathBuf>, options: Options) -> PyResult<tarfeed::Dataset> {
    interpreter::start();
    let mut raised = None;
    let opened = py.detach(|| {
        let options = options.native()?.progress(|_| {
            raised = Python::attach(|py| py.check_signals().and_then(|()| logging::flush(py))).err();
            if raised.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        options.open(sources)
    });
    raised.map_or_else(|| logging::flush(py), Err)?;
    opened.map_err(to_python)
}

pub(crate) fn stream(py: Python<'_>, sources: Vec<PathBuf>, options: Options) -> PyResult<tarfeed::Dataset> {
    interpreter::start();
    py.detach(|| options.native()?.stream(sources)).map_err(to_python)
}
