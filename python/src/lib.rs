//! The native half of the Python package. It converts values and delegates; `_native.pyi` describes it.

mod batch;
mod columns;
mod dataset;
mod errors;
mod fields;
mod interpreter;
mod loader;
mod logging;
mod open;
mod values;
mod writer;

use pyo3::prelude::*;

/// Workers allocate the values of samples and the caller frees them. glibc makes both take the same lock
/// for that, and unlike mimalloc this one is safe to fork with. Python's own allocations are not affected.
#[cfg(target_arch = "x86_64")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        batch::Array, dataset::Dataset, dataset::Samples, errors::BadSample, fields::Field,
        interpreter::forget_threads, interpreter::shut_down, loader::Loader, loader::Ready, writer::Writer,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn cuda_device_count(py: Python<'_>) -> PyResult<usize> {
        py.detach(tarfeed_gpu::device_count).map_err(crate::errors::to_python)
    }

    #[pyfunction]
    fn extension(field: &str) -> String {
        tarfeed::rules::extension(field).into_owned()
    }

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tarfeed_cli::run(arguments))
    }
}
