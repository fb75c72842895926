//! What one step hands to one rank.

use std::ffi::OsString;

use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::array::Array;
use tarfeed_base::value::{Blob, Sample, Value};

/// One output for all the samples of a batch.
#[derive(Debug)]
#[non_exhaustive]
pub enum Column {
    /// One stacked array, from the specs for images, numbers and arrays.
    Array(Array),
    /// Each sample's bytes, from [`Bytes`](crate::Bytes).
    Bytes(Vec<Blob>),
    /// Each sample's value, from [`Text`](crate::Text) and [`Json`](crate::Json).
    Values(Vec<Value>),
}

/// The samples of one step on one rank.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The key of each sample.
    pub keys: Vec<OsString>,
    /// The outputs, each with its name.
    pub columns: Vec<(String, Column)>,
    /// The samples, each with all its fields. It is empty unless
    /// [`LoaderBuilder::whole_samples`](crate::LoaderBuilder::whole_samples) is set.
    pub samples: Vec<Sample>,
}

impl Batch {
    /// Returns the number of samples.
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// Returns whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Returns the array output of this name.
    pub fn array(&self, name: &str) -> Result<&Array> {
        match self.column(name) {
            Some(Column::Array(array)) => Ok(array),
            _ => Err(self.missing("array", name)),
        }
    }

    /// Returns the bytes output of this name.
    pub fn bytes(&self, name: &str) -> Result<&[Blob]> {
        match self.column(name) {
            Some(Column::Bytes(blobs)) => Ok(blobs),
            _ => Err(self.missing("bytes output", name)),
        }
    }

    /// Returns the text or JSON output of this name.
    pub fn values(&self, name: &str) -> Result<&[Value]> {
        match self.column(name) {
            Some(Column::Values(values)) => Ok(values),
            _ => Err(self.missing("text or JSON output", name)),
        }
    }

    fn column(&self, wanted: &str) -> Option<&Column> {
        self.columns.iter().find(|(name, _)| name == wanted).map(|(_, column)| column)
    }

    fn missing(&self, kind: &str, name: &str) -> Error {
        let names: Vec<_> = self.columns.iter().map(|(name, _)| name).collect();
        Error::usage(format!("the batch has no {kind} named {name:?}"), format!("its outputs are {names:?}"))
    }
}
