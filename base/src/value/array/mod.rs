//! Dense arrays: those of a batch, and those that fields are decoded to.

mod dtype;

use std::any::Any;
use std::sync::Arc;

pub use dtype::DType;
use zerocopy::{Immutable, IntoBytes};

use crate::error::{Error, Result};
use crate::room;
use crate::value::Value;

/// The most dimensions of an array, which is NumPy's own limit before version 2.
const MAX_DIMENSIONS: usize = 32;

/// Elements of one type, dense and in row-major order.
///
/// Its memory is its own. That of a batch goes back to the loader when it is dropped.
pub struct Array {
    /// The type of its elements.
    #[doc(hidden)]
    pub dtype: DType,
    /// Its dimensions.
    #[doc(hidden)]
    pub shape: Vec<usize>,
    /// The memory, which may be longer than the elements.
    #[doc(hidden)]
    pub buffer: Box<dyn Buffer>,
}

/// Returns the size of an array, unless no array can have that shape.
pub fn byte_len(dtype: DType, shape: &[usize]) -> Option<usize> {
    // Sides of zero are left out of the check, so that no product of some of the sides can overflow.
    let bound = shape.iter().try_fold(dtype.size(), |len, &side| len.checked_mul(side.max(1)))?;
    (shape.len() <= MAX_DIMENSIONS && isize::try_from(bound).is_ok()).then_some(if shape.contains(&0) {
        0
    } else {
        bound
    })
}

impl Array {
    /// Returns an array of these bytes, which are in the machine's byte order.
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>, bytes: Vec<u8>) -> Result<Self> {
        let shape = shape.into();
        if byte_len(dtype, &shape) != Some(bytes.len()) {
            let cause = format!("{} bytes are no array of {}{shape:?}", bytes.len(), dtype.name());
            return Err(Error::bad_sample(cause, "correct its shape, which may have up to 32 dimensions"));
        }
        Ok(Self { dtype, shape, buffer: Box::new(bytes) })
    }

    pub(crate) fn of_numbers(
        dtype: DType,
        shape: Vec<usize>,
        numbers: impl IntoIterator<Item = Value>,
    ) -> Result<Self> {
        let mut bytes = Vec::new();
        for number in numbers {
            let element = dtype.element(&number).ok_or_else(|| {
                Error::bad_sample(
                    format!("{number:?} does not fit {}", dtype.name()),
                    "scale or convert its values",
                )
            })?;
            bytes.extend_from_slice(&element[..dtype.size()]);
        }
        Self::new(dtype, shape, bytes)
    }

    /// Returns its elements in order, if they are real and on the host.
    #[doc(hidden)]
    pub fn numbers(&self) -> Option<impl Iterator<Item = Value>> {
        let elements = self.bytes().filter(|_| !self.dtype.is_complex())?.chunks_exact(self.dtype.size());
        Some(elements.filter_map(|element| self.dtype.number(element)))
    }

    /// Returns the same numbers in another type, if that can hold them.
    #[doc(hidden)]
    pub fn converted(&self, dtype: DType) -> Result<Self> {
        // Tokens are converted so often that they have a quicker way, where they fit.
        let quickly = match (self.dtype, dtype) {
            (DType::U16, DType::I64) => self.recast::<u16, i64>(),
            (DType::U32, DType::I64) => self.recast::<u32, i64>(),
            (DType::I32, DType::I64) => self.recast::<i32, i64>(),
            (DType::I64, DType::U16) => self.recast::<i64, u16>(),
            (DType::I64, DType::U32) => self.recast::<i64, u32>(),
            (DType::I64, DType::I32) => self.recast::<i64, i32>(),
            _ => None,
        };
        if let Some(bytes) = quickly {
            return Self::new(dtype, self.shape.clone(), bytes);
        }
        let cause = || format!("{} cannot be converted to {}", self.dtype.name(), dtype.name());
        let numbers = self.numbers().ok_or_else(|| Error::bad_sample(cause(), "convert it in `map`"))?;
        Self::of_numbers(dtype, self.shape.clone(), numbers)
    }

    fn recast<Old: Element + Copy, New: TryFrom<Old> + IntoBytes + Immutable>(&self) -> Option<Vec<u8>> {
        let numbers = self.as_slice::<Old>().ok()?;
        let mut bytes = room::with_capacity(numbers.len() * size_of::<New>()).ok()?;
        for &number in numbers {
            bytes.extend_from_slice(New::try_from(number).ok()?.as_bytes());
        }
        Some(bytes)
    }

    /// Returns wider whole numbers as bytes, which is what a picture holds. Any other array is left as it is.
    #[doc(hidden)]
    pub fn narrowed(self: Arc<Self>) -> Result<Arc<Self>> {
        let is_wide =
            self.dtype != DType::U8 && self.dtype.code().is_some_and(|code| code.starts_with(['i', 'u']));
        if is_wide { self.converted(DType::U8).map(Arc::new) } else { Ok(self) }
    }

    /// Returns its bytes, or an error if they are on a device.
    #[doc(hidden)]
    pub fn host_bytes(&self) -> Result<&[u8]> {
        self.bytes().ok_or_else(|| Error::usage("the array is on a GPU", "deliver it to a stream"))
    }

    /// Returns the type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Returns its dimensions. In a batch, the first counts samples.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns its size in bytes.
    pub fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// Returns its elements' bytes in the machine's byte order, or `None` if it is on its way to a GPU.
    pub fn bytes(&self) -> Option<&[u8]> {
        Some(&self.buffer.on_host()?[..self.byte_len()])
    }

    /// Returns what [`Array::bytes`] does, to be changed in place.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let len = self.bytes()?.len();
        Some(&mut self.buffer.bytes_mut()[..len])
    }

    /// Returns its elements. `u16` gives the bits of the 16-bit floats, and `u8` serves for booleans.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        T::cast(self.dtype, self.host_bytes()?).ok_or_else(|| {
            let cause = format!("the array holds {}, not {}", self.dtype.name(), std::any::type_name::<T>());
            Error::usage(cause, "ask for the type that `dtype` gives")
        })
    }

    /// Returns the memory behind it, for the `BatchMemory` that made it.
    #[doc(hidden)]
    pub fn into_buffer(self) -> Box<dyn Buffer> {
        self.buffer
    }
}

