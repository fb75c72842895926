//! Reads the cells of Arrow tables in pyarrow's own memory, without the GIL.

use std::ops::Range;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tarfeed::internal::{Cells, copy_of};
use tarfeed::{DType, Error, ErrorKind, Result, Value};

use crate::errors::for_sample;
use crate::values;

/// A `pyarrow.Buffer`.
struct Buffer {
    address: usize,
    size: usize,
    _owner: Py<PyAny>,
}

impl<'a, 'py> FromPyObject<'a, 'py> for Buffer {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let is_buffer = object.is_instance(&object.py().import("pyarrow")?.getattr("Buffer")?)?;
        if !(is_buffer && object.getattr("is_cpu")?.is_truthy()?) {
            return Err(PyValueError::new_err("the table is not in the CPU's memory; copy it there"));
        }
        let (address, size) = (object.getattr("address")?.extract()?, object.getattr("size")?.extract()?);
        Ok(Self { address, size, _owner: object.to_owned().unbind() })
    }
}

fn bytes(buffer: &Option<Buffer>) -> &[u8] {
    match buffer {
        // SAFETY: the buffer is kept alive and has this many bytes there, and Arrow's arrays are immutable by contract.
        // A data frame's are not, so the package copies those.
        Some(Buffer { address, size: size @ 1.., .. }) => unsafe {
            std::slice::from_raw_parts(*address as *const u8, *size)
        },
        _ => &[],
    }
}

/// The attributes of a `tarfeed._tables.Layout`, which describes one array.
#[derive(FromPyObject)]
pub(crate) struct Layout {
    #[pyo3(from_py_with = kind)]
    kind: Kind,
    length: u64,
    offset: usize,
    validity: Option<Buffer>,
    #[pyo3(from_py_with = dtype)]
    dtype: DType,
    numbers: Option<Buffer>,
    data: Option<Buffer>,
    list_size: Option<usize>,
    children: Vec<(String, Layout)>,
    array: Py<PyAny>,
}

#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Number,
    Text,
    Bytes,
    List,
    Struct,
    Dictionary,
    /// A type that only Python has a value for, such as a date.
    Other,
}

fn kind(name: &Bound<'_, PyAny>) -> PyResult<Kind> {
    let kinds = [
        ("bool", Kind::Bool),
        ("number", Kind::Number),
        ("text", Kind::Text),
        ("bytes", Kind::Bytes),
        ("list", Kind::List),
        ("struct", Kind::Struct),
        ("dictionary", Kind::Dictionary),
        ("other", Kind::Other),
    ];
    crate::names::choose("kind", &name.extract::<String>()?, &kinds)
}

fn dtype(name: &Bound<'_, PyAny>) -> PyResult<DType> {
    DType::from_name(&name.extract::<String>()?)
        .ok_or_else(|| PyValueError::new_err(format!("{name} is no type")))
}

fn broken() -> Error {
    Error::new(ErrorKind::Shard, "the Arrow table is damaged", "find the fault with its validate(full=True)")
}

fn bit(buffer: &Option<Buffer>, at: usize) -> Result<bool> {
    bytes(buffer).get(at / 8).map(|byte| byte >> (at % 8) & 1 == 1).ok_or_else(broken)
}

impl Layout {
    fn number(&self, at: usize) -> Result<Value> {
        let element = bytes(&self.numbers).chunks_exact(self.dtype.size()).nth(at);
        element.and_then(|element| self.dtype.number(element)).ok_or_else(broken)
    }

    fn index(&self, at: usize) -> Result<usize> {
        if let Value::Int(index) = self.number(at)? {
            index.try_into().map_err(|_| broken())
        } else {
            Err(broken())
        }
    }

    /// Returns where a cell's bytes or items are.
    fn span(&self, at: usize) -> Result<Range<usize>> {
        self.list_size
            .map_or_else(|| Ok(self.index(at)?..self.index(at + 1)?), |size| Ok(at * size..(at + 1) * size))
    }

    fn child(&self) -> Result<&Self> {
        self.children.first().map(|(_, child)| child).ok_or_else(broken)
    }

    fn value(&self, row: usize) -> Result<Value> {
        if row as u64 >= self.length {
            return Err(broken());
        }
        let at = self.offset + row;
        if self.validity.is_some() && !bit(&self.validity, at)? {
            return Ok(Value::Null);
        }
        let data = || bytes(&self.data).get(self.span(at)?).ok_or_else(broken);
        Ok(match self.kind {
            Kind::Bool => bit(&self.numbers, at)?.into(),
            Kind::Number => self.number(at)?,
            Kind::Text => std::str::from_utf8(data()?).map_err(|_| broken())?.into(),
            Kind::Bytes => copy_of(data()?)?.into(),
            Kind::List => {
                let (items, span) = (self.child()?, self.span(at)?);
                let mut list = tarfeed::internal::with_capacity(span.len().min(items.length as usize))?;
                span.into_iter().try_for_each(|item| items.value(item).map(|value| list.push(value)))?;
                Value::List(list)
            }
            Kind::Struct => {
                let entry = |(name, child): &(String, Self)| Ok((name.as_str().into(), child.value(row)?));
                Value::Map(self.children.iter().map(entry).collect::<Result<_>>()?)
            }
            Kind::Dictionary => self.child()?.value(self.index(at)?)?,
            Kind::Other => for_sample("converting it", |py| {
                values::native(&self.array.bind(py).get_item(row)?.call_method0("as_py")?, 0)
            })?,
        })
    }
}

/// Returns the cells of a column that is made of these arrays.
pub(crate) fn cells(chunks: Vec<Layout>) -> Cells {
    let starts: Vec<_> =
        chunks.iter().scan(0, |sum, chunk| Some(std::mem::replace(sum, *sum + chunk.length))).collect();
    Box::new(move |row| {
        let chunk = starts.partition_point(|&start| start <= row).checked_sub(1).ok_or_else(broken)?;
        chunks[chunk].value((row - starts[chunk]) as usize)
    })
}
