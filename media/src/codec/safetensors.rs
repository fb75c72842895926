//! safetensors files: a JSON header that names arrays, and then their bytes.

use super::{invalid, json};
use tarfeed_base::error::Result;
use tarfeed_base::room;
use tarfeed_base::value::Value;
use tarfeed_base::value::array::{Array, DType, byte_len};

const NAME: &str = "safetensors";
const TYPES: [(&str, DType); 14] = [
    ("BOOL", DType::Bool),
    ("U8", DType::U8),
    ("U16", DType::U16),
    ("U32", DType::U32),
    ("U64", DType::U64),
    ("I8", DType::I8),
    ("I16", DType::I16),
    ("I32", DType::I32),
    ("I64", DType::I64),
    ("F16", DType::F16),
    ("BF16", DType::BF16),
    ("F32", DType::F32),
    ("F64", DType::F64),
    ("C64", DType::C64),
];

/// Returns the named arrays. One of a type that tarfeed lacks, such as 8-bit floats, is left out.
pub(super) fn decode(data: &[u8]) -> Result<Value> {
    let split = data
        .split_first_chunk()
        .and_then(|(len, rest)| rest.split_at_checked(u64::from_le_bytes(*len).try_into().ok()?));
    let (header, elements) = split.ok_or_else(|| invalid(NAME, "its header is truncated"))?;
    let Ok(Value::Map(entries)) = json::decode(header) else {
        return Err(invalid(NAME, "its header is no JSON object"));
    };
    let (mut arrays, mut room) = (Vec::new(), elements.len());
    for (name, entry) in entries {
        let is_named = |&&(own, _): &&(&str, DType)| matches!(entry.get("dtype"), Some(Value::Text(text)) if text == own);
        let Some(&(_, dtype)) = TYPES.iter().find(is_named).filter(|_| entry.get("data_offsets").is_some())
        else {
            continue;
        };
        let found =
            sizes(entry.get("shape")).zip(sizes(entry.get("data_offsets"))).and_then(|(shape, offsets)| {
                let bytes = elements.get(*offsets.first()?..*offsets.get(1)?)?;
                // Arrays must not overlap, or a small file could ask for any amount of memory.
                room = room.checked_sub(bytes.len())?;
                (byte_len(dtype, &shape) == Some(bytes.len())).then_some((shape, bytes))
            });
        let (shape, bytes) =
            found.ok_or_else(|| invalid(NAME, format!("{name:?} is truncated or misplaced")))?;
        arrays.push((name, Array::new(dtype, shape, room::copy_of(bytes)?)?.into()));
    }
    Ok(Value::Map(arrays))
}

fn sizes(list: Option<&Value>) -> Option<Vec<usize>> {
    let Some(Value::List(items)) = list else { return None };
    items.iter().map(|item| if let &Value::Int(size) = item { size.try_into().ok() } else { None }).collect()
}
