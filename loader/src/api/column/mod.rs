//! Columns: one value for each sample of a dataset.

mod cells;
mod scan;
mod stored;

use cells::Cells;
pub use scan::ColumnProgress;
use scan::Scan;

use crate::dataset::Dataset;
use crate::dataset::stages::StageChain;
use crate::executor::bad_samples::OnError;
use crate::output::Field;
use crate::output::batch::Column;
use tarfeed_base::error::Result;
use tarfeed_base::value::array::{Array, DType};

impl Dataset {
    /// Returns what a spec gives for every sample, in order, as the one column of a batch of them all.
    /// [`Bytes`](crate::Bytes) gives [`Column::Values`].
    ///
    /// Only the spec's field is read, on all cores. Numbers, text and shapes are kept in the user's cache for each
    /// shard, unless a function of the user's or a join comes first.
    pub fn column(&self, spec: impl Into<Field>) -> Result<Column> {
        self.column_with_gaps(&spec.into(), OnError::Raise, &|_, _| ()).map(|(column, _)| column)
    }

    /// As [`Dataset::column`], with the numbers of the bad samples. Unless `on_error` raises, those have zeros or
    /// nulls.
    #[doc(hidden)]
    pub fn column_with_gaps(
        &self,
        field: &Field,
        on_error: OnError,
        progress: ColumnProgress,
    ) -> Result<(Column, Vec<u64>)> {
        let total = self.numbered_len("give a column")?;
        field.check_column()?;
        let scan = Scan { field, progress, total, done: 0.into(), first_fault: None.into() };
        let on_error = if on_error == OnError::Raise { on_error } else { OnError::Skip };
        // The seed of a `map` follows from its sample's place in what is read, which must not depend on the cache.
        let mut cells = match self.chains().iter().any(StageChain::has_map) {
            true => Cells::new(total as usize)?,
            false => stored::cells(self, &scan, on_error)?,
        };
        // Samples that were bad before are read again, for their errors.
        let rest = cells.gaps();
        if rest.len() as u64 == total {
            drop(rest);
            cells = scan.cells(self, on_error)?;
        } else {
            let read = scan.cells(&self.take(rest.iter().copied())?, on_error)?;
            rest.iter().enumerate().try_for_each(|(from, &at)| cells.put(at as usize, &read, from))?;
        }
        scan.advance(total);
        let gaps = cells.gaps();
        match (cells.into_column()?, scan.first_fault.take()) {
            (Some(column), _) => Ok((column, gaps)),
            (None, Some(fault)) => Err(fault.of_batch().and_also("every other sample is bad too")),
            (None, None) => empty(field).map(|column| (column, gaps)),
        }
    }
}

/// Returns the column of a dataset that has no samples.
fn empty(field: &Field) -> Result<Column> {
    let (dtype, shape) = match field {
        Field::Int(_) | Field::Array(_) => (DType::I64, vec![0]),
        Field::Float(_) => (DType::F32, vec![0]),
        #[cfg(feature = "audio")]
        Field::Duration(_) => (DType::F32, vec![0]),
        Field::Shape(_) => (DType::I64, vec![0, 0]),
        _ => return Ok(Column::Values(Vec::new())),
    };
    Array::new(dtype, shape, Vec::new()).map(Column::Array)
}