/// The memory of one array of one batch.
pub trait Buffer: Any + Send + Sync {
    /// Returns the bytes that workers write to. A pool aligns them to 64 bytes.
    fn bytes_mut(&mut self) -> &mut [u8];

    /// Takes note that the first `rows` samples have been written. It is called once, on a worker.
    fn filled(&mut self, rows: usize) -> Result<()>;

    /// Returns the finished array, if it stays in host memory.
    fn on_host(&self) -> Option<&[u8]>;
}

impl Buffer for Vec<u8> {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn on_host(&self) -> Option<&[u8]> {
        Some(self)
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Array({}{:?})", self.dtype.name(), self.shape)
    }
}

/// A type that an [`Array`] can be read as.
pub trait Element: sealed::Cast {}

mod sealed {
    pub trait Cast: Sized {
        fn cast(dtype: super::DType, bytes: &[u8]) -> Option<&[Self]>;
    }
}

macro_rules! elements {
    ($($element:ty: $dtypes:pat),*) => {$(
        impl Element for $element {}

        impl sealed::Cast for $element {
            fn cast(dtype: DType, bytes: &[u8]) -> Option<&[Self]> {
                // An empty vector has no allocation, and so no alignment.
                let elements = if bytes.is_empty() { Some(&[][..]) } else { zerocopy::FromBytes::ref_from_bytes(bytes).ok() };
                elements.filter(|_| matches!(dtype, $dtypes))
            }
        }
    )*};
}

elements!(u8: DType::U8 | DType::Bool, u16: DType::U16 | DType::F16 | DType::BF16, u32: DType::U32, u64: DType::U64);
elements!(i8: DType::I8, i16: DType::I16, i32: DType::I32, i64: DType::I64, f32: DType::F32, f64: DType::F64);
