//! webdataset's tenbin: a list of arrays, each as a chunk that describes it and a chunk of its elements.

use super::{cannot_store, invalid};
use tarfeed_base::error::Result;
use tarfeed_base::value::Value;
use tarfeed_base::value::array::{Array, DType};

const NAME: &str = "tenbin";
const MAGIC: &[u8] = b"~TenBin~";
const CHUNK_ALIGNMENT: usize = 64;
const MAX_DIMENSIONS: usize = 9;

pub(super) fn decode(mut data: &[u8]) -> Result<Value> {
    let mut arrays = Vec::new();
    while !data.is_empty() {
        let (dtype, shape) =
            described(chunk(&mut data)?).ok_or_else(|| invalid(NAME, "a header is damaged"))?;
        let array = Array::new(dtype, shape, tarfeed_base::room::copy_of(chunk(&mut data)?)?);
        arrays.push(array.map_err(|error| invalid(NAME, error.cause()))?.into());
    }
    Ok(Value::List(arrays))
}

fn chunk<'a>(data: &mut &'a [u8]) -> Result<&'a [u8]> {
    let truncated = || invalid(NAME, "it is truncated");
    let (magic, rest) = data.split_at_checked(MAGIC.len()).ok_or_else(truncated)?;
    if magic != MAGIC {
        return Err(invalid(NAME, "a chunk does not begin with ~TenBin~"));
    }
    let (len, rest) = rest.split_first_chunk().ok_or_else(truncated)?;
    let body = rest.get(..u64::from_ne_bytes(*len) as usize).ok_or_else(truncated)?;
    *data = rest.get(body.len().next_multiple_of(CHUNK_ALIGNMENT)..).unwrap_or_default();
    Ok(body)
}

fn described(header: &[u8]) -> Option<(DType, Vec<usize>)> {
    let [code, _name, rank, sides @ ..] = header.as_chunks::<8>().0 else { return None };
    let dtype = DType::from_code(std::str::from_utf8(code).ok()?.trim_end_matches('\0'))?;
    let sides = sides.get(..u64::from_ne_bytes(*rank) as usize)?;
    Some((dtype, sides.iter().map(|side| u64::from_ne_bytes(*side) as usize).collect()))
}

/// Encodes arrays. One array is stored as a list of one.
pub(super) fn encode(value: &Value) -> Result<Vec<u8>> {
    let arrays = if let Value::List(arrays) = value { arrays } else { std::slice::from_ref(value) };
    let mut out = Vec::new();
    for value in arrays {
        let array = value.to_array()?;
        let code = array.dtype().code().filter(|code| code.starts_with(['f', 'i', 'u']));
        let code = code.filter(|_| array.shape().len() <= MAX_DIMENSIONS);
        let mut header = code.ok_or_else(|| cannot_store(value, NAME))?.as_bytes().to_vec();
        header.resize(16, 0);
        header.extend(
            [&array.shape().len()].into_iter().chain(array.shape()).flat_map(|&n| (n as u64).to_ne_bytes()),
        );
        for body in [&header, array.host_bytes()?] {
            out.extend([MAGIC, &(body.len() as u64).to_ne_bytes(), body].into_iter().flatten());
            out.resize(out.len() + body.len().next_multiple_of(CHUNK_ALIGNMENT) - body.len(), 0);
        }
    }
    Ok(out)
}
