//! The arrays of a batch.

use crate::error::{Error, Result};
use crate::memory::Buffer;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    I32,
    I64,
    F16,
    BF16,
    F32,
}

impl DType {
    /// Bytes in an element.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 => 8,
        }
    }

    /// The name that NumPy and torch use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::F16 => "float16",
            Self::BF16 => "bfloat16",
            Self::F32 => "float32",
        }
    }
}

/// One field of all the samples of a batch, dense and in row-major order.
///
/// Its memory is its own, and goes back to the loader when it is dropped.
pub struct Array {
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<usize>,
    pub(crate) buffer: Box<dyn Buffer>,
}

impl Array {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its dimensions, of which the first counts samples.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Its size in bytes.
    pub fn byte_len(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// Its elements' bytes in the machine's byte order, or `None` if it is on its way to a GPU.
    pub fn bytes(&self) -> Option<&[u8]> {
        Some(&self.buffer.on_host()?[..self.byte_len()])
    }

    /// As [`Array::bytes`], to be changed in place.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let len = self.bytes()?.len();
        Some(&mut self.buffer.bytes_mut()[..len])
    }

    /// Its elements. `u16` gives the bits of the 16-bit floats, and `u8` serves for booleans.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        let bytes =
            self.bytes().ok_or_else(|| Error::usage("the array is on a GPU", "deliver it to a stream"))?;
        T::cast(self.dtype, bytes).ok_or_else(|| {
            let cause = format!("the array holds {}, not {}", self.dtype.name(), std::any::type_name::<T>());
            Error::usage(cause, "ask for the type that `dtype` gives")
        })
    }

    /// The memory behind it, for the [`BatchMemory`](crate::memory::BatchMemory) that made it.
    pub fn into_buffer(self) -> Box<dyn Buffer> {
        self.buffer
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
                zerocopy::FromBytes::ref_from_bytes(bytes).ok().filter(|_| matches!(dtype, $dtypes))
            }
        }
    )*};
}

elements!(u8: DType::U8 | DType::Bool, u16: DType::F16 | DType::BF16, i32: DType::I32, i64: DType::I64, f32: DType::F32);
