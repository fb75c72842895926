//! The types of arrays' elements.

use half::{bf16, f16};

use crate::value::Value;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DType {
    Bool,
    U8,
    U16,
    U32,
    U64,
    I8,
    I16,
    I32,
    I64,
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

/// Each type with its name, NumPy's code for it, and its size, in the order of the variants.
const TYPES: [(DType, &str, Option<&str>, usize); 15] = [
    (DType::Bool, "bool", Some("b1"), 1),
    (DType::U8, "uint8", Some("u1"), 1),
    (DType::U16, "uint16", Some("u2"), 2),
    (DType::U32, "uint32", Some("u4"), 4),
    (DType::U64, "uint64", Some("u8"), 8),
    (DType::I8, "int8", Some("i1"), 1),
    (DType::I16, "int16", Some("i2"), 2),
    (DType::I32, "int32", Some("i4"), 4),
    (DType::I64, "int64", Some("i8"), 8),
    (DType::F16, "float16", Some("f2"), 2),
    (DType::BF16, "bfloat16", None, 2),
    (DType::F32, "float32", Some("f4"), 4),
    (DType::F64, "float64", Some("f8"), 8),
    (DType::C64, "complex64", Some("c8"), 8),
    (DType::C128, "complex128", Some("c16"), 16),
];

/// One element's bytes, followed by zeros.
pub(crate) type ElementBytes = [u8; 16];

impl DType {
    /// Returns the number of bytes in an element.
    pub fn size(self) -> usize {
        TYPES[self as usize].3
    }

    /// Returns the name that NumPy and torch use.
    pub fn name(self) -> &'static str {
        TYPES[self as usize].1
    }

    /// Returns the type that has this [`name`](Self::name).
    #[doc(hidden)]
    pub fn from_name(name: &str) -> Option<Self> {
        TYPES.iter().find(|row| row.1 == name).map(|row| row.0)
    }

    /// Returns NumPy's short name, such as `f4`. It has none for bfloat16.
    #[doc(hidden)]
    pub fn code(self) -> Option<&'static str> {
        TYPES[self as usize].2
    }

    /// Returns the type that NumPy writes as `f4` or the like.
    #[doc(hidden)]
    pub fn from_code(code: &str) -> Option<Self> {
        TYPES.iter().find(|row| row.2 == Some(code)).map(|row| row.0)
    }

    pub(crate) fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// Returns the number of bytes in a real element, or in either half of a complex one.
    #[doc(hidden)]
    pub fn part_size(self) -> usize {
        self.size() >> usize::from(self.is_complex())
    }

    /// Returns a number as an element, or `None` if the type cannot hold it. Floats may be rounded, but not to
    /// infinity.
    #[doc(hidden)]
    pub fn element(self, number: &Value) -> Option<ElementBytes> {
        let (whole, real) = match *number {
            Value::Bool(flag) => (Some(flag.into()), f64::from(u8::from(flag))),
            Value::Int(whole) => (Some(i128::from(whole)), whole as f64),
            Value::Float(real) => ((real.fract() == 0.0).then_some(real as i128), real),
            _ => return None,
        };
        let padded = |bytes: &[u8]| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
        macro_rules! whole {
            ($element:ty) => {
                padded(&<$element>::try_from(whole?).ok()?.to_ne_bytes())
            };
        }
        macro_rules! rounded {
            ($rounded:expr) => {
                padded(&Some($rounded).filter(|it| it.is_finite() == real.is_finite())?.to_ne_bytes())
            };
        }
        Some(match self {
            Self::Bool => padded(&[u8::try_from(whole?).ok().filter(|&flag| flag <= 1)?]),
            Self::U8 => whole!(u8),
            Self::U16 => whole!(u16),
            Self::U32 => whole!(u32),
            Self::U64 => whole!(u64),
            Self::I8 => whole!(i8),
            Self::I16 => whole!(i16),
            Self::I32 => whole!(i32),
            Self::I64 => whole!(i64),
            Self::F16 => rounded!(f16::from_f64(real)),
            Self::BF16 => rounded!(bf16::from_f64(real)),
            Self::F32 | Self::C64 => rounded!(real as f32),
            Self::F64 | Self::C128 => rounded!(real),
        })
    }

    /// Returns the number in one element's bytes, or `None` if it is complex.
    #[doc(hidden)]
    pub fn number(self, bytes: &[u8]) -> Option<Value> {
        macro_rules! read {
            ($element:ty) => {
                <$element>::from_ne_bytes(bytes.try_into().ok()?).into()
            };
        }
        Some(match self {
            Self::Bool => Value::Bool(bytes != [0]),
            Self::U8 => Value::Int(read!(u8)),
            Self::U16 => Value::Int(read!(u16)),
            Self::U32 => Value::Int(read!(u32)),
            Self::U64 => Value::whole_number(read!(u64)),
            Self::I8 => Value::Int(read!(i8)),
            Self::I16 => Value::Int(read!(i16)),
            Self::I32 => Value::Int(read!(i32)),
            Self::I64 => Value::Int(read!(i64)),
            Self::F16 => Value::Float(read!(f16)),
            Self::BF16 => Value::Float(read!(bf16)),
            Self::F32 => Value::Float(read!(f32)),
            Self::F64 => Value::Float(read!(f64)),
            Self::C64 | Self::C128 => return None,
        })
    }
}
