//! Settles the type and the shape of a batch's array, and copies each sample's array into it.

use std::ffi::OsString;

use super::ArrayField;
use crate::output::memory::BufferPool;
use crate::output::spec::SampleArray;
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_base::value::Value;
use tarfeed_base::value::array::{Array, DType, byte_len};

/// The smallest buffer. Smaller arrays all get this size, so that any can be reused.
const MIN_BUFFER: usize = 4 << 10;
/// The most channels that sound is expected to have.
const MAX_CHANNELS: usize = 2;
/// The most numbers that a box is expected to have. An array with a longer last side may be sound.
const MAX_BOX: usize = 8;

/// What a loader's first batch shows of an output. Lists in all later batches are held to it.
#[derive(Clone)]
pub(super) struct Pattern {
    dtype: DType,
    shape: Vec<usize>,
    /// Whether every array looks like `[1, T]`, in which the first side is not the one to pad.
    has_channels_first: bool,
}

impl ArrayField {
    /// Returns the array whose type and shape the others must take: an array before a list, and of lists the widest
    /// type.
    fn model<'a>(
        &self,
        pieces: impl DoubleEndedIterator<Item = (usize, &'a SampleArray)>,
    ) -> Option<(usize, &'a SampleArray)> {
        let claim = |(_, piece): &(usize, &SampleArray)| {
            (!piece.is_guessed, piece.is_guessed.then(|| piece.array.dtype() as u8))
        };
        pieces.filter(|(_, piece)| !self.is_blank(piece)).rev().max_by_key(claim)
    }

    /// Returns the pattern that the arrays show, or `None` if there are only empty lists.
    pub(super) fn pattern(&self, pieces: &[&SampleArray]) -> Option<Pattern> {
        let (_, model) = self.model(pieces.iter().copied().enumerate())?;
        let shape = model.array.shape().to_vec();
        let has_channels_first = matches!(shape[..], [..=MAX_CHANNELS, .., last] if last > MAX_BOX)
            && pieces.iter().all(|piece| matches!(piece.array.shape(), [..=MAX_CHANNELS, ..]));
        Some(Pattern {
            dtype: self.holding_pad(model.array.dtype(), model.is_guessed),
            shape,
            has_channels_first,
        })
    }

    /// Returns the pattern to go by when nothing but empty lists and defaults has been found.
    pub(super) fn blank_pattern(&self) -> Pattern {
        if let Some(pattern) =
            self.inside.default.as_ref().and_then(|it| self.pattern(&[&self.take(it).ok()?]))
        {
            return pattern;
        }
        let dtype = self.holding_pad(self.dtype.unwrap_or(DType::I64), true);
        Pattern { dtype, shape: Vec::from_iter(self.has_axis().then_some(0)), has_channels_first: false }
    }

    /// Returns the type, widened until it holds the padding if it was guessed.
    fn holding_pad(&self, dtype: DType, is_guessed: bool) -> DType {
        match self.pad.as_ref().filter(|pad| is_guessed && dtype.element(pad).is_none()) {
            Some(Value::Float(_)) => DType::F64,
            Some(_) => DType::I64,
            None => dtype,
        }
    }

