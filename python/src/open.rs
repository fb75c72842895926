//! Opens, streams or indexes shards.

use std::ffi::{OsStr, OsString};
use std::ops::ControlFlow;
use std::path::PathBuf;

use pyo3::prelude::*;
use tarfeed::internal::Counted;
use tarfeed::{OpenOptions, internal};

use crate::call_lock::Callback;
use crate::errors::{for_all, to_python};
use crate::{interpreter, values};

/// The attributes of a `tarfeed._sources.Options`.
#[derive(FromPyObject)]
pub(crate) struct Options {
    globs: Option<Vec<String>>,
    select: Option<Callback>,
    rename: Option<Callback>,
    skips_damage: bool,
    cache_dir: Option<PathBuf>,
    cache_size: Option<u64>,
    storage: Vec<(String, String)>,
    counts: Option<Vec<Option<u64>>>,
}

fn call<'py>(py: Python<'py>, function: &Callback, name: &OsStr) -> PyResult<Bound<'py, PyAny>> {
    function.call.bind(py).call1((values::key(py, name)?,))
}

impl Options {
    fn native<'a>(self) -> tarfeed::Result<OpenOptions<'a>> {
        let mut options = OpenOptions::new().skip_damage(self.skips_damage).storage_options(self.storage)?;
        options = self.counts.into_iter().fold(options, internal::as_listed);
        options = self.cache_dir.into_iter().fold(options, OpenOptions::cache_dir);
        options = self.cache_size.into_iter().fold(options, OpenOptions::cache_size);
        let locks = self.select.iter().chain(&self.rename).flat_map(Callback::each_lock).collect();
        options = internal::with_call_locks(options, locks);
        if let Some(select) = self.select {
            options = options.select_files_by(move |name| for_all(|py| call(py, &select, name)?.is_truthy()));
        }
        if let Some(rename) = self.rename {
            options =
                options.rename_files(move |name| for_all(|py| values::native_key(&call(py, &rename, name)?)));
        }
        self.globs.into_iter().try_fold(options, OpenOptions::select_files)
    }

    fn run<T: Send>(
        self,
        py: Python<'_>,
        work: impl FnOnce(OpenOptions) -> tarfeed::Result<T> + Send,
    ) -> PyResult<T> {
        interpreter::start();
        let go_on = |_| {
            if internal::check_cancelled().is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        interpreter::interruptibly(py, || work(self.native()?.progress(go_on)))?.map_err(to_python)
    }
}

pub(crate) fn open(py: Python<'_>, sources: Vec<PathBuf>, options: Options) -> PyResult<tarfeed::Dataset> {
    options.run(py, |options| options.open(sources))
}

pub(crate) fn stream(py: Python<'_>, sources: Vec<PathBuf>, options: Options) -> PyResult<tarfeed::Dataset> {
    options.run(py, |options| options.stream(sources))
}

#[pyfunction]
pub(crate) fn expand(py: Python<'_>, sources: Vec<PathBuf>, options: Options) -> PyResult<Vec<OsString>> {
    let names = options.run(py, |options| internal::expand(&options, &sources))?;
    Ok(names.into_iter().map(PathBuf::into_os_string).collect())
}

/// Returns each shard's name, samples and bytes.
#[pyfunction]
pub(crate) fn write_indexes(
    py: Python<'_>,
    sources: Vec<PathBuf>,
    options: Options,
) -> PyResult<Vec<(OsString, u64, u64)>> {
    let shards = options.run(py, |options| internal::counted(&options.write_indexes(true).open(sources)?))?;
    Ok(shards.into_iter().map(|shard| (shard.name.into(), shard.samples, shard.bytes)).collect())
}

#[pyfunction]
pub(crate) fn write_manifest(
    py: Python<'_>,
    shards: Vec<(PathBuf, u64, u64)>,
    path: Option<PathBuf>,
    options: Options,
) -> PyResult<Option<OsString>> {
    let shards: Vec<_> =
        shards.into_iter().map(|(name, samples, bytes)| Counted { name, samples, bytes }).collect();
    let written = options.run(py, |options| internal::write_manifest(&options, &shards, path.as_deref()))?;
    Ok(written.map(PathBuf::into_os_string))
}
