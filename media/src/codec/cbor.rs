//! CBOR. A tagged value comes without its tag, except that big numbers are numbers.

use ciborium::Value as Item;

use super::value_limit::ValueLimitReader;
use super::{MAX_NESTING, cannot_store, deeper, invalid, too_deep};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::Value;

const NAME: &str = "CBOR";
const POSITIVE_BIGNUM: u64 = 2;
const NEGATIVE_BIGNUM: u64 = 3;
const STRING_REFERENCE: u64 = 25;
const SHARED_REFERENCE: u64 = 29;

pub(super) fn decode(data: &[u8]) -> Result<Value> {
    let (item, _room) = ValueLimitReader::whole(NAME, data, parse)?;
    from_item(item)
}

fn parse(input: &mut ValueLimitReader) -> Result<Item> {
    ciborium::de::from_reader_with_recursion_limit(input, MAX_NESTING).map_err(|error| match error {
        ciborium::de::Error::Io(_) => invalid(NAME, "it is truncated"),
        ciborium::de::Error::RecursionLimitExceeded => too_deep(),
        other => invalid(NAME, other),
    })
}

fn from_item(item: Item) -> Result<Value> {
    Ok(match item {
        Item::Null => Value::Null,
        Item::Bool(flag) => flag.into(),
        Item::Integer(number) => Value::whole_number(number.into()),
        Item::Float(number) => number.into(),
        Item::Text(text) => text.into(),
        Item::Bytes(bytes) => bytes.into(),
        Item::Tag(tag @ (POSITIVE_BIGNUM | NEGATIVE_BIGNUM), bytes) => {
            let digits = bytes.as_bytes().filter(|bytes| bytes.len() <= size_of::<u128>());
            let digits = digits.ok_or_else(|| invalid(NAME, "a number has more than 128 bits"))?;
            let size = digits.iter().fold(0, |size, &byte| size << 8 | u128::from(byte));
            match i128::try_from(size) {
                Ok(size) => Value::whole_number(if tag == NEGATIVE_BIGNUM { -1 - size } else { size }),
                Err(_) if tag == POSITIVE_BIGNUM => Value::BigInt(size.to_string()),
                Err(_) => return Err(invalid(NAME, "a number has more than 128 bits")),
            }
        }
        Item::Tag(STRING_REFERENCE | SHARED_REFERENCE, _) => {
            return Err(Error::bad_sample(
                "it refers back to earlier values, which is not supported",
                "pass a decoder of your own, such as cbor2.loads",
            ));
        }
        Item::Tag(_, item) => from_item(*item)?,
        Item::Array(items) => Value::List(items.into_iter().map(from_item).collect::<Result<_>>()?),
        Item::Map(entries) => Value::Map(
            (entries.into_iter().map(|(key, item)| Ok((from_item(key)?, from_item(item)?))))
                .collect::<Result<_>>()?,
        ),
        _ => return Err(invalid(NAME, "it holds a value of an unknown type")),
    })
}

pub(super) fn encode(value: &Value) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    ciborium::into_writer(&to_item(value, 0)?, &mut out).map_err(|_| cannot_store(value, NAME))?;
    Ok(out)
}

fn to_item(value: &Value, depth: usize) -> Result<Item> {
    let inner = |item: &Value| to_item(item, deeper(depth)?);
    let value = value.plain();
    Ok(match value.as_ref() {
        Value::Null => Item::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::BigInt(digits) => (digits.parse::<u128>().map(Item::from))
            .or_else(|_| digits.parse::<i128>().map(Item::from))
            .map_err(|_| cannot_store(&value, NAME))?,
        Value::Float(number) => (*number).into(),
        Value::Text(text) => text.as_str().into(),
        Value::Bytes(bytes) => Item::Bytes(bytes.to_vec()?),
        Value::List(items) => Item::Array(items.iter().map(inner).collect::<Result<_>>()?),
        Value::Map(entries) => Item::Map(
            entries.iter().map(|(key, item)| Ok((inner(key)?, inner(item)?))).collect::<Result<_>>()?,
        ),
        other => return Err(cannot_store(other, NAME)),
    })
}
