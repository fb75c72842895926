//! The native half of the Python package. It converts values and delegates; `_native.pyi` describes it.
//!
//! - `open`, `dataset`, `fields`, `grouping`, `augment`, `loader` and `writer` wrap the loader's interface.
//! - `values`, `columns`, `bytes_column`, `batch`, `array` and `errors` convert samples, batches and errors,
//!   `arrow` the cells of tables, and `names` the choices that are given as text.
//! - `interpreter` lets the loader's threads into Python, and `call_lock` keeps a function's calls from overlapping.
//! - `shipped` runs functions in worker processes, and `process` owns one of those.
//! - `helper` and `video` have Pillow, torch and PyAV decode what no crate here does.
//! - `logging` and `progress` pass the log and the progress of columns on to Python.
//! - `allocator` chooses the allocator.
//!
//! Invariant: the GIL is released while waiting for the loader's threads, since they may need it themselves.

#[cfg(target_arch = "x86_64")]
mod allocator;
mod array;
mod arrow;
mod augment;
mod batch;
mod bytes_column;
mod call_lock;
mod columns;
mod dataset;
mod errors;
mod fields;
mod grouping;
mod helper;
mod interpreter;
mod loader;
mod logging;
mod names;
mod open;
mod process;
mod progress;
mod shipped;
mod values;
mod video;
mod writer;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        array::Array, augment::Step, call_lock::CallLock, dataset::Dataset, dataset::Samples,
        errors::BadResult, errors::BadSample, fields::Field, grouping::Buckets, interpreter::forget_threads,
        interpreter::shut_down, loader::Loader, loader::Ready, open::expand, open::write_indexes,
        open::write_manifest, process::die_with_parent, shipped::Shipped, writer::Claim, writer::Writer,
        writer::shard_name,
    };

    #[pymodule_export]
    const PICTURE_FIELDS: &str = tarfeed::internal::PICTURE_FIELDS;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn cuda_device_count(py: Python<'_>) -> PyResult<usize> {
        py.detach(tarfeed_gpu::device_count).map_err(crate::errors::to_python)
    }

    #[pyfunction]
    fn has_cuda(py: Python<'_>) -> PyResult<bool> {
        py.detach(tarfeed_gpu::is_present).map_err(crate::errors::to_python)
    }

    #[pyfunction]
    fn extension(field: &str) -> String {
        tarfeed::internal::extension(field).into_owned()
    }

    #[pyfunction]
    fn launcher_ranks() -> PyResult<Option<(usize, usize)>> {
        tarfeed::internal::launcher_ranks().map_err(crate::errors::to_python)
    }

    #[pyfunction]
    fn is_url(text: OsString) -> bool {
        tarfeed::internal::is_url(&text.to_string_lossy())
    }

    #[pyfunction]
    fn shown_source(text: OsString) -> OsString {
        text.to_str().map(|text| tarfeed::internal::shown_source(text).into()).unwrap_or(text)
    }

    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::helper::install();
        Ok(())
    }

    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tarfeed_cli::run(arguments))
    }
}
