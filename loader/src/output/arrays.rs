//! The spec that stacks arrays, and pads them to one length.

use std::ffi::OsString;
use std::sync::Arc;

use once_cell::race::OnceBox;

use super::inside::{Inside, looks_inside};
use super::spec::SampleArray;
use super::{ArrayLayout, Binding, Output, Ragged, RowWriter, Spec};
use crate::output::batch::Column;
use crate::output::memory::BufferPool;
use tarfeed_base::error::{Error, ErrorKind, Result, check_range};
use tarfeed_base::value::FieldSelector;
use tarfeed_base::value::array::{Array, DType, byte_len};
use tarfeed_base::value::{SampleField, Value};

const MAX_LENGTH: usize = 1 << 32;
/// The smallest buffer. Smaller arrays all get this size, so that any can be reused.
const MIN_BUFFER: usize = 4 << 10;
/// The most channels of sound. An array whose first side is at most this, and whose last is longer than a box's,
/// looks like channels of sound.
const MAX_CHANNELS: usize = 2;
const MAX_BOX: usize = 8;

/// Arrays, or lists of numbers, stacked into one array.
#[derive(Clone, Debug)]
#[must_use]
pub struct ArrayField {
    inside: Inside,
    pad: Option<Value>,
    length: Option<usize>,
    axis: Option<isize>,
    dtype: Option<DType>,
    report_length: bool,
}

looks_inside!(ArrayField);

/// What a loader's first batch shows of an output. Lists in all later batches are held to it.
#[derive(Clone)]
struct Pattern {
    dtype: DType,
    shape: Vec<usize>,
    /// Whether every array looks like `[1, T]`, in which the first side is not the one to pad.
    has_channels_first: bool,
}

impl ArrayField {
    /// Makes the spec. `source` names a field, or alternatives split by `;`.
    pub fn new(source: &str) -> Self {
        Self {
            inside: Inside::new(source),
            pad: None,
            length: None,
            axis: None,
            dtype: None,
            report_length: false,
        }
    }

    /// Fills the axis with this number, up to the length or else the batch's longest.
    pub fn pad(self, number: impl Into<Value>) -> Self {
        Self { pad: Some(number.into()), ..self }
    }

    /// Sets the size of the axis. A sample that is longer is bad.
    pub fn length(self, length: usize) -> Self {
        Self { length: Some(length), ..self }
    }

    /// Sets the axis of a sample that is padded and has the length, by default its first. -1 is its last.
    pub fn axis(self, axis: isize) -> Self {
        Self { axis: Some(axis), ..self }
    }

    /// Sets the type of the result. A sample with a value that it cannot hold is bad.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Adds an output `<name>_length` of an `i64` a sample: the size of the axis before it was padded.
    pub fn report_length(self, report_length: bool) -> Self {
        Self { report_length, ..self }
    }

    fn has_axis(&self) -> bool {
        self.pad.is_some() || self.length.is_some()
    }

    /// Returns the number of the axis in an array of this shape, if it has that axis.
    fn axis_of(&self, shape: &[usize]) -> Option<usize> {
        let axis = self.axis.unwrap_or(0);
        let axis = if axis < 0 { shape.len().checked_add_signed(axis)? } else { axis as usize };
        (axis < shape.len()).then_some(axis)
    }

    /// Returns whether it is an empty list, which says nothing of its type and shape, and is all padding.
    fn is_blank(&self, piece: &SampleArray) -> bool {
        self.pad.is_some() && piece.is_guessed && piece.array.shape() == [0]
    }

    fn take(&self, value: &Value) -> Result<SampleArray> {
        let array = value.to_array()?;
        let array = match self.dtype.filter(|&dtype| dtype != array.dtype()) {
            Some(dtype) => Arc::new(array.converted(dtype)?),
            None => array,
        };
        let piece = SampleArray {
            array,
            is_guessed: !matches!(value, Value::Array(_)),
            is_default: self.inside.is_default(value),
        };
        if self.has_axis() && !self.is_blank(&piece) {
            self.check_length(piece.array.shape())?;
        }
        Ok(piece)
    }

