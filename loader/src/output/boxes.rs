//! The spec that takes bounding boxes along with their picture.

use zerocopy::IntoBytes;

use super::inside::{Inside, looks_inside, reads_inside};
use super::spec::no_column;
use super::{ArrayLayout, Binding, Output, Ragged, RowWriter, Spec};
use tarfeed_base::error::{Error, Result, check_range};
use tarfeed_base::value::array::DType;
use tarfeed_base::value::{SampleField, Value};

const MAX_LENGTH: usize = 1 << 20;

/// What the four numbers of a box are, in pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BoxFormat {
    /// Left, top, right and bottom.
    #[default]
    Xyxy,
    /// Left, top, width and height, as in COCO.
    Xywh,
    /// The centre's x and y, width and height.
    Cxcywh,
}

impl BoxFormat {
    fn corners(self, [a, b, c, d]: [f64; 4]) -> [f64; 4] {
        match self {
            Self::Xyxy => [a, b, c, d],
            Self::Xywh => [a, b, a + c, b + d],
            Self::Cxcywh => [a - c / 2.0, b - d / 2.0, a + c / 2.0, b + d / 2.0],
        }
    }

    fn numbers(self, [left, top, right, bottom]: [f64; 4]) -> [f64; 4] {
        match self {
            Self::Xyxy => [left, top, right, bottom],
            Self::Xywh => [left, top, right - left, bottom - top],
            Self::Cxcywh => [(left + right) / 2.0, (top + bottom) / 2.0, right - left, bottom - top],
        }
    }
}

/// Bounding boxes, as `f32` `[batch, length, 4]` in the pixels of an image output, clipped and in their stored order.
///
/// A further output `<name>_valid` is false for padding and for boxes that the image does not show, which are zeros.
#[derive(Clone, Debug)]
#[must_use]
pub struct Boxes {
    inside: Inside,
    like: String,
    length: usize,
    format: BoxFormat,
}

looks_inside!(Boxes);

impl Boxes {
    /// Makes the spec for at most `length` boxes in the field `source`, which follow the image output named `like`.
    pub fn new(source: &str, like: impl Into<String>, length: usize) -> Self {
        Self { inside: Inside::new(source), like: like.into(), length, format: BoxFormat::default() }
    }

    /// Sets the format of the stored boxes, which the output has too.
    pub fn format(self, format: BoxFormat) -> Self {
        Self { format, ..self }
    }

    /// Returns the corners of the stored boxes of a picture of this size.
    fn take(&self, field: &SampleField, (width, height): (u32, u32)) -> Result<Vec<[f64; 4]>> {
        let stored = self.inside.take_structured(field, "a list of boxes of four numbers each", fours)?;
        if stored.len() > self.length {
            let cause = format!("it has {} boxes, and length is {}", stored.len(), self.length);
            return Err(Error::bad_sample(cause, "raise length"));
        }
        let is_sound = |&&numbers: &&[f64; 4]| {
            let [left, top, right, bottom] = self.format.corners(numbers);
            left <= right && top <= bottom && numbers.iter().all(|number| number.is_finite())
        };
        if let Some(unsound) = stored.iter().find(|numbers| !is_sound(numbers)) {
            let format = format!("{:?}", self.format).to_lowercase();
            let cause = format!("{unsound:?} is no box in the format {format:?}");
            return Err(Error::bad_sample(cause, "set format to that of the data, or correct the sample"));
        }
        let numbers = stored.as_flattened();
        if width.min(height) > 1
            && numbers.iter().all(|&it| it <= 1.0)
            && numbers.iter().any(|it| it.fract() > 0.0)
        {
            let cause =
                format!("its boxes, such as {:?}, are shares of the picture and not pixels", stored[0]);
            return Err(Error::bad_sample(cause, "multiply them by its width and height in `map`"));
        }
        Ok(stored.into_iter().map(|numbers| self.format.corners(numbers)).collect())
    }
}

/// Returns the rows of a list or an array `[n, 4]`. One row alone is one box.
fn fours(value: &Value) -> Option<Vec<[f64; 4]>> {
    let array = value.to_array().ok()?;
    let number = |value| match value {
        Value::Int(number) => Some(number as f64),
        Value::Float(number) => Some(number),
        _ => None,
    };
    let numbers = array.numbers()?.map(number).collect::<Option<Vec<_>>>()?;
    matches!(array.shape(), [0 | 4] | [_, 4]).then(|| numbers.as_chunks().0.to_vec())
}

impl Spec for Boxes {
    reads_inside!();

    fn check(&self) -> Result<()> {
        self.inside.check_default("a list of boxes, such as []", |default| fours(default).is_some())?;
        check_range("length", self.length, MAX_LENGTH).map(drop)
    }

    fn like(&self) -> Option<&str> {
        Some(&self.like)
    }

    fn check_column(&self) -> Result<()> {
        Err(no_column())
    }

    fn bind(&self, Binding { name, leader, like, .. }: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        let shape =
            |of_one: &[usize]| leader.and_then(|it| it.image.views).iter().chain(of_one).copied().collect();
        let arrays = vec![
            ArrayLayout::new(name, DType::F32, shape(&[self.length, 4])),
            ArrayLayout::new(format!("{name}_valid"), DType::Bool, shape(&[self.length])),
        ];
        (Box::new(BoxesOutput { spec: self.clone(), image: like.unwrap_or_default() }), arrays)
    }
}

struct BoxesOutput {
    spec: Boxes,
    /// The number of the output that it is like.
    image: usize,
}

impl Output for BoxesOutput {
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
        let (plans, Boxes { length, format, .. }) = (&row.scratch.plans[self.image].views, &self.spec);
        let boxes = self.spec.take(field, plans[0].picture_size())?;
        (0..2).for_each(|array| row.rows.row(row.first_array + array).fill(0));
        for (view, plan) in plans.iter().enumerate() {
            for (at, &corners) in (view * length..).zip(&boxes) {
                let Some(shown) = plan.map_box(corners) else { continue };
                let numbers = format.numbers(shown).map(|number| number as f32);
                row.rows.row(row.first_array)[at * size_of_val(&numbers)..][..size_of_val(&numbers)]
                    .copy_from_slice(numbers.as_bytes());
                row.rows.row(row.first_array + 1)[at] = 1;
            }
        }
        Ok(None)
    }
}
