//! Any field is refused, or decodes to a value that stays the same when it is stored and decoded again.

#![no_main]

use tarfeed::Value;
use tarfeed::internal::{decoded, encoded};
use tarfeed_fuzz::accepted;

const NAMES: [&str; 10] = ["txt", "cls", "json", "mp", "cbor", "npy", "npz", "ten", "json.gz", "safetensors"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&kind, bytes)) = input.split_last() else { return };
    let name = NAMES[usize::from(kind) % NAMES.len()];
    let again = |bytes: Vec<u8>| {
        let value = accepted(decoded(name, &bytes.into()))?;
        accepted(encoded(name, &value).and_then(|stored| stored.to_vec()))
            .filter(|_| !matches!(value, Value::Bytes(_)))
    };
    if let Some(stored) = again(bytes.into()) {
        assert_eq!(again(stored.clone()), Some(stored));
    }
});