    fn check_length(&self, shape: &[usize]) -> Result<()> {
        let (cause, remedy) = match (self.axis_of(shape).map(|axis| shape[axis]), self.length) {
            (None, _) if shape.is_empty() => {
                ("it is a single number, and has no length".into(), "leave out pad and length")
            }
            (None, _) => (format!("its shape is {shape:?}, which lacks that axis"), "correct axis"),
            (Some(len), Some(length)) if len > length => (
                format!("its length is {len}, which is more than {length}"),
                "cut it in `map`, or raise length",
            ),
            (Some(len), Some(length)) if len < length && self.pad.is_none() => {
                (format!("its length is {len}, not {length}"), "give a value to pad it with")
            }
            _ => return Ok(()),
        };
        Err(Error::bad_sample(cause, remedy))
    }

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
    fn pattern(&self, pieces: &[&SampleArray]) -> Option<Pattern> {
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
    fn blank_pattern(&self) -> Pattern {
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

    fn stack(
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

impl Spec for ArrayField {
    fn selector(&self) -> &FieldSelector {
        &self.inside.source
    }

    fn default(&self) -> Option<&Value> {
        self.inside.default.as_ref()
    }

    fn check(&self) -> Result<()> {
        if let Some(pad) =
            self.pad.as_ref().filter(|pad| self.dtype.unwrap_or(DType::F64).element(pad).is_none())
        {
            let size = self.dtype.map_or("64 bits", DType::name);
            return Err(Error::usage(format!("pad is {pad:?}"), format!("give a number of {size}")));
        }
        self.inside.check_default("an array or a list of numbers that fits this output", |it| {
            self.take(it).is_ok()
        })?;
        if self.report_length && self.pad.is_none() {
            return Err(Error::usage(
                "report_length applies only to padded arrays",
                "give pad, or leave it out",
            ));
        }
        if self.axis.is_some() && !self.has_axis() {
            return Err(Error::usage(
                "axis applies only to pad and length",
                "give one of those, or leave it out",
            ));
        }
        self.length.map_or(Ok(()), |length| check_range("length", length, MAX_LENGTH).map(drop))
    }

    fn check_column(&self) -> Result<()> {
        match (&self.pad, self.length) {
            (Some(_), None) => Err(Error::usage(
                "a column of padded arrays needs their length",
                "give length, which Shape can tell",
            )),
            _ => Ok(()),
        }
    }

    fn bind(&self, Binding { name, .. }: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        let length =
            self.report_length.then(|| ArrayLayout::new(format!("{name}_length"), DType::I64, Vec::new()));
        (Box::new(ArrayOutput { spec: self.clone(), first: OnceBox::new() }), Vec::from_iter(length))
    }
}

struct ArrayOutput {
    spec: ArrayField,
    first: OnceBox<Pattern>,
}

impl Output for ArrayOutput {
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
        let piece = self.spec.inside.take_numeric(field, |value| self.spec.take(value))?;
        if self.spec.report_length {
            let shape = piece.array.shape();
            row.array(0).copy_from_slice(
                &(self.spec.axis_of(shape).map_or(0, |axis| shape[axis]) as i64).to_ne_bytes(),
            );
        }
        Ok(Some(Ragged::Array(piece)))
    }

    fn learn(&self, parts: &mut dyn Iterator<Item = &Ragged>) -> bool {
        self.first.get().is_some() || {
            let arrays: Vec<_> = parts
                .filter_map(|part| {
                    if let Ragged::Array(it @ SampleArray { is_default: false, .. }) = part {
                        Some(it)
                    } else {
                        None
                    }
                })
                .collect();
            self.spec.pattern(&arrays).map(|pattern| self.first.set(Box::new(pattern))).is_some()
        }
    }

    fn collate(&self, parts: Vec<Ragged>, keys: &[OsString], memory: &dyn BufferPool) -> Result<Column> {
        let array = |part| if let Ragged::Array(array) = part { Some(array) } else { None };
        let (arrays, blank) =
            (Vec::from_iter(parts.into_iter().filter_map(array)), self.spec.blank_pattern());
        // A batch without samples settles nothing.
        let first = match keys.is_empty() {
            true => self.first.get().unwrap_or(&blank),
            false => self.first.get_or_init(|| Box::new(blank)),
        };
        self.spec.stack(&arrays, keys, first, memory).map(Column::Array)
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
