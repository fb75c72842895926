//! Makes a row of tokens of the documents that are packed into it.

use std::ops::Range;
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::{InFlightSample, Io, Item, Pipeline, Projection};
use crate::dataset::Dataset;
use crate::order::{PackedRows, Piece};
use tarfeed_base::error::{Error, Result, guarded};
use tarfeed_base::random::SampleSeed;
use tarfeed_base::room;
use tarfeed_base::value::array::{Array, DType, byte_len};
use tarfeed_base::value::{FieldSelector, Sample, SampleField, Str, Value};
use tarfeed_media::codec::{DecodeField, Format, npy_rows};

const POSITIONS: &str = "position_ids";
const SEGMENTS: &str = "segment_ids";

/// Documents, and the rows that they are packed into.
pub(crate) struct Packed {
    pub(crate) documents: Dataset,
    pub(crate) fields: Vec<PackedField>,
    pub(crate) rows: PackedRows,
}

/// A field that has a value for each token.
pub(crate) struct PackedField {
    pub(crate) name: Str,
    source: FieldSelector,
    /// The type of its rows. It follows from the padding, so that all rows have the same.
    dtype: DType,
    padding: Vec<u8>,
}

impl PackedField {
    pub(crate) fn new(name: &str, padding: &Value) -> Result<Self> {
        if [POSITIONS, SEGMENTS].contains(&name) {
            return Err(Error::usage(
                format!("packed rows have a {name} of their own"),
                "leave it out of the fields",
            ));
        }
        let dtype = match padding {
            Value::Bool(_) => DType::Bool,
            Value::Float(_) => DType::F32,
            _ => DType::I64,
        };
        let element = dtype.element(padding).ok_or_else(|| {
            Error::usage(
                format!("the padding of {name:?} is {padding:?}"),
                format!("give a number of {}", dtype.name()),
            )
        })?;
        let (source, padding) = (FieldSelector::new(name), element[..dtype.size()].to_vec());
        source.check().map(|()| Self { name: name.into(), source, dtype, padding })
    }

    /// Returns an array that has a piece's values, and where along its first axis they are.
    fn values(&self, entry: &SampleField, piece: &Piece) -> Result<(Arc<Array>, Range<usize>)> {
        // A long document spans many rows, and each of them should not have to copy all of it.
        let stretch = match (&entry.value, entry.format()) {
            (Value::Bytes(bytes), Some(Format::Npy)) => {
                bytes.read(|data| npy_rows(data, piece.tokens.clone()))?
            }
            _ => None,
        };
        let (len, array, range) = match stretch {
            Some((len, array)) => (Some(len), Arc::new(array), 0..piece.tokens.len()),
            None => entry
                .numeric()?
                .to_array()
                .map(|it| (it.shape().first().copied(), it, piece.tokens.clone()))?,
        };
        match len {
            None => Err(Error::bad_sample(
                "it is a single number",
                "pack only fields that have a value for each token",
            )),
            Some(len) if len != piece.whole => Err(Error::usage(
                format!("it has {len} values, and was packed as a document of {}", piece.whole),
                "give the true lengths, make all fields of a document equally long, and let no `map` draw them at random",
            )),
            _ if array.dtype() == self.dtype => Ok((array, range)),
            _ => array.converted(self.dtype).map(|array| (Arc::new(array), range)).map_err(|error| {
                let cause = format!("{}, which is the type of its padding", error.cause());
                Error::bad_sample(cause, "pad with a number of its own kind, such as 0.0")
            }),
        }
    }

