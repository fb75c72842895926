//! The spec that stacks arrays, and pads them to one length.

mod stack;

use std::ffi::OsString;
use std::sync::Arc;

use once_cell::race::OnceBox;
use stack::Pattern;

use super::inside::{Inside, looks_inside, reads_inside};
use super::spec::SampleArray;
use super::{ArrayLayout, Binding, Output, Ragged, RowWriter, Spec};
use crate::output::batch::Column;
use crate::output::memory::BufferPool;
use tarfeed_base::error::{Error, Result, check_range};
use tarfeed_base::value::array::DType;
use tarfeed_base::value::{SampleField, Value};

const MAX_LENGTH: usize = 1 << 32;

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
}

impl Spec for ArrayField {
    reads_inside!();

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
