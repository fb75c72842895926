//! Rows that are stored by column, so that a sample costs only the columns that are needed.

use std::ffi::OsString;

use super::Projection;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::{KEY, Progress, Sample, SampleField, Str, Value};
use tarfeed_shards::shard::MemberSelection;

/// What gives a column's value in a row, on any thread.
pub type Cells = Box<dyn Fn(u64) -> Result<Value> + Send + Sync>;

/// A table. A row's key is its `__key__`, or else its number.
pub struct Table {
    /// The number of rows.
    pub rows: u64,
    /// The columns, each with its name.
    pub columns: Vec<(Str, Cells)>,
}

impl Table {
    pub(super) fn key(&self, row: u64) -> Result<OsString> {
        match self.columns.iter().find(|(name, _)| name == KEY).map(|(_, cells)| cells(row)).transpose()? {
            None => Ok(row.to_string().into()),
            Some(Value::Text(key)) => Ok(key.as_str().into()),
            Some(Value::Int(key)) => Ok(key.to_string().into()),
            Some(other) => Err(Error::bad_sample(
                format!("the __key__ of row {row} is {other:?}"),
                "give it one as text",
            )),
        }
    }

    pub(super) fn sample(&self, row: u64, projection: &Projection) -> Result<Sample> {
        let mut sample = Sample::new(self.key(row)?);
        let fields = self.columns.iter().filter(|(name, _)| !Sample::is_label(name));
        for (name, cells) in fields.clone() {
            let field = match projection.includes(name, fields.clone().map(|(name, _)| name.as_str())) {
                true => SampleField::new(
                    name.clone(),
                    cells(row).map_err(|error| sample.locate(error.in_field(name)))?,
                ),
                false => {
                    SampleField { progress: Progress::Unread, ..SampleField::new(name.clone(), Value::Null) }
                }
            };
            sample.entries.push(field);
        }
        Ok(sample)
    }
}
