//! A column while it is being put together, and its form in the cache.

use zerocopy::{FromBytes, IntoBytes};

use crate::output::batch::Column;
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_base::room;
use tarfeed_base::value::Value;
use tarfeed_base::value::array::{Array, DType, byte_len};

/// The values of some samples, which may be filled in in any order.
pub(super) struct Cells {
    /// Whether each sample has its value.
    pub(super) is_filled: Vec<bool>,
    store: Store,
}

enum Store {
    /// No sample has shown yet what the values are like.
    Unknown,
    /// Arrays of one type and shape, with the bytes in each.
    Arrays {
        dtype: DType,
        shape: Vec<usize>,
        row_bytes: usize,
        bytes: Vec<u8>,
    },
    Values(Vec<Value>),
}

impl Cells {
    pub(super) fn new(len: usize) -> Result<Self> {
        Ok(Self { is_filled: room::collected(len, std::iter::repeat_n(false, len))?, store: Store::Unknown })
    }

    /// Takes a batch's column.
    pub(super) fn of_column(column: Column) -> Result<Self> {
        let (len, store) = match column {
            Column::Array(array) => {
                let (len, shape) = (array.shape()[0], array.shape()[1..].to_vec());
                (len, Store::arrays(array.dtype(), shape, room::copy_of(array.host_bytes()?)?))
            }
            Column::Values(values) => (values.len(), Store::Values(values)),
            Column::Bytes(blobs) => {
                let copies = blobs.iter().map(|blob| blob.to_vec().map(Value::from));
                (blobs.len(), Store::Values(copies.collect::<Result<_>>()?))
            }
        };
        Ok(Self { is_filled: vec![true; len], store })
    }

    /// Copies the value that `other` has at `from`, if it has one.
    pub(super) fn put(&mut self, at: usize, other: &Self, from: usize) -> Result<()> {
        if !other.is_filled[from] {
            return Ok(());
        }
        if let Store::Unknown = self.store {
            self.store = other.store.blank(self.is_filled.len())?;
        }
        match (&mut self.store, &other.store) {
            (Store::Values(own), Store::Values(theirs)) => own[at] = theirs[from].clone(),
            (
                Store::Arrays { dtype, shape, row_bytes: size, bytes },
                Store::Arrays { dtype: their_dtype, shape: their_shape, bytes: theirs, .. },
            ) => {
                if dtype != their_dtype || !shape.iter().eq(their_shape) {
                    let (own, theirs) = (dtype.name(), their_dtype.name());
                    let cause =
                        format!("some samples give {own}{shape:?} and others {theirs}{their_shape:?}");
                    return Err(Error::new(
                        ErrorKind::Batch,
                        cause,
                        "give them all one form, such as by a length to pad to",
                    ));
                }
                bytes[at * *size..][..*size].copy_from_slice(&theirs[from * *size..][..*size]);
            }
            _ => {
                let remedy = "delete the folder `columns` in tarfeed's cache";
                return Err(Error::new(ErrorKind::Io, "a cached column is of the wrong kind", remedy));
            }
        }
        self.is_filled[at] = true;
        Ok(())
    }

    /// Returns the numbers of the samples that have no value.
    pub(super) fn gaps(&self) -> Vec<u64> {
        self.is_filled
            .iter()
            .zip(0..)
            .filter(|(is_filled, _)| !**is_filled)
            .map(|(_, number)| number)
            .collect()
    }

    /// Returns the column, with zeros or nulls in its gaps. It is `None` if there are only gaps.
    pub(super) fn into_column(self) -> Result<Option<Column>> {
        Ok(match self.store {
            Store::Unknown => None,
            Store::Values(values) => Some(Column::Values(values)),
            Store::Arrays { dtype, shape, bytes, .. } => {
                Some(Column::Array(Array::new(dtype, [&[self.is_filled.len()], &shape[..]].concat(), bytes)?))
            }
        })
    }

    /// Returns some samples of a column of numbers, shapes or text, as a line that tells their form, a byte for each
    /// that says whether it has a value, and the values. Each text comes after its length.
    pub(super) fn encode(&self, samples: std::ops::Range<usize>) -> Vec<u8> {
        let flags = self.is_filled[samples.clone()].as_bytes();
        match &self.store {
            Store::Unknown => [b"\n", flags].concat(),
            Store::Arrays { dtype, shape, row_bytes, bytes } => {
                let form = shape.iter().fold(dtype.name().to_owned(), |form, side| format!("{form} {side}"));
                [form.as_bytes(), b"\n", flags, &bytes[samples.start * row_bytes..samples.end * row_bytes]]
                    .concat()
            }
            Store::Values(values) => {
                values[samples].iter().fold([b"text\n", flags].concat(), |mut bytes, value| {
                    let text = if let Value::Text(text) = value { text.as_bytes() } else { &[] };
                    bytes.extend_from_slice(text.len().as_bytes());
                    bytes.extend_from_slice(text);
                    bytes
                })
            }
        }
    }

    /// Reads what [`Cells::encode`] wrote for `len` samples.
    pub(super) fn decode(bytes: &[u8], len: usize) -> Option<Self> {
        let (form, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')?);
        let (flags, mut rest) = rest[1..].split_at_checked(len)?;
        let mut form = std::str::from_utf8(form).ok()?.split(' ');
        let store = match form.next()? {
            "" => Store::Unknown,
            "text" => {
                let mut text = || {
                    let (size, after) = usize::read_from_prefix(rest).ok()?;
                    let text;
                    (text, rest) = after.split_at_checked(size)?;
                    std::str::from_utf8(text).ok().map(Value::from)
                };
                Store::Values((0..len).map(|_| text()).collect::<Option<_>>()?)
            }
            name => {
                let (dtype, shape) =
                    (DType::from_name(name)?, form.map(|it| it.parse().ok()).collect::<Option<Vec<_>>>()?);
                let is_whole = byte_len(dtype, &shape)?.checked_mul(len) == Some(rest.len());
                is_whole.then(|| Store::arrays(dtype, shape, rest.to_vec()))?
            }
        };
        Some(Self { is_filled: flags.iter().map(|&flag| flag != 0).collect(), store })
    }
}

impl Store {
    fn arrays(dtype: DType, shape: Vec<usize>, bytes: Vec<u8>) -> Self {
        Self::Arrays { row_bytes: shape.iter().product::<usize>() * dtype.size(), dtype, shape, bytes }
    }

    /// Returns zeros or nulls for `len` values like these.
    fn blank(&self, len: usize) -> Result<Self> {
        Ok(match self {
            Self::Unknown => Self::Unknown,
            Self::Values(_) => Self::Values(room::collected(len, std::iter::repeat_n(Value::Null, len))?),
            Self::Arrays { dtype, shape, row_bytes, .. } => {
                let size = row_bytes.saturating_mul(len);
                Self::arrays(*dtype, shape.clone(), room::collected(size, std::iter::repeat_n(0, size))?)
            }
        })
    }
}
