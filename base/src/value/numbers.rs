//! Nested lists of numbers to arrays, and back.

use std::borrow::Cow;
use std::sync::Arc;

use super::Value;
use crate::error::{Error, Result};
use crate::room;
use crate::value::array::{Array, DType};

impl Value {
    /// Returns an array as it is, or a number or nested lists as NumPy would take them: bool, int64 or float64.
    #[doc(hidden)]
    pub fn to_array(&self) -> Result<Arc<Array>> {
        // Tokens are the usual list, and need none of the care below.
        if let Self::List(items) = self
            && items.iter().all(|item| matches!(item, Self::Int(_)))
        {
            let mut bytes = room::with_capacity(items.len() * size_of::<i64>())?;
            for item in items {
                bytes.extend(if let Self::Int(number) = item { number.to_ne_bytes() } else { [0; 8] });
            }
            return Array::new(DType::I64, [items.len()], bytes).map(Arc::new);
        }
        let mut shape = Vec::new();
        let mut first = self;
        while let Self::List(items) = first {
            shape.push(items.len());
            first = items.first().unwrap_or(&Self::Null);
        }
        match (self, first) {
            (Self::Array(array), _) => return Ok(array.clone()),
            (_, Self::Array(array)) => shape.extend(array.shape()),
            _ => {}
        }
        let mut numbers = Vec::new();
        self.flatten(&shape, &mut numbers)?;
        let dtype = match first {
            Self::Array(array) if self.is_all_of(array.dtype()) => array.dtype(),
            _ if numbers.iter().any(|number| matches!(number, Self::Float(_))) => DType::F64,
            Self::Bool(_) if numbers.iter().all(|number| matches!(number, Self::Bool(_))) => DType::Bool,
            _ => DType::I64,
        };
        Array::of_numbers(dtype, shape, numbers).map(Arc::new)
    }

    fn is_all_of(&self, dtype: DType) -> bool {
        match self {
            Self::List(items) => items.iter().all(|item| item.is_all_of(dtype)),
            other => matches!(other, Self::Array(array) if array.dtype() == dtype),
        }
    }

    fn flatten(&self, shape: &[usize], numbers: &mut Vec<Self>) -> Result<()> {
        match (self.plain().as_ref(), shape) {
            (number @ (Self::Bool(_) | Self::Int(_) | Self::Float(_)), []) => numbers.push(number.clone()),
            (Self::List(items), [len, inner @ ..]) if items.len() == *len => {
                items.iter().try_for_each(|item| item.flatten(inner, numbers))?;
            }
            (other, _) => {
                let expected =
                    shape.first().map_or("a number of 64 bits".into(), |len| format!("a list of {len}"));
                let cause = format!("it is no array, since it holds {other:?} in place of {expected}");
                return Err(Error::bad_sample(
                    cause,
                    "give an array, or lists of numbers that are equally long",
                ));
            }
        }
        Ok(())
    }

    /// Returns an array of real numbers as nested lists, or as a number if it has no dimensions. Others stay as they
    /// are.
    #[doc(hidden)]
    pub fn plain(&self) -> Cow<'_, Self> {
        let Self::Array(array) = self else { return Cow::Borrowed(self) };
        fn nest(shape: &[usize], numbers: &mut impl Iterator<Item = Value>) -> Value {
            match shape {
                [] => numbers.next().unwrap_or_default(),
                [len, inner @ ..] => Value::List((0..*len).map(|_| nest(inner, numbers)).collect()),
            }
        }
        // An empty array can claim any number of empty rows.
        let rows = array.shape().iter().take_while(|&&side| side > 0).product::<usize>();
        let numbers = array.numbers().filter(|_| rows <= array.byte_len().max(1 << 20));
        numbers.map_or(Cow::Borrowed(self), |mut numbers| Cow::Owned(nest(array.shape(), &mut numbers)))
    }
}

/// Returns a float as an integer, if it is whole and small enough to be exact. Data frames turn a column of labels into
/// floats as soon as one is missing.
pub fn whole_float(number: f64) -> Option<i64> {
    (number.fract() == 0.0 && number.abs() < (1_u64 << 53) as f64).then_some(number as i64)
}
