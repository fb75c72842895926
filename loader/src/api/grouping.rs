//! What is built on columns: look-ups by key, joins, packed rows, and the shapes that aspect buckets go by.

use std::ffi::OsStr;

use super::column::ColumnProgress;
use crate::dataset::stages::{Packed, PackedField, StageChain};
use crate::dataset::{Dataset, Found, KeyTable, Keys};
use crate::executor::bad_samples::OnError;
use crate::order::{Buckets, PackedRows};
use crate::output::batch::Column;
use crate::output::{Field, Image, Int, Shape, Text};
use tarfeed_base::error::{Error, ErrorKind, Result, check_range, quoted};
use tarfeed_base::room;
use tarfeed_base::value::{KEY, Value};

const MAX_ROW_TOKENS: usize = 1 << 24;

/// The settings of [`Dataset::pack_sequences`].
#[derive(Clone)]
#[must_use]
pub struct Packing {
    length: usize,
    fields: Vec<(String, Value)>,
    lengths: Option<Vec<u32>>,
    split: bool,
    seed: u64,
}

impl Packing {
    /// Starts on the settings for rows of `length` tokens.
    pub fn new(length: usize) -> Self {
        Self { length, fields: Vec::new(), lengths: None, split: false, seed: 0 }
    }

    /// Adds a field that has a value for each token. Its rows are `i64`, `f32` or booleans, as its `padding` is.
    pub fn field(mut self, name: impl Into<String>, padding: impl Into<Value>) -> Self {
        self.fields.push((name.into(), padding.into()));
        self
    }

    /// Sets each document's length. By default that is a column of the first field.
    pub fn lengths(self, lengths: Vec<u32>) -> Self {
        Self { lengths: Some(lengths), ..self }
    }

    /// Lets a document run on into the next row. Without this, one that is longer than a row is an error.
    pub fn split(self, split: bool) -> Self {
        Self { split, ..self }
    }

    /// Decides which documents share a row.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}

impl Dataset {
    /// Returns the number of the sample with this key, if there is one. The first call reads all keys.
    pub fn number_of(&self, key: impl AsRef<OsStr>) -> Result<Option<u64>> {
        let key = key.as_ref().as_encoded_bytes();
        match self.find_key(key)? {
            Some(found) if found.is_repeated => Err(Error::usage(
                format!("several samples have the key {}", quoted(key)),
                "open only the shard that is meant, or ask for the sample by its number",
            )),
            found => Ok(found.map(|found| found.number)),
        }
    }

    /// Returns whether any sample has this key. The first call reads all keys.
    pub fn contains_key(&self, key: impl AsRef<OsStr>) -> Result<bool> {
        self.find_key(key.as_ref().as_encoded_bytes()).map(|found| found.is_some())
    }

    fn find_key(&self, key: &[u8]) -> Result<Option<Found>> {
        self.numbered_len("give a sample by its key")?;
        Ok(self.key_table(|| self.keys(KEY, &|_, _| ()))?.find(self, key))
    }

    /// Adds to each sample the fields of the one in `other` whose field `on` is its key. `on` is mostly `__key__`.
    ///
    /// Both sides are fetched ahead, and only what is needed is read. A sample with no match is bad. Keys that repeat
    /// are refused, and so is a field that is read on both sides and differs.
    pub fn join(&self, other: &Self, on: &str) -> Result<Self> {
        self.join_with_progress(other, on, &|_, _| ())
    }

    #[doc(hidden)]
    pub fn join_with_progress(&self, other: &Self, on: &str, progress: ColumnProgress) -> Result<Self> {
        self.indexed_len("be joined")?;
        other.numbered_len("be joined")?;
        let table = KeyTable::new(other, other.keys(on, progress)?)?;
        self.open_shards()?;
        self.joined(other, on, table)
    }

    /// Returns each sample's field `on`, which is text or a whole number.
    fn keys(&self, on: &str, progress: ColumnProgress) -> Result<Keys> {
        if on == KEY && self.chains().iter().all(StageChain::keeps_stored_keys) {
            return self.open_shards().map(|()| Keys::Stored);
        }
        let are_numbers =
            self.slice(..1, 1)?.column(Text::new(on)).is_err_and(|it| it.kind() == ErrorKind::Sample);
        let field = if are_numbers { Int::new(on).into() } else { Text::new(on).into() };
        let keys = self.column_with_gaps(&field, OnError::Raise, progress).map(|(column, _)| column);
        match keys.map_err(|error| error.about("the keys to look up"))? {
            Column::Array(numbers) => Keys::listed(numbers.as_slice::<i64>()?.iter().map(i64::to_string)),
            Column::Values(keys) => {
                Keys::listed(keys.iter().map(|it| if let Value::Text(key) = it { key.as_str() } else { "" }))
            }
            Column::Bytes(_) => Err(Error::internal("keys have come as bytes")),
        }
    }

