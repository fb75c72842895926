//! Batches as dicts of lists and of arrays that a framework has yet to wrap.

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
        match column {
            Column::Array(array) => outputs.set_item(name, Array::new(array))?,
            Column::Values(list) => outputs.set_item(name, values::list(py, list)?)?,
            Column::Bytes(blobs) => outputs.set_item(name, to_bytes(py, &blobs, threads)?)?,
            _ => return Err(PyTypeError::new_err(format!("output {name:?} has no Python form"))),
        }
    }
    if batch.samples.iter().any(|sample| sample.url().is_some()) {
        outputs.set_item("__url__", values::urls(py, &batch.samples)?)?;
    }
    Ok((outputs, columns(py, batch.samples.into_iter().map(Sample::into_fields))?))
}
