//! The spec that stacks arrays, and pads them to one length.

use std::ffi::OsString;
use std::sync::Arc;

use super::Source;
use crate::array::{Array, DType, byte_len};
use crate::codec::Format;
use crate::error::{Error, Result, check_range};
use crate::memory::BufferPool;
use crate::value::{Entry, Value};

const MAX_LENGTH: usize = 1 << 32;
/// Smaller buffers are all of one size, so that any can be reused.
const SMALLEST_BUFFER: usize = 4 << 10;

/// Arrays, or lists of numbers, stacked into one array.
#[derive(Clone, Debug)]
#[must_use]
pub struct ArrayField {
    pub(super) source: Source,
    pad: Option<Value>,
    length: Option<usize>,
}

/// One sample's array.
pub(crate) struct Piece {
    array: Arc<Array>,
    /// It was a list, whose type was a guess that the rest of the batch may overrule.
    is_guessed: bool,
}

impl ArrayField {
    /// `source` names a field, or alternatives split by `;`.
    pub fn new(source: &str) -> Self {
        Self { source: Source::new(source), pad: None, length: None }
    }

    /// Fills the first dimension with this number, up to the length or else the batch's longest.
    pub fn pad(self, number: impl Into<Value>) -> Self {
        Self { pad: Some(number.into()), ..self }
    }

    /// The size of the first dimension. A sample that is longer is bad.
    pub fn length(self, length: usize) -> Self {
        Self { length: Some(length), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        if let Some(pad) = self.pad.as_ref().filter(|pad| DType::F64.element(pad).is_none()) {
            return Err(Error::usage(format!("pad is {pad:?}"), "give a number of 64 bits"));
        }
        self.length.map_or(Ok(()), |length| check_range("length", length, MAX_LENGTH).map(drop))
    }

    pub(crate) fn take(&self, entry: &Entry) -> Result<Piece> {
        let value = entry
            .decoded(|format| format.filter(|&format| format != Format::Text).unwrap_or(Format::Json))?;
        let value = match &*value {
            Value::List(arrays) if arrays.len() == 1 && entry.format() == Some(Format::Tenbin) => &arrays[0],
            other => other,
        };
        let array = value.to_array()?;
        let fault = match (array.shape().first(), self.length, &self.pad) {
            (None, None, None) => None,
            (None, ..) => {
                Some(("it is a single number, and has no length".into(), "leave out pad and length"))
            }
            (Some(&len), Some(length), _) if len > length => Some((
                format!("its length is {len}, which is more than {length}"),
                "cut it in `map`, or raise length",
            )),
            (Some(&len), Some(length), None) if len < length => {
                Some((format!("its length is {len}, not {length}"), "give a value to pad it with"))
            }
            _ => None,
        };
        fault.map_or(Ok(Piece { array, is_guessed: !matches!(value, Value::Array(_)) }), |(cause, remedy)| {
            Err(Error::bad_sample(cause, remedy))
        })
    }

    /// Which of two unlike arrays is the bad one depends on the batch, so that fails the step.
    pub(crate) fn stack(&self, pieces: &[Piece], keys: &[OsString], pool: &dyn BufferPool) -> Result<Array> {
        let is_padded = self.pad.is_some();
        let is_blank = |piece: &Piece| is_padded && piece.is_guessed && piece.array.shape() == [0];
        // The one whose type and shape the others must take.
        let claim = |piece: &Piece| {
            (!is_blank(piece), !piece.is_guessed, piece.is_guessed.then(|| piece.array.dtype() as u8))
        };
        let model = (0..pieces.len()).rev().max_by_key(|&row| claim(&pieces[row]));
        let (mut dtype, mut shape) = match model {
            Some(row) => (pieces[row].array.dtype(), pieces[row].array.shape().to_vec()),
            None => (DType::I64, Vec::from_iter((is_padded || self.length.is_some()).then_some(0))),
        };
        let unlike = |row: usize, remedy| {
            let (array, model) = (&pieces[row].array, model.unwrap_or(row));
            let cause = format!(
                "its {array:?} cannot be stacked with the {:?} of {:?}",
                pieces[model].array, keys[model]
            );
            Error::new(crate::ErrorKind::Batch, cause, remedy).in_sample(keys[row].as_encoded_bytes())
        };
        let free_sides = usize::from(is_padded);
        for (row, piece) in pieces.iter().enumerate().filter(|(_, piece)| !is_blank(piece)) {
            if piece.array.shape()[free_sides..] != shape[free_sides..] {
                return Err(unlike(
                    row,
                    "give a value to pad the first dimension with, and make the others equal",
                ));
            }
        }
        if let Some(first) = shape.first_mut() {
            *first = self.length.or(pieces.iter().map(|piece| piece.array.shape()[0]).max()).unwrap_or(0);
        }
        let pad = self.pad.clone().unwrap_or(Value::Int(0));
        if pieces.iter().all(|piece| piece.is_guessed) && dtype.element(&pad).is_none() {
            dtype = if matches!(pad, Value::Float(_)) { DType::F64 } else { DType::I64 };
        }
        let filler = dtype.element(&pad).ok_or_else(|| {
            Error::new(
                crate::ErrorKind::Batch,
                format!("{pad:?} does not fit {}", dtype.name()),
                "pad with another value",
            )
        })?;

        shape.insert(0, pieces.len());
        let len = byte_len(dtype, &shape).ok_or_else(|| Error::out_of_memory(usize::MAX))?;
        let mut buffer = pool.take(len.max(SMALLEST_BUFFER).next_power_of_two())?;
        let rows = buffer.bytes_mut()[..len].chunks_exact_mut((len / pieces.len().max(1)).max(1));
        for (number, (row, Piece { array, is_guessed })) in rows.zip(pieces).enumerate() {
            let converted = match array.numbers() {
                _ if array.dtype() == dtype => None,
                Some(numbers) if *is_guessed => {
                    Some(Array::of_numbers(dtype, array.shape().to_vec(), numbers).ok())
                }
                _ => Some(None),
            };
            let converted = converted
                .map(|it| it.ok_or_else(|| unlike(number, "give them one type in `map`")))
                .transpose()?;
            let bytes = converted.as_ref().unwrap_or(array).host_bytes()?;
            let (front, rest) = row.split_at_mut(bytes.len());
            front.copy_from_slice(bytes);
            rest.chunks_exact_mut(dtype.size())
                .for_each(|element| element.copy_from_slice(&filler[..dtype.size()]));
        }
        buffer.filled(len)?;
        Ok(Array { dtype, shape, buffer })
    }
}
