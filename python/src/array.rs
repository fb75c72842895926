//! An array that a framework has yet to wrap.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::errors::to_python;

/// Owns an array's memory. NumPy keeps it as the base of its view; a GPU's is used up by `deliver`.
#[pyclass(module = "tarfeed._native")]
pub(crate) struct Array(Option<tarfeed::Array>);

impl Array {
    pub(crate) fn new(array: tarfeed::Array) -> Self {
        Self(Some(array))
    }
}

impl Drop for Array {
    /// The last array of a closed loader frees the GPU's memory, which waits for the GPU.
    fn drop(&mut self) {
        if let Some(array) = self.0.take_if(|array| array.bytes().is_none()) {
            Python::try_attach(|py| py.detach(|| drop(array)));
        }
    }
}

fn delivered() -> PyErr {
    PyRuntimeError::new_err("the array has been delivered already")
}

#[pymethods]
impl Array {
    #[getter]
    fn dtype(&self) -> PyResult<&'static str> {
        Ok(self.0.as_ref().ok_or_else(delivered)?.dtype().name())
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.as_ref().ok_or_else(delivered)?.shape())
    }

    /// NumPy has no bfloat16, so that comes as its bits.
    #[getter]
    fn __array_interface__<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("shape", self.shape(py)?)?;
        let array = self.0.as_mut().ok_or_else(delivered)?;

        let order = if cfg!(target_endian = "little") { '<' } else { '>' };
        interface.set_item("typestr", format!("{order}{}", array.dtype().code().unwrap_or("i2")))?;
        let bytes = array.bytes_mut().ok_or_else(|| PyRuntimeError::new_err("the array is on a GPU"))?;
        let read_only = false;
        interface.set_item("data", (bytes.as_mut_ptr() as usize, read_only))?;
        interface.set_item("version", 3)?;
        Ok(interface)
    }

    /// Queues the writing of the array into a tensor of its shape and type, at `address`.
    fn deliver(&mut self, py: Python<'_>, address: u64, stream: usize) -> PyResult<()> {
        let array = self.0.take_if(|array| array.bytes().is_none()).ok_or_else(delivered)?;
        // SAFETY: the package passes a tensor that it has just allocated on that stream, and the
        // framework reuses a tensor's memory only in the order of its stream.
        py.detach(|| unsafe { tarfeed_gpu::deliver(array, address, stream) }).map_err(to_python)
    }
}
