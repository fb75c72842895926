//! Says what a file is when it is not a tar archive.

use crate::error::{Error, quoted};
use crate::index::INDEX_MAGIC;

/// An error for a file that begins with `start`, if that is a kind of file we know.
pub(super) fn recognise(start: &[u8]) -> Option<Error> {
    let compressed = |tool: &str| {
        let cause = format!("it is compressed with {tool}, and only plain tar archives can be read");
        Some(Error::bad_shard(cause, format!("unpack it with `{tool} -dc`")))
    };
    let other =
        |what: &str, remedy: &str| Some(Error::bad_shard(format!("it is {what}, not a tar archive"), remedy));
    let text =
        start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start().to_ascii_lowercase();
    match start {
        [] => other("empty (0 bytes)", "fetch or write it again"),
        [0x1F, 0x8B, ..] => compressed("gzip"),
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => compressed("zstd"),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => compressed("xz"),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => compressed("bzip2"),
        [b'P', b'K', 3 | 5, 4 | 6, ..] => other("a zip file", "unzip it and pack the files with tar"),
        [b'P', b'A', b'R', b'1', ..] => other("a Parquet file", "name only the .tar files"),
        [0xFF, 0xD8, 0xFF, ..] | [0x89, b'P', b'N', b'G', ..] => {
            other("a picture", "pack the pictures with tar")
        }
        _ if start.starts_with(&INDEX_MAGIC) => other("a tarfeed index", "name only the .tar files"),
        _ if text.starts_with(b"version https://git-lfs") => other("a Git LFS pointer", "run `git lfs pull`"),
        _ if text.starts_with(b"<") => {
            other("a web page (HTML or XML)", "the download failed or needed a login, so fetch it again")
        }
        _ => None,
    }
}

pub(super) fn unknown(start: &[u8]) -> Error {
    let cause = format!("it is not a tar archive (it begins with {})", quoted(&start[..start.len().min(24)]));
    Error::bad_shard(cause, "check that the source names only WebDataset shards")
}
