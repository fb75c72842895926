//! The lock that keeps the calls of one of the user's functions from overlapping.

use std::sync::Arc;

use pyo3::prelude::*;
use tarfeed::internal::CallLocks;

#[pyclass(frozen, weakref, module = "tarfeed._native")]
#[derive(Default)]
pub(crate) struct CallLock(Arc<tarfeed::internal::CallLock>);

#[pymethods]
impl CallLock {
    #[new]
    fn new() -> Self {
        Self::default()
    }
}

/// A `tarfeed._callbacks.Callback`: what to call, and the locks of the user's functions behind it.
#[derive(FromPyObject)]
pub(crate) struct Callback {
    pub(crate) call: Py<PyAny>,
    locks: Vec<Py<CallLock>>,
}

impl Callback {
    pub(crate) fn locks(&self) -> CallLocks {
        self.each_lock().collect()
    }

    pub(crate) fn each_lock(&self) -> impl Iterator<Item = Arc<tarfeed::internal::CallLock>> {
        self.locks.iter().map(|lock| lock.get().0.clone())
    }
}
