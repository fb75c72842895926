//! Has Pillow decode rare pictures, and torch its own files.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tarfeed::internal::Helper;

use crate::errors::for_sample;
use crate::values;

pub(crate) fn install() {
    Helper {
        to_png: |data, format| {
            for_sample("Pillow", |py| {
                let png =
                    py.import("tarfeed._rare")?.call_method1("to_png", (PyBytes::new(py, data), format))?;
                Ok(png.cast::<PyBytes>()?.as_bytes().to_vec())
            })
        },
        load_torch: |data| {
            for_sample("torch", |py| {
                values::native(
                    &py.import("tarfeed._decoders")?
                        .call_method1("load_torch", (PyBytes::new(py, data), false))?,
                    0,
                )
            })
        },
    }
    .install();
}
