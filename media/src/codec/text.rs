//! UTF-8 text, and numbers written as text.

use super::{CORRECT_IT, cannot_store};
use tarfeed_base::error::{Error, Result, quoted};
use tarfeed_base::text::{BYTE_ORDER_MARK, is_utf16, without_bom};
use tarfeed_base::value::{Value, whole_float};

/// The most digits in a number. Python converts no longer number.
const MAX_DIGITS: usize = 4300;

/// Returns bytes as text. A byte-order mark is dropped, and all else is kept as it was written.
pub fn decode(data: &[u8]) -> Result<&str> {
    std::str::from_utf8(without_bom(data)).map_err(|error| {
        let fault = if is_utf16(data) { "it is UTF-16".into() } else { error.to_string() };
        Error::bad_sample(format!("it is not UTF-8 text ({fault})"), "save it as UTF-8, or read it as bytes")
    })
}

pub(super) fn encode(text: &str) -> Vec<u8> {
    // Decoding drops one mark, which must not be the text's own.
    let guard = if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK } else { "" };
    [guard, text].concat().into_bytes()
}

/// Parses a whole number in decimal, perhaps with spaces around it. Returns `None` for any other text.
pub(crate) fn whole_number(text: &str) -> Option<Value> {
    let text = text.trim();
    text.parse().map(Value::Int).ok().or_else(|| {
        let (sign, digits) = text.strip_prefix('-').map_or(("", text), |digits| ("-", digits));
        (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| Value::BigInt([sign, digits.trim_start_matches('0')].concat()))
    })
}

pub(super) fn within_digits(number: Value) -> Result<Value> {
    match number {
        Value::BigInt(digits) if digits.trim_start_matches('-').len() > MAX_DIGITS => {
            Err(Error::bad_sample("a number has more than the limit of 4,300 digits", CORRECT_IT))
        }
        number => Ok(number),
    }
}

pub(super) fn decode_whole_number(data: &[u8]) -> Result<Value> {
    let text = decode(data)?;
    whole_number(text)
        .or_else(|| whole_float(text.trim().parse().ok()?).map(Value::Int))
        .ok_or_else(|| Error::bad_sample(format!("{} is not a whole number", quoted(data)), CORRECT_IT))
        .and_then(within_digits)
}

pub(super) fn encode_whole_number(value: &Value) -> Result<Vec<u8>> {
    match value.plain().as_ref() {
        Value::Bool(flag) => Ok(u8::from(*flag).to_string().into_bytes()),
        Value::Int(number) => Ok(number.to_string().into_bytes()),
        Value::BigInt(digits) => Ok(digits.clone().into_bytes()),
        Value::Text(text)
            if whole_number(text).is_some_and(|number| format!("{number:?}") == text.as_str()) =>
        {
            Ok(text.as_bytes().to_vec())
        }
        _ => Err(cannot_store(value, "a whole number")),
    }
}
