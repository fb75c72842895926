//! Buckets, and the progress of the columns that are read for them.

use pyo3::prelude::*;
use tarfeed::internal::ColumnProgress;
use tarfeed::{AspectBuckets, LengthBuckets, OnError};

use crate::dataset::Dataset;
use crate::errors::to_python;
use crate::fields::Field;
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
