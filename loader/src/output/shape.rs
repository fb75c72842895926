//! The spec that gives the size of a picture or the shape of an array.

use std::ffi::OsString;

use zerocopy::IntoBytes;

use super::inside::{Inside, looks_inside, reads_inside};
use super::spec::HEAD_BYTES;
use super::{ArrayLayout, Binding, Field, Output, Ragged, RowWriter, Spec};
use crate::output::batch::Column;
use crate::output::memory::BufferPool;
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_base::value::array::{Array, DType};
use tarfeed_base::value::{FieldSelector, SampleField, Value};
use tarfeed_media::codec::{picture_size, shape_in_head, shape_of_file};

/// A picture's upright height and width, or the shape of an array or of lists, as `i64` `[batch, dimensions]`.
///
/// No pixel is decoded, and a [`column`](crate::Dataset::column) reads only the start of most JPEG and NumPy files.
#[derive(Clone, Debug)]
#[must_use]
pub struct Shape {
    inside: Inside,
    exif: bool,
    /// Whether an array is a picture, whose bands do not count.
    is_of_pictures: bool,
    /// Whether only the start of each file is read. A sample for which that is too little is bad.
    reads_head: bool,
}

looks_inside!(Shape);

impl Shape {
    /// Makes the spec. `source` names a field, or alternatives split by `;`.
    pub fn new(source: &str) -> Self {
        Self { inside: Inside::new(source), exif: true, is_of_pictures: false, reads_head: false }
    }

    /// Sets whether pictures count as turned upright by their EXIF orientation, which is the default.
    pub fn exif(self, exif: bool) -> Self {
        Self { exif, ..self }
    }

    pub(super) fn of_pictures(source: FieldSelector, exif: bool) -> Self {
        Self {
            inside: Inside { source, path: None, default: None },
            exif,
            is_of_pictures: true,
            reads_head: false,
        }
    }

    fn take(&self, entry: &SampleField) -> Result<Vec<usize>> {
        if let Value::Bytes(head) = &entry.value
            && self.head_bytes() == Some(head.len() as u64)
        {
            let shape = head.read(|head| shape_in_head(head, self.exif))?;
            let shape = shape.filter(|shape| !self.is_of_pictures || shape.len() == 2);
            return shape
                .ok_or_else(|| Error::bad_sample("its start does not settle its shape", "read all of it"));
        }
        if self.is_of_pictures {
            return picture_size(entry, self.exif);
        }
        match self.inside.path.is_none().then(|| shape_of_file(entry, self.exif)).transpose()?.flatten() {
            Some(shape) => Ok(shape),
            None => self.inside.take_numeric(entry, |value| match self.inside.is_default(value) {
                true => Ok(sides(value).unwrap_or_default()),
                false => value.to_array().map(|array| array.shape().to_vec()),
            }),
        }
    }
}

fn sides(shape: &Value) -> Option<Vec<usize>> {
    let Value::List(sides) = &*shape.plain() else { return None };
    sides.iter().map(|side| if let &Value::Int(side) = side { side.try_into().ok() } else { None }).collect()
}

impl Spec for Shape {
    reads_inside!();

    fn is_small(&self) -> bool {
        true
    }

    fn of_heads(&self) -> Option<Field> {
        self.inside.path.is_none().then(|| Self { reads_head: true, ..self.clone() }.into())
    }

    fn head_bytes(&self) -> Option<u64> {
        self.reads_head.then_some(HEAD_BYTES)
    }

    fn check(&self) -> Result<()> {
        self.inside.check_default("a shape, such as (0, 0)", |default| sides(default).is_some())
    }

    fn bind(&self, _: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        (Box::new(self.clone()), Vec::new())
    }
}

impl Output for Shape {
    fn write(&self, field: &SampleField, _: &mut RowWriter) -> Result<Option<Ragged>> {
        self.take(field).map(|shape| Some(Ragged::Shape(shape)))
    }

    fn collate(&self, parts: Vec<Ragged>, keys: &[OsString], memory: &dyn BufferPool) -> Result<Column> {
        let shapes: Vec<_> =
            parts.iter().filter_map(|it| if let Ragged::Shape(it) = it { Some(it) } else { None }).collect();
        let dimensions = shapes.first().map_or(0, |first| first.len());
        if let Some(row) = shapes.iter().position(|shape| shape.len() != dimensions) {
            let cause =
                format!("its shape is {:?}, and that of {:?} is {:?}", shapes[row], keys[0], shapes[0]);
            let error = Error::new(ErrorKind::Batch, cause, "give all samples the same number of dimensions");
            return Err(error.in_sample(keys[row].as_encoded_bytes()));
        }
        let sides: Vec<i64> = shapes.iter().flat_map(|shape| shape.iter().map(|&side| side as i64)).collect();
        let bytes = sides.as_bytes();
        let mut buffer = memory.take(bytes.len().next_power_of_two())?;
        buffer.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        buffer.filled(bytes.len())?;
        Ok(Column::Array(Array { dtype: DType::I64, shape: vec![shapes.len(), dimensions], buffer }))
    }
}
