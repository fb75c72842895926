//! Tells Python how far the reading of a column has come.

use pyo3::prelude::*;
use tarfeed::internal::ColumnProgress;

use crate::errors::to_python;
use crate::interpreter::{attach, interruptibly};

/// Runs `work` without the GIL, and calls `report` with the samples that are done and their total.
pub(crate) fn with_progress<T: Send>(
    py: Python<'_>,
    report: &Py<PyAny>,
    work: impl FnOnce(ColumnProgress) -> tarfeed::Result<T> + Send,
) -> PyResult<T> {
    let (result, raised) = interruptibly(py, || {
        // Python may notice a Ctrl-C in `report`, which must then end the work.
        let raised = std::rc::Rc::new(std::cell::OnceCell::new());
        let noted = raised.clone();
        let _watch = tarfeed::internal::cancel_when(move || noted.get().is_some());
        let result = work(&|done, total| {
            if let Some(Err(error)) = attach(|py| report.call1(py, (done, total))) {
                _ = raised.set(error);
            }
        });
        (result, raised.get().and_then(|error| attach(|py| error.clone_ref(py))))
    })?;
    raised.map_or_else(|| result.map_err(to_python), Err)
}