    /// Returns the type and the shape of each row of a batch.
    ///
    /// Which of two unlike arrays is the bad one depends on the batch, so that fails the step.
    fn layout(
        &self,
        pieces: &[SampleArray],
        keys: &[OsString],
        first: &Pattern,
    ) -> Result<(DType, Vec<usize>)> {
        let (model, mut dtype, mut shape) = match self.model(pieces.iter().enumerate()) {
            Some((row, SampleArray { array, is_guessed: false, .. })) => {
                (row, array.dtype(), array.shape().to_vec())
            }
            Some((row, SampleArray { array, .. })) => (row, first.dtype, array.shape().to_vec()),
            None => (0, first.dtype, first.shape.clone()),
        };
        dtype = self.dtype.unwrap_or(dtype);
        let axis = self.axis_of(&shape).filter(|_| self.has_axis());
        let mut longest = 0;
        for (row, SampleArray { array, is_guessed, .. }) in
            pieces.iter().enumerate().filter(|(_, it)| !self.is_blank(it))
        {
            let is_alike = |at: usize| array.shape()[at] == shape[at] || Some(at) == axis;
            if array.shape().len() != shape.len() || !(0..shape.len()).all(is_alike) {
                let remedy =
                    "give pad, and as axis the one that differs (-1 is the last), and make the others equal";
                return Err(unlike(pieces, keys, [row, model], remedy));
            }
            if !is_guessed && array.dtype() != dtype {
                return Err(unlike(pieces, keys, [row, model], "give the output a dtype"));
            }
            if *is_guessed && shape.len() != first.shape.len() {
                let cause =
                    format!("its shape is {shape:?}, and that in the first batch was {:?}", first.shape);
                return Err(in_batch(
                    cause,
                    "make arrays of one form in `map`, also of empty lists",
                    &keys[row],
                ));
            }
            longest = longest.max(axis.map_or(0, |axis| array.shape()[axis]));
        }
        if first.has_channels_first && self.axis.is_none() && self.length > Some(MAX_CHANNELS) {
            let cause = format!(
                "its arrays have shapes like {:?}, and their short first axis would be padded",
                first.shape
            );
            return Err(Error::new(
                ErrorKind::Batch,
                cause,
                "give axis=-1 to pad the last one, or axis=0 if this is meant",
            ));
        }
        axis.into_iter().for_each(|axis| shape[axis] = self.length.unwrap_or(longest));
        Ok((dtype, shape))
    }

    pub(super) fn stack(
        &self,
        pieces: &[SampleArray],
        keys: &[OsString],
        first: &Pattern,
        pool: &dyn BufferPool,
    ) -> Result<Array> {
        let (dtype, mut shape) = self.layout(pieces, keys, first)?;
        let pad = self.pad.clone().unwrap_or(Value::Int(0));
        let filler = dtype.element(&pad).ok_or_else(|| {
            Error::new(
                ErrorKind::Batch,
                format!("{pad:?} does not fit {}", dtype.name()),
                "pad with another value",
            )
        })?;
        // A row has one stretch of values and padding for each place along the axes before the padded one.
        let stretches = shape[..self.axis_of(&shape).unwrap_or(0)].iter().product::<usize>().max(1);

        shape.insert(0, pieces.len());
        let len = byte_len(dtype, &shape).ok_or_else(|| Error::out_of_memory(usize::MAX))?;
        let mut buffer = pool.take(len.max(MIN_BUFFER).next_power_of_two())?;
        let rows = buffer.bytes_mut()[..len].chunks_exact_mut((len / pieces.len().max(1)).max(1));
        for ((row, SampleArray { array, .. }), key) in rows.zip(pieces).zip(keys) {
            let misfit = |error: Error| {
                let cause =
                    format!("{}, which is the type that other samples have given this output", error.cause());
                in_batch(cause, "give it a dtype that holds them all, such as dtype=\"float32\"", key)
            };
            let converted =
                (array.dtype() != dtype).then(|| array.converted(dtype).map_err(misfit)).transpose()?;
            let bytes = converted.as_ref().unwrap_or(array).host_bytes()?;
            let (filled, whole) = (bytes.len() / stretches, row.len() / stretches);
            for (number, stretch) in row.chunks_exact_mut(whole).enumerate() {
                let (front, rest) = stretch.split_at_mut(filled);
                front.copy_from_slice(&bytes[number * filled..][..filled]);
                rest.chunks_exact_mut(dtype.size())
                    .for_each(|element| element.copy_from_slice(&filler[..dtype.size()]));
            }
        }
        buffer.filled(len)?;
        Ok(Array { dtype, shape, buffer })
    }
}

fn in_batch(cause: String, remedy: &str, key: &OsString) -> Error {
    Error::new(ErrorKind::Batch, cause, remedy).in_sample(key.as_encoded_bytes())
}

fn unlike(pieces: &[SampleArray], keys: &[OsString], [row, model]: [usize; 2], remedy: &str) -> Error {
    let (own, other) = (&pieces[row].array, &pieces[model].array);
    in_batch(
        format!("its {own:?} cannot be stacked with the {other:?} of {:?}", keys[model]),
        remedy,
        &keys[row],
    )
}
