//! What the loader's targets share.

#![cfg(feature = "loader")]

use std::ffi::OsString;
use std::path::PathBuf;

use tarfeed::{Dataset, ErrorKind, Reading, Result, Sample, Value};

/// Larger fields, which only sparse or compressed members give, slow the search down.
const MAX_COPIED_BYTES: usize = 1 << 20;

/// A key, and each field's name, size and bytes.
pub type Contents = (OsString, Vec<(String, usize, Vec<u8>)>);

/// Any input may be refused, but not as a fault of tarfeed's, nor in words that a terminal would act on.
pub fn accepted<T>(result: Result<T>) -> Option<T> {
    let check = |error: &tarfeed::Error| {
        let message = error.to_string();
        assert!(error.kind() != ErrorKind::Internal && !message.contains(char::is_control), "{message:?}");
    };
    result.inspect_err(check).ok()
}

/// Writes a file in the folder that `scripts/fuzz` makes for each run.
pub fn written(name: &str, bytes: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(name);
    _ = std::fs::remove_file(&path);
    std::fs::write(&path, bytes).unwrap();
    path
}

/// `None` if any of it is refused.
pub fn contents(data: Result<Dataset>) -> Option<Vec<Contents>> {
    let of_sample = |sample: Result<Sample>| {
        let sample = sample?;
        let fields = sample.fields().map(|(name, value)| match value {
            Value::Bytes(bytes) if bytes.len() > MAX_COPIED_BYTES => {
                Ok((name.into(), bytes.len(), Vec::new()))
            }
            Value::Bytes(bytes) => Ok((name.into(), bytes.len(), bytes.to_vec()?)),
            other => panic!("{other:?} is not as stored"),
        });
        Ok((sample.key().into(), fields.collect::<Result<_>>()?))
    };
    accepted(data.and_then(|data| data.read(Reading::new().threads(1))?.map(of_sample).collect()))
}
