//! The buckets of a loader.

use pyo3::prelude::*;
use tarfeed::{AspectBuckets, LengthBuckets, OnError};

use crate::dataset::Dataset;
use crate::errors::to_python;
use crate::fields::Field;
use crate::progress::with_progress;

#[pyclass(frozen, module = "tarfeed._native")]
pub(crate) struct Buckets(pub(crate) tarfeed::Buckets);

#[pymethods]
impl Buckets {
    /// `shapes` are pairs of 32-bit numbers.
    #[staticmethod]
    fn by_aspect(py: Python<'_>, sizes: Vec<(u32, u32)>, shapes: Option<&[u8]>) -> PyResult<Self> {
        let pairs = shapes.map(|bytes| {
            bytes.as_chunks().0.as_chunks().0.iter().map(|pair| pair.map(u32::from_ne_bytes).into())
        });
        let buckets =
            py.detach(|| pairs.into_iter().try_fold(AspectBuckets::new(sizes)?, AspectBuckets::shapes));
        buckets.map(|buckets| Self(buckets.into())).map_err(to_python)
    }

    /// `lengths` are 32-bit floats.
    #[staticmethod]
    fn by_length(py: Python<'_>, lengths: &[u8], budget: f32) -> PyResult<Self> {
        let buckets = py.detach(|| {
            LengthBuckets::new(lengths.as_chunks().0.iter().map(|&it| f32::from_ne_bytes(it)), budget)
        });
        buckets.map(|buckets| Self(buckets.into())).map_err(to_python)
    }

    fn for_loader(
        &self,
        py: Python<'_>,
        data: &Dataset,
        fields: Vec<(String, Py<Field>)>,
        skips: bool,
        report: Py<PyAny>,
    ) -> PyResult<Self> {
        let fields: Vec<_> = fields.into_iter().map(|(name, field)| (name, field.get().0.clone())).collect();
        let on_error = if skips { OnError::Skip } else { OnError::Raise };
        with_progress(py, &report, |progress| self.0.for_loader(&data.0, &fields, on_error, progress))
            .map(Self)
    }
}
