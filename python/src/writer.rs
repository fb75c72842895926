//! The shard writer.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tarfeed::internal::fork_generation;
use tarfeed::{Sample, ShardWriter};

use crate::errors::to_python;
use crate::{interpreter, values};

#[pyclass(frozen, module = "tarfeed._native")]
pub(crate) struct Writer {
    /// `None` once it is closed.
    writer: Mutex<Option<ShardWriter>>,
    generation: u32,
}

impl Writer {
    /// Runs `work` without the GIL, one thread at a time.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Option<ShardWriter>) -> T + Send,
    ) -> PyResult<T> {
        if self.generation != fork_generation() {
            return Err(PyValueError::new_err(
                "the writer was made before the process forked; make one in each process",
            ));
        }
        interpreter::interruptibly(py, || {
            work(&mut self.writer.lock().unwrap_or_else(PoisonError::into_inner))
        })
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(
        pattern: PathBuf,
        max_samples: Option<u64>,
        max_bytes: Option<u64>,
        storage: Vec<(String, String)>,
    ) -> PyResult<Self> {
        interpreter::start();
        let writer = ShardWriter::new(pattern)
            .and_then(|writer| writer.storage_options(storage))
            .map_err(to_python)?;
        let writer =
            writer.max_samples(max_samples.unwrap_or(u64::MAX)).max_bytes(max_bytes.unwrap_or(u64::MAX));
        Ok(Self { writer: Mutex::new(Some(writer)), generation: fork_generation() })
    }

    fn write(&self, py: Python<'_>, sample: &Bound<'_, PyAny>) -> PyResult<()> {
        let sample = values::native_sample(Sample::default(), sample, true)?;
        let written = self.with(py, |writer| writer.as_mut().map(|writer| writer.write(&sample)))?;
        written
            .ok_or_else(|| PyValueError::new_err("the writer is closed; make a new one"))?
            .map_err(to_python)
    }

    fn path_of(&self, py: Python<'_>, shard: usize) -> PyResult<Option<OsString>> {
        self.with(py, |writer| Some(writer.as_ref()?.path_of(shard)?.into()))
    }

    fn warn_if_left(&self, py: Python<'_>, shard: usize) -> PyResult<()> {
        self.with(py, |writer| writer.iter().for_each(|writer| writer.warn_if_left(shard)))
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |writer| writer.take().map(ShardWriter::finish))?
            .transpose()
            .map(drop)
            .map_err(to_python)
    }

    /// Gives up the shard that is under way, and returns how many samples it had.
    fn abandon(&self, py: Python<'_>) -> u64 {
        self.with(py, |writer| writer.take().map_or(0, |writer| writer.unfinished_samples())).unwrap_or(0)
    }
}

impl Drop for Writer {
    /// A forked child would otherwise flush into its parent's shard, and then delete it.
    fn drop(&mut self) {
        if self.generation != fork_generation() {
            std::mem::forget(std::mem::take(&mut self.writer));
        }
    }
}
