//! A cached column whose checksum is right may say anything, and still causes nothing worse than an error.

#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use tarfeed::{Dataset, Int};
use tarfeed_fuzz::{accepted, written};
use xxhash_rust::xxh3::xxh3_64;

/// Two shards, and the file that caches the column of one.
static CACHED: LazyLock<(Dataset, PathBuf)> = LazyLock::new(|| {
    let shards = ["a.jsonl", "b.jsonl"].map(|name| written(name, b"1\n2\n3\n"));
    let data = tarfeed::OpenOptions::new().open(shards).unwrap();
    data.column(Int::new("json")).unwrap();
    let mut files = tarfeed::internal::cache_root().unwrap().join("columns").read_dir().unwrap();
    (data, files.next().unwrap().unwrap().path())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (data, file) = &*CACHED;
    std::fs::write(file, [input, &xxh3_64(input).to_le_bytes()].concat()).unwrap();
    accepted(data.column(Int::new("json")));
});
