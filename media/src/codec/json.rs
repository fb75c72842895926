//! JSON as Python reads and writes it: with `NaN`, `Infinity` and whole numbers past 64 bits.

use jiter::{Jiter, JiterError, Peek};

use super::{
    MAX_VALUE_BYTES, MAX_VALUES, VALUES_BETWEEN_CHECKS, cannot_store, deeper, invalid, text, too_many_values,
};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::room::{self, Room};
use tarfeed_base::text::{is_utf16, without_bom, without_lone_surrogates};
use tarfeed_base::value::Value;

/// The room that a list or dict starts with, which saves growing most of them.
const USUAL_LEN: usize = 8;
/// The number of values after which spare room would cost more than it saves.
const FEW_VALUES: usize = 1000;

enum Fault {
    Syntax(JiterError),
    Limit(Error),
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error)
    }
}

/// Parses one JSON value.
pub fn decode(data: &[u8]) -> Result<Value> {
    let parsed = parse(data, |parser, peek| read(parser, peek, 0, &mut 0));
    parsed.map_err(|fault| match fault {
        _ if is_utf16(data) => invalid("JSON", "it is UTF-16, not UTF-8"),
        Fault::Syntax(error) => {
            let place = Jiter::new(without_bom(data)).error_position(error.index);
            invalid("JSON", format!("{} at {place}", error.error_type))
        }
        Fault::Limit(error) => error,
    })
}

fn parse<T>(
    data: &[u8],
    take: impl Fn(&mut Jiter, Peek) -> std::result::Result<T, Fault>,
) -> std::result::Result<T, Fault> {
    let whole = |data: &[u8]| {
        let mut parser = Jiter::new(data).with_allow_inf_nan();
        let peek = parser.peek()?;
        let value = take(&mut parser, peek)?;
        parser.finish()?;
        Ok(value)
    };
    let data = without_bom(data);
    whole(data).or_else(|fault| without_lone_surrogates(data).map_or(Err(fault), |mended| whole(&mended)))
}

fn read(
    parser: &mut Jiter,
    peek: Peek,
    depth: usize,
    values: &mut usize,
) -> std::result::Result<Value, Fault> {
    *values += 1;
    if *values > MAX_VALUES {
        return Err(Fault::Limit(too_many_values()));
    }
    if values.is_multiple_of(VALUES_BETWEEN_CHECKS) {
        // Other threads may take some meanwhile, so this asks for several times the need.
        drop(Room::for_bytes(4 * VALUES_BETWEEN_CHECKS * MAX_VALUE_BYTES).map_err(Fault::Limit)?);
    }
    let room = if *values < FEW_VALUES { USUAL_LEN } else { 0 };
    Ok(match peek {
        Peek::Null => parser.known_null().map(|()| Value::Null)?,
        Peek::True | Peek::False => parser.known_bool(peek)?.into(),
        Peek::String => parser.known_str()?.into(),
        Peek::Array => {
            let (depth, mut items) = (deeper(depth).map_err(Fault::Limit)?, Vec::with_capacity(room));
            let mut next = parser.known_array()?;
            while let Some(peek) = next {
                room::push(&mut items, read(parser, peek, depth, values)?).map_err(Fault::Limit)?;
                next = parser.array_step()?;
            }
            Value::List(items)
        }
        Peek::Object => {
            let (depth, mut entries) = (deeper(depth).map_err(Fault::Limit)?, Vec::with_capacity(room));
            let mut next = parser.known_object()?.map(Value::from);
            while let Some(key) = next {
                let peek = parser.peek()?;
                room::push(&mut entries, (key, read(parser, peek, depth, values)?)).map_err(Fault::Limit)?;
                next = parser.next_key()?.map(Value::from);
            }
            Value::Map(entries)
        }
        _ => {
            let number = std::str::from_utf8(parser.known_number_bytes(peek)?).unwrap_or_default();
            if let Ok(whole) = number.parse() {
                return Ok(Value::Int(whole));
            }
            let value = text::whole_number(number).or_else(|| number.parse().ok().map(Value::Float));
            let value = value.ok_or_else(|| invalid("JSON", "a number cannot be read"));
            value.and_then(text::within_digits).map_err(Fault::Limit)?
        }
    })
}

pub(super) fn encode(value: &Value) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    write(value, &mut out, 0).map(|()| out)
}

fn write(value: &Value, out: &mut Vec<u8>, depth: usize) -> Result<()> {
    match value.plain().as_ref() {
        Value::Float(number) if number.is_infinite() => {
            out.extend(if *number < 0.0 { "-Infinity" } else { "Infinity" }.as_bytes());
        }
        simple @ (Value::Null | Value::Bool(_) | Value::Int(_) | Value::Float(_)) => {
            out.extend(format!("{simple:?}").as_bytes());
        }
        Value::BigInt(digits) => out.extend(digits.as_bytes()),
        Value::Text(text) => {
            serde_json::to_writer(out, text.as_str()).map_err(|_| cannot_store(value, "JSON"))?
        }
        Value::List(items) => {
            let depth = deeper(depth)?;
            out.push(b'[');
            for (number, item) in items.iter().enumerate() {
                out.extend((number > 0).then_some(b','));
                write(item, out, depth)?;
            }
            out.push(b']');
        }
        Value::Map(entries) => {
            let depth = deeper(depth)?;
            out.push(b'{');
            for (number, (key, item)) in entries.iter().enumerate() {
                if !matches!(key, Value::Text(_)) {
                    let cause = format!("the key {key:?} would read back from JSON as a string");
                    return Err(Error::bad_sample(cause, "make it a string, or use the extension mp"));
                }
                out.extend((number > 0).then_some(b','));
                write(key, out, depth)?;
                out.push(b':');
                write(item, out, depth)?;
            }
            out.push(b'}');
        }
        other => return Err(cannot_store(other, "JSON")),
    }
    Ok(())
}
