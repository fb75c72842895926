//! NumPy's `.npz` files: a zip of named arrays.

use std::io::Write;

use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use rawzip::{CompressionMethod, ZipArchive, ZipArchiveWriter};

use super::{MAX_INFLATED, cannot_store, inflate, inflates_too_far, invalid, npy};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::Value;

const NAME: &str = "npz";

fn room_for(zipped: &[u8]) -> u64 {
    MAX_INFLATED + zipped.len() as u64
}

/// Returns the named arrays, or `None` if the file holds anything but arrays of booleans and numbers.
pub(super) fn decode(data: &[u8]) -> Result<Option<Value>> {
    let broken = |error| invalid(NAME, error);
    let archive = ZipArchive::from_slice(data).map_err(broken)?;
    let (mut entries, mut arrays, mut room) = (archive.entries(), Vec::new(), room_for(data));
    while let Some(entry) = entries.next_entry().map_err(broken)? {
        let path = entry.file_path();
        let Some(name) = path.as_ref().strip_suffix(b".npy") else { return Ok(None) };
        let stored = archive.get_entry(entry.wayfinder()).map_err(broken)?;
        // What is stored plainly counts too, since entries may overlap.
        let bytes = match entry.compression_method() {
            CompressionMethod::STORE => inflate(stored.verifying_reader(stored.data()), room)?,
            CompressionMethod::DEFLATE => {
                inflate(stored.verifying_reader(DeflateDecoder::new(stored.data())), room)?
            }
            _ => return Ok(None),
        };
        room -= bytes.len() as u64;
        let Some(array) = npy::decode(&bytes)? else { return Ok(None) };
        arrays.push((String::from_utf8_lossy(name).into_owned().into(), array.into()));
    }
    Ok(Some(Value::Map(arrays)))
}

pub(super) fn encode(value: &Value) -> Result<Vec<u8>> {
    let refusal = || cannot_store(value, "npz, which takes a dict of named arrays");
    let Value::Map(entries) = value else { return Err(refusal()) };
    let (mut out, mut inflated) = (Vec::new(), 0);
    let mut archive = ZipArchiveWriter::new(&mut out);
    let failed =
        |error: rawzip::Error| Error::bad_sample(format!("it cannot be zipped ({error})"), "correct it");
    for (name, array) in entries {
        let Value::Text(name) = name else { return Err(refusal()) };
        let bytes = npy::encode(&*array.to_array()?)?;
        inflated += bytes.len() as u64;
        let mut add = || {
            let path = [name, ".npy"].concat();
            let (mut entry, config) =
                archive.new_file(&path).compression_method(CompressionMethod::DEFLATE).start()?;
            let mut writer = config.wrap(DeflateEncoder::new(&mut entry, flate2::Compression::default()));
            writer.write_all(&bytes)?;
            let (encoder, descriptor) = writer.finish()?;
            encoder.finish()?;
            entry.finish(descriptor)
        };
        add().map_err(failed)?;
    }
    archive.finish().map_err(failed)?;
    if inflated > room_for(&out) { Err(inflates_too_far()) } else { Ok(out) }
}