    fn row(&self, documents: &[(Piece, Sample)], length: usize) -> Result<Array> {
        let (mut bytes, mut shape) = (Vec::new(), Vec::new());
        for (piece, document) in documents {
            let mut add = |entry: &SampleField| {
                let (array, range) = self.values(entry, piece)?;
                if shape.is_empty() && !range.is_empty() {
                    shape = [&[length], &array.shape()[1..]].concat();
                    bytes = room::with_capacity(byte_len(self.dtype, &shape).unwrap_or(usize::MAX))?;
                } else if !range.is_empty() && array.shape()[1..] != shape[1..] {
                    let cause = format!(
                        "each token has values of {:?} here and {:?} before",
                        &array.shape()[1..],
                        &shape[1..]
                    );
                    return Err(Error::bad_sample(
                        cause,
                        "give all documents the same shape after their first axis",
                    ));
                }
                let token_bytes = array.byte_len() / array.shape()[0].max(1);
                bytes.extend_from_slice(
                    &array.host_bytes()?[range.start * token_bytes..range.end * token_bytes],
                );
                Ok(())
            };
            let added =
                self.source.find(document).and_then(|it| add(&it).map_err(|error| error.in_field(&it.name)));
            added.map_err(|error| document.locate(error))?;
        }
        let missing = shape.iter().product::<usize>() - bytes.len() / self.dtype.size();
        bytes.extend(self.padding.repeat(missing));
        Array::new(self.dtype, shape, bytes)
    }
}

impl Packed {
    pub(crate) fn settings(&self) -> [(&'static str, String); 3] {
        let names: Vec<_> = self.fields.iter().map(|field| &field.name).collect();
        [
            ("fields", format!("{names:?}")),
            ("length", self.rows.length.to_string()),
            ("split", self.rows.is_split().to_string()),
        ]
    }

    /// Returns what is needed of the documents.
    pub(super) fn projection(&self) -> Projection {
        Projection::of(self.fields.iter().map(|field| field.source.clone()))
    }

    /// Returns the documents of a row.
    pub(super) fn items(&self, row: u64) -> impl Iterator<Item = Item> {
        self.rows.pieces(row).into_iter().map(|piece| self.documents.item(piece.document, 0))
    }

    /// Makes a row. `documents` is their pipeline.
    pub(super) fn fill(
        &self,
        row: &mut InFlightSample,
        documents: &Pipeline,
        io: Io,
        is_wanted: &dyn Fn() -> bool,
    ) {
        let pieces = self.rows.pieces(row.stored.number);
        // All pieces of a document get the same seed in an epoch.
        let item = |piece: &Piece| Item {
            sample_seed: row
                .sample_seed
                .map(|SampleSeed([seed, epoch, _])| SampleSeed([seed, epoch, piece.document])),
            requests: row.requests.clone(),
            ..self.documents.item(piece.document, 0)
        };
        let items: Vec<_> = pieces.iter().map(item).collect();
        let is_packed = |name: &str| self.fields.iter().any(|field| field.source.has(name));
        let made = documents.run(items.iter(), io, is_wanted, |chunk| chunk.make_native(is_packed));
        row.stored.size = made.iter().map(|(_, size)| size).sum();
        let made = pieces.into_iter().zip(made).map(|(piece, (document, _))| Ok((piece, document?)));
        row.sample = guarded(|| self.sample(row.stored.number, &made.collect::<Result<Vec<_>>>()?));
    }

    fn sample(&self, number: u64, documents: &[(Piece, Sample)]) -> Result<Sample> {
        let (mut sample, length) = (Sample::new(number.to_string()), self.rows.length as usize);
        for field in &self.fields {
            sample = sample.with(field.name.clone(), field.row(documents, length)?);
        }
        let (mut positions, mut segments) = (room::with_capacity(length)?, room::with_capacity(length)?);
        for ((piece, _), segment) in documents.iter().zip(1_i64..) {
            positions.extend(0..piece.tokens.len() as i64);
            segments.resize(positions.len(), segment);
        }
        for (name, mut numbers) in [(POSITIONS, positions), (SEGMENTS, segments)] {
            numbers.resize(length, 0);
            sample = sample.with(name, Array::new(DType::I64, [length], room::copy_of(numbers.as_bytes())?)?);
        }
        Ok(sample)
    }
}