    /// Packs its samples, which are documents, into rows of tokens. The rows are an indexed dataset.
    ///
    /// Each row also has `position_ids`, which count from 0 in each document, and `segment_ids`, which count its
    /// documents from 1. Both are 0 in the padding.
    pub fn pack_sequences(&self, packing: Packing) -> Result<Self> {
        self.pack_with_progress(packing, &|_, _| ())
    }

    #[doc(hidden)]
    pub fn pack_with_progress(
        &self,
        Packing { length, fields, lengths, split, seed }: Packing,
        progress: ColumnProgress,
    ) -> Result<Self> {
        let (documents, length) =
            (self.numbered_len("be packed")?, check_range("length", length, MAX_ROW_TOKENS)? as u32);
        let fields = fields
            .iter()
            .map(|(name, padding)| PackedField::new(name, padding))
            .collect::<Result<Vec<_>>>()?;
        let first = fields
            .first()
            .ok_or_else(|| Error::usage("no field is to be packed", "name one, with its padding"))?;
        if documents > u32::MAX.into() {
            return Err(Error::usage(
                "fewer than 2^32 documents can be packed",
                "pack parts of the data, and `concat` them",
            ));
        }
        let lengths = lengths.map_or_else(|| self.lengths(&first.name, progress), Ok)?;
        if lengths.len() as u64 != documents {
            let cause = format!("there are {} lengths for {documents} documents", lengths.len());
            return Err(Error::usage(cause, "give a column of this very dataset, after any `take` or split"));
        }
        if let Some(number) = lengths.iter().position(|&own| own > length && !split) {
            let error = Error::usage(
                format!("document {number} has {} tokens, and a row has {length}", lengths[number]),
                "set split=True, or raise length, or `take` only the documents that fit",
            );
            return Err(self
                .stored_key(number as u64)
                .into_iter()
                .fold(error, |it, (key, shard)| it.in_shard(shard).in_sample(key)));
        }
        Self::of_packed(Packed {
            documents: self.clone(),
            fields,
            rows: PackedRows::new(lengths, length, split, seed)?,
        })
    }

    /// Returns the size of the first axis of each sample's field.
    fn lengths(&self, field: &str, progress: ColumnProgress) -> Result<Vec<u32>> {
        let (Column::Array(shapes), _) =
            self.column_with_gaps(&Shape::new(field).into(), OnError::Raise, progress)?
        else {
            return Err(Error::internal("shapes have come as values"));
        };
        let &[len, dimensions] = shapes.shape() else { return Err(Error::internal("shapes have no rows")) };
        if len > 0 && dimensions == 0 {
            return Err(Error::usage(
                format!("{field:?} is a single number"),
                "pack only fields that have a value for each token",
            ));
        }
        let lengths = shapes.as_slice::<i64>()?.iter().step_by(dimensions.max(1));
        room::collected(len, lengths.map(|&length| length.try_into().unwrap_or(u32::MAX)))
    }
}

impl Buckets {
    /// Returns the same buckets with the shapes of a loader's pictures, if they need those. Unless `on_error` raises, a
    /// picture that has none counts as square, and is found to be bad in its batch.
    #[doc(hidden)]
    pub fn for_loader(
        &self,
        data: &Dataset,
        fields: &[(String, Field)],
        on_error: OnError,
        progress: ColumnProgress,
    ) -> Result<Self> {
        data.numbered_len("have buckets")?;
        let Self::Aspect(buckets) = self else { return Ok(self.clone()) };
        if buckets.has_shapes() {
            return Ok(self.clone());
        }
        let images = fields.iter().filter_map(|(_, field)| field.image());
        let (Column::Array(shapes), _) =
            data.column_with_gaps(&Image::deciding_shape(images)?.into(), on_error, progress)?
        else {
            return Err(Error::internal("shapes have come as values"));
        };
        let sides = shapes.as_slice::<i64>()?.as_chunks().0.iter();
        buckets.clone().shapes(sides.map(|&[height, width]| (height as u32, width as u32))).map(Self::Aspect)
    }
}
