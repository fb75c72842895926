//! The shard writer.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tarfeed::internal::{ShardSet, Unpoisoned, fork_generation};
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
        interpreter::interruptibly(py, || work(&mut self.writer.lock().unpoisoned()))
    }
}

#[pymethods]
impl Writer {
    #[new]
    fn new(
        py: Python<'_>,
        pattern: PathBuf,
        max_samples: Option<u64>,
        max_bytes: Option<u64>,
        overwrite: bool,
        storage: Vec<(String, String)>,
    ) -> PyResult<Self> {
        interpreter::start();
        let writer = ShardWriter::new(pattern)
            .and_then(|writer| writer.storage_options(storage))
            .map_err(to_python)?;
        let writer =
            writer.max_samples(max_samples.unwrap_or(u64::MAX)).max_bytes(max_bytes.unwrap_or(u64::MAX));
        let mut writer = writer.overwrite(overwrite);
        interpreter::interruptibly(py, || writer.claim().map(drop))?.map_err(to_python)?;
        Ok(Self { writer: Mutex::new(Some(writer)), generation: fork_generation() })
    }

    fn write(&self, py: Python<'_>, sample: &Bound<'_, PyAny>) -> PyResult<()> {
        let sample = values::native_sample(Sample::default(), sample, true)?;
        let written = self.with(py, |writer| writer.as_mut().map(|writer| writer.write(&sample)))?;
        written
            .ok_or_else(|| PyValueError::new_err("the writer is closed; make a new one"))?
            .map_err(to_python)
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
    /// Forgets the writer in a forked child. That would otherwise flush into its parent's shard, and then delete it.
    fn drop(&mut self) {
        if self.generation != fork_generation() {
            std::mem::forget(std::mem::take(&mut self.writer));
        }
    }
}

/// The claim to a set whose shards other processes write.
#[pyclass(module = "tarfeed._native")]
pub(crate) struct Claim {
    set: ShardSet,
    /// `None` once it has been given up.
    claim: Option<tarfeed::internal::Claim>,
}

#[pymethods]
impl Claim {
    #[new]
    fn new(
        py: Python<'_>,
        pattern: PathBuf,
        overwrite: bool,
        storage: Vec<(String, String)>,
    ) -> PyResult<Self> {
        interpreter::start();
        let set = ShardSet::new(&pattern).and_then(|set| set.storage_options(storage)).map_err(to_python)?;
        let claim = interpreter::interruptibly(py, || tarfeed::internal::Claim::new(set.clone(), overwrite))?;
        Ok(Self { claim: Some(claim.map_err(to_python)?), set })
    }

    /// The pattern to write the shards to.
    fn target(&mut self, py: Python<'_>) -> PyResult<OsString> {
        let claim = self.claim.as_mut().ok_or_else(given_up)?;
        Ok(interpreter::interruptibly(py, || claim.target_pattern())?.map_err(to_python)?.into())
    }

    /// Returns the names of the shards.
    fn publish(&mut self, py: Python<'_>, numbers: Vec<usize>) -> PyResult<Vec<OsString>> {
        let claim = self.claim.take().ok_or_else(given_up)?;
        interpreter::interruptibly(py, || claim.publish(&numbers))?.map_err(to_python)?;
        Ok(numbers.iter().filter_map(|&number| Some(self.set.path_of(number)?.into())).collect())
    }

    fn abandon(&mut self, py: Python<'_>) -> PyResult<()> {
        let claim = self.claim.take();
        interpreter::interruptibly(py, || drop(claim))
    }
}

fn given_up() -> PyErr {
    PyValueError::new_err("the claim has ended")
}

/// `None` past the first if the pattern has no number.
#[pyfunction]
pub(crate) fn shard_name(pattern: PathBuf, number: usize) -> PyResult<Option<OsString>> {
    Ok(ShardSet::new(&pattern).map_err(to_python)?.path_of(number).map(OsString::from))
}
