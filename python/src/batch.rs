//! Batches as dicts of lists and of arrays that a framework has yet to wrap.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tarfeed::{Batch, Column, Sample};

use crate::array::Array;
use crate::bytes_column::to_bytes;
use crate::columns::columns;
use crate::values;

/// Returns the batch's keys and outputs, and the columns of its whole samples if it has them.
pub(crate) fn to_python_values(
    py: Python<'_>,
    batch: Batch,
    threads: usize,
) -> PyResult<(Bound<'_, PyDict>, Bound<'_, PyDict>)> {
    let outputs = PyDict::new(py);
    outputs.set_item(
        "__key__",
        batch.keys.iter().map(|key| values::key(py, key)).collect::<PyResult<Vec<_>>>()?,
    )?;
    for (name, column) in batch.columns {
        outputs.set_item(name, self::column(py, column, threads)?)?;
    }
    if batch.samples.iter().any(|sample| sample.url().is_some()) {
        outputs.set_item("__url__", values::urls(py, &batch.samples)?)?;
    }
    Ok((outputs, columns(py, batch.samples.into_iter().map(Sample::into_fields))?))
}

/// Returns an output as a list, or as an array that has yet to be wrapped.
pub(crate) fn column(py: Python<'_>, column: Column, threads: usize) -> PyResult<Bound<'_, PyAny>> {
    match column {
        Column::Array(array) => Array::new(array).into_bound_py_any(py),
        Column::Values(list) => values::list(py, list)?.into_bound_py_any(py),
        Column::Bytes(blobs) => to_bytes(py, &blobs, threads)?.into_bound_py_any(py),
        _ => Err(PyTypeError::new_err("an output has no Python form")),
    }
}
