//! An index whose checksums are right may say anything, and still causes nothing worse than an error.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use tarfeed::{Bytes, Image, Loader, OnError, OpenOptions};
use tarfeed_fuzz::{accepted, contents, written};
use xxhash_rust::xxh3::xxh3_64;

const STAMP: std::ops::Range<usize> = 16..40;
const TABLE: usize = 48;

/// The shard that the seeds are indexes of, and its true index.
static SHARD: LazyLock<(PathBuf, Vec<u8>)> = LazyLock::new(|| {
    let path = written("shard.tar", &std::fs::read("target/fuzz/corpus/index.tar").unwrap());
    _ = OpenOptions::new().write_indexes(true).open([&path]).unwrap();
    (path.clone(), std::fs::read(path.with_extension("tar.tfi")).unwrap())
});

/// Makes it an index of the shard, with every checksum that docs/formats.md names.
fn seal(index: &mut [u8]) -> Option<()> {
    let number =
        |index: &[u8], at: usize| Some(u64::from_le_bytes(*index.get(at..)?.first_chunk()?) as usize);
    index.get_mut(STAMP)?.copy_from_slice(&SHARD.1[STAMP]);
    let end =
        number(index, TABLE - 8)?.checked_mul(32)?.checked_add(TABLE).filter(|&end| end < index.len())?;
    for entry in (TABLE..end).step_by(32) {
        let (offset, len) = (number(index, entry + 8)?, number(index, entry + 16)?);
        let checksum = index.get(offset..).and_then(|rest| rest.get(..len)).map_or(0, xxh3_64);
        index[entry + 24..entry + 32].copy_from_slice(&checksum.to_le_bytes());
    }
    let checksum = xxh3_64(&index[..end]);
    index.get_mut(end..end + 8)?.copy_from_slice(&checksum.to_le_bytes());
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut index = input.to_vec();
    let shard = &SHARD.0;
    seal(&mut index);
    written("shard.tar.tfi", &index);
    let Some(data) = accepted(tarfeed::open(shard)) else { return };
    for shard in data.shards().unwrap() {
        shard.listing().for_each(|(key, fields)| _ = std::hint::black_box((key, fields.last())));
    }
    contents(Ok(data.clone()));
    let loader = Loader::builder(data, 4).field("image", Image::new(8)).field("label", Bytes::new("cls"));
    if let Some(mut loader) = accepted(loader.on_error(OnError::Skip).threads(1).build()) {
        loader.iter().for_each(|batch| _ = accepted(batch));
    }
});
