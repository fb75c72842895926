//! The user's functions that run in worker processes. Each thread that calls one has a process for them all.

use std::cell::Cell;
use std::ffi::OsString;
use std::sync::{Arc, Weak};

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tarfeed::Result;
use tarfeed::augment::Pixels;

use crate::errors::{for_sample, to_python};
use crate::interpreter;
use crate::process::{Process, Reply};

/// The kinds of requests, as `_worker.py` numbers them.
const LOAD: u64 = 0;
const CALL: u64 = 1;

struct Pickled {
    /// What starts a process that can load it.
    command: Vec<OsString>,
    bytes: Vec<u8>,
}

/// A thread's process, and the functions that it has loaded, by their numbers there.
struct Worker {
    process: Process,
    functions: Vec<Weak<Pickled>>,
}

thread_local! {
    static WORKER: Cell<Option<Worker>> = const { Cell::new(None) };
}

/// A pickled function, which takes and returns bytes.
#[pyclass(frozen, from_py_object, module = "tarfeed._native")]
#[derive(Clone)]
pub(crate) struct Shipped(Arc<Pickled>);

impl Worker {
    /// Takes this thread's worker, or starts one. One that holds a function which is gone is not kept.
    fn take(command: &[OsString]) -> Result<Self> {
        let is_fit = |worker: &Self| {
            worker.process.is_own() && worker.functions.iter().all(|it| it.strong_count() > 0)
        };
        match WORKER.take().filter(is_fit) {
            Some(worker) => Ok(worker),
            None => Ok(Self { process: Process::start(command)?, functions: Vec::new() }),
        }
    }

    /// Calls a function, which is loaded first if need be. `shape` is zeros unless `data` is a picture.
    fn call(&mut self, function: &Arc<Pickled>, seed: u64, shape: [usize; 3], data: &[u8]) -> Result<Reply> {
        let known = self.functions.iter().position(|it| it.as_ptr() == Arc::as_ptr(function));
        let number = known.unwrap_or(self.functions.len()) as u64;
        if known.is_none() {
            let reply = self.process.ask([LOAD, number, 0, 0, 0, 0], &function.bytes)?;
            if reply.has_raised {
                return Ok(reply);
            }
            self.functions.push(Arc::downgrade(function));
        }
        let [height, width, channels] = shape.map(|len| len as u64);
        self.process.ask([CALL, number, seed, height, width, channels], data)
    }

    fn bytes<'py>(&self, py: Python<'py>, reply: Reply) -> PyResult<Bound<'py, PyBytes>> {
        let bytes = PyBytes::new_with(py, reply.len, |bytes| self.process.read(bytes).map_err(to_python))?;
        match reply.has_raised {
            true => {
                Err(PyErr::from_value(py.import("tarfeed._processes")?.call_method1("raised", (bytes,))?))
            }
            false => Ok(bytes),
        }
    }
}

impl Shipped {
    /// Lets it change a picture. The GIL is taken only for an exception.
    pub(crate) fn change(&self, pixels: Pixels, seed: u64) -> Result<()> {
        let mut worker = Worker::take(&self.0.command)?;
        let reply =
            worker.call(&self.0, seed, [pixels.height, pixels.width, pixels.channels], pixels.bytes)?;
        let changed = match reply.has_raised {
            true => for_sample("augment's function", |py| worker.bytes(py, reply).map(drop)),
            false => worker.process.read(pixels.bytes),
        };
        WORKER.set(Some(worker));
        changed
    }
}

#[pymethods]
impl Shipped {
    #[new]
    fn new(command: Vec<OsString>, pickled: Vec<u8>) -> Self {
        Self(Arc::new(Pickled { command, bytes: pickled }))
    }

    /// Calls it for the sample with this key.
    fn call<'py>(
        &self,
        py: Python<'py>,
        data: &[u8],
        seed: u64,
        key: OsString,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let call = || {
            let mut worker = Worker::take(&self.0.command)?;
            worker.call(&self.0, seed, [0; 3], data).map(|reply| (worker, reply))
        };
        let (worker, reply) = interpreter::interruptibly(py, call)?
            .map_err(|error| to_python(error.in_sample(key.as_encoded_bytes())))?;
        let result = worker.bytes(py, reply);
        WORKER.set(Some(worker));
        result
    }
}
