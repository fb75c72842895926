//! MessagePack. An extension type comes as a list of its code and its bytes.

use rmpv::Value as Packed;

use super::value_limit::ValueLimitReader;
use super::{MAX_NESTING, cannot_store, deeper, invalid, too_deep};
use tarfeed_base::error::Result;
use tarfeed_base::value::Value;

const NAME: &str = "MessagePack";

pub(super) fn decode(data: &[u8]) -> Result<Value> {
    let (packed, _room) = ValueLimitReader::whole(NAME, data, parse)?;
    unpack(packed, 0)
}

fn parse(input: &mut ValueLimitReader) -> Result<Packed> {
    // The crate counts two levels for each list, and up to three for what is innermost.
    rmpv::decode::read_value_with_max_depth(input, 2 * MAX_NESTING + 3).map_err(|error| match error {
        rmpv::decode::Error::DepthLimitExceeded => too_deep(),
        other => invalid(NAME, other),
    })
}

fn unpack(packed: Packed, depth: usize) -> Result<Value> {
    let inner = |item| unpack(item, deeper(depth)?);
    Ok(match packed {
        Packed::Nil => Value::Null,
        Packed::Boolean(flag) => flag.into(),
        Packed::Integer(number) => {
            number.as_i64().map_or_else(|| Value::BigInt(number.to_string()), Value::Int)
        }
        Packed::F32(number) => f64::from(number).into(),
        Packed::F64(number) => number.into(),
        // The format's first version had no type for bytes, and stored them as strings.
        Packed::String(text) => String::from_utf8(text.into_bytes())
            .map_or_else(|not_text| not_text.into_bytes().into(), Value::from),
        Packed::Binary(bytes) => bytes.into(),
        Packed::Array(items) => Value::List(items.into_iter().map(inner).collect::<Result<_>>()?),
        Packed::Map(entries) => Value::Map(
            entries.into_iter().map(|(key, item)| Ok((inner(key)?, inner(item)?))).collect::<Result<_>>()?,
        ),
        Packed::Ext(code, bytes) => Value::List(vec![i64::from(code).into(), bytes.into()]),
    })
}

pub(super) fn encode(value: &Value) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    rmpv::encode::write_value(&mut out, &pack(value, 0)?).map_err(|_| cannot_store(value, NAME))?;
    Ok(out)
}

fn pack(value: &Value, depth: usize) -> Result<Packed> {
    let inner = |item: &Value| pack(item, deeper(depth)?);
    let value = value.plain();
    Ok(match value.as_ref() {
        Value::Null => Packed::Nil,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::BigInt(digits) => digits.parse::<u64>().map_err(|_| cannot_store(&value, NAME))?.into(),
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.as_str().into(),
        Value::Bytes(bytes) => Packed::Binary(bytes.to_vec()?),
        Value::List(items) => Packed::Array(items.iter().map(inner).collect::<Result<_>>()?),
        Value::Map(entries) => Packed::Map(
            entries.iter().map(|(key, item)| Ok((inner(key)?, inner(item)?))).collect::<Result<_>>()?,
        ),
        other => return Err(cannot_store(other, NAME)),
    })
}
