//! NumPy's `.npy` files of numbers. Arrays come out row by row, in the machine's byte order.

use std::ops::Range;

use super::invalid;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::room;
use tarfeed_base::value::array::{Array, DType, byte_len};

const MAGIC: &[u8] = b"\x93NUMPY";
const HEADER_ALIGNMENT: usize = 64;
const NATIVE_ORDER: char = if cfg!(target_endian = "little") { '<' } else { '>' };

fn broken(fault: impl std::fmt::Display) -> Error {
    invalid("NumPy data", fault)
}

/// What a file's header says, and the bytes after it.
struct Parsed<'a> {
    dtype: DType,
    shape: Vec<usize>,
    by_columns: bool,
    is_swapped: bool,
    elements: &'a [u8],
}

/// Returns the shape of an array of booleans or numbers, if `head` has all of its header.
pub(super) fn shape(head: &[u8]) -> Option<Vec<usize>> {
    let Parsed { dtype, shape, .. } = head.starts_with(MAGIC).then(|| parse(head).ok())???;
    byte_len(dtype, &shape).map(|_| shape)
}

/// Returns the length of an array's first axis and a stretch along it, and copies no more than that. It is `None`
/// where the whole file has to be decoded.
pub fn npy_rows(data: &[u8], rows: Range<usize>) -> Option<(usize, Array)> {
    let Parsed { dtype, mut shape, by_columns, is_swapped, elements } = parse(data).ok()??;
    let elements = elements.get(..byte_len(dtype, &shape)?).filter(|_| !by_columns && !is_swapped)?;
    let len = std::mem::replace(shape.first_mut()?, rows.len());
    let row_bytes = elements.len().checked_div(len).filter(|_| rows.end <= len)?;
    let bytes = room::copy_of(&elements[rows.start * row_bytes..rows.end * row_bytes]).ok()?;
    Some((len, Array::new(dtype, shape, bytes).ok()?))
}

/// Returns the array, or `None` for one of anything but booleans and numbers.
pub(super) fn decode(data: &[u8]) -> Result<Option<Array>> {
    let Some(Parsed { dtype, shape, by_columns, is_swapped, elements }) = parse(data)? else {
        return Ok(None);
    };
    let len = byte_len(dtype, &shape)
        .ok_or_else(|| broken("its shape is too large, or has more than 32 dimensions"))?;
    let elements = (elements.get(..len))
        .ok_or_else(|| broken(format!("it is truncated, with {} of {len} bytes", elements.len())))?;
    let mut bytes =
        if by_columns { by_rows(elements, dtype.size(), &shape)? } else { room::copy_of(elements)? };
    if is_swapped {
        bytes.chunks_exact_mut(dtype.part_size()).for_each(<[u8]>::reverse);
    }
    Array::new(dtype, shape, bytes).map(Some).map_err(|error| broken(error.cause()))
}

fn parse(data: &[u8]) -> Result<Option<Parsed<'_>>> {
    let (header, elements) = split(data).ok_or_else(|| {
        broken(if data.starts_with(MAGIC) {
            "its header is truncated"
        } else {
            "it does not begin as .npy does"
        })
    })?;
    let unreadable = || broken("its header cannot be read");
    let header = String::from_utf8_lossy(header);
    let after = |key: &str| {
        let (_, rest) = header.split_once(key).ok_or_else(unreadable)?;
        rest.split_once(':').map(|(_, value)| value.trim_start()).ok_or_else(unreadable)
    };
    let described = after("descr")?.strip_prefix(['\'', '"']).and_then(|rest| rest.split(['\'', '"']).next());
    let Some((order, dtype)) = described.and_then(|text| {
        let (order, code) = text.split_at_checked(1)?;
        Some((order, DType::from_code(code)?))
    }) else {
        return Ok(None);
    };
    let sides =
        after("shape")?.strip_prefix('(').and_then(|rest| rest.split_once(')')).ok_or_else(unreadable)?.0;
    // Python 2 wrote an L after each number.
    let sides =
        sides.split(',').map(|side| side.trim().trim_end_matches('L')).filter(|side| !side.is_empty());
    let shape: Vec<usize> =
        sides.map(|side| side.parse().map_err(|_| unreadable())).collect::<Result<_>>()?;
    let by_columns = after("fortran_order")?.starts_with("True");
    let is_swapped = matches!(order, "<" | ">") && !order.starts_with(NATIVE_ORDER);
    Ok(Some(Parsed { dtype, shape, by_columns, is_swapped, elements }))
}

fn split(data: &[u8]) -> Option<(&[u8], &[u8])> {
    match data.strip_prefix(MAGIC)? {
        [1, _, low, high, rest @ ..] => rest.split_at_checked(u16::from_le_bytes([*low, *high]).into()),
        [2 | 3, _, rest @ ..] => {
            let (len, rest) = rest.split_first_chunk()?;
            rest.split_at_checked(u32::from_le_bytes(*len) as usize)
        }
        _ => None,
    }
}

/// Reorders elements of `size` bytes whose first index varies fastest.
fn by_rows(elements: &[u8], size: usize, shape: &[usize]) -> Result<Vec<u8>> {
    let strides: Vec<usize> =
        (0..shape.len()).map(|axis| size * shape[..axis].iter().product::<usize>()).collect();
    let (mut rows, mut index, mut at) = (room::with_capacity(elements.len())?, vec![0; shape.len()], 0);
    while rows.len() < elements.len() {
        rows.extend_from_slice(&elements[at..at + size]);
        for axis in (0..shape.len()).rev() {
            (index[axis], at) = (index[axis] + 1, at + strides[axis]);
            if index[axis] < shape[axis] {
                break;
            }
            (index[axis], at) = (0, at - shape[axis] * strides[axis]);
        }
    }
    Ok(rows)
}

pub(super) fn encode(array: &Array) -> Result<Vec<u8>> {
    let code = array.dtype().code().ok_or_else(|| {
        Error::bad_sample(format!("NumPy has no {}", array.dtype().name()), "convert it to float32")
    })?;
    let shape: String = array.shape().iter().map(|side| format!("{side}, ")).collect();
    let mut header =
        format!("{{'descr': '{NATIVE_ORDER}{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    let before = MAGIC.len() + 4;
    header += &" "
        .repeat((before + header.len() + 1).next_multiple_of(HEADER_ALIGNMENT) - before - header.len() - 1);
    header.push('\n');
    let len = (header.len() as u16).to_le_bytes();
    Ok([MAGIC, &[1, 0], &len, header.as_bytes(), array.host_bytes()?].concat())
}
