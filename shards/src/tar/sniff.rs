//! Says what a file is when it is not a tar archive.

use crate::compression::Compression;
use tarfeed_base::error::{Error, quoted};

/// The number of bytes at a file's start that is enough to tell its compression from a tar header.
pub(crate) const SNIFFED_BYTES: usize = super::BLOCK as usize;

pub(crate) const PARQUET_REMEDY: &str = "give pyarrow.parquet.read_table(path) to from_rows or join";

/// Returns the compression of a file that begins so. A member's name may look like any magic number.
pub(crate) fn compression_of(start: &[u8]) -> Option<Compression> {
    Compression::of_magic(start).filter(|_| !super::begins_with_header(start))
}

/// Returns an error for a file that begins with `start`, if that is a kind of file we know.
pub(super) fn recognise(start: &[u8]) -> Option<Error> {
    let other =
        |what: &str, remedy: &str| Some(Error::bad_shard(format!("it is {what}, not a tar archive"), remedy));
    let text =
        start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start().to_ascii_lowercase();
    match start {
        [] => other("empty (0 bytes)", "fetch or write it again"),
        [b'P', b'K', 3 | 5, 4 | 6, ..] => other("a zip file", "unzip it and pack the files with tar"),
        [b'P', b'A', b'R', b'1', ..] => {
            other("a Parquet file", &format!("name only the .tar files, or {PARQUET_REMEDY}"))
        }
        [0xFF, 0xD8, 0xFF, ..] | [0x89, b'P', b'N', b'G', ..] => {
            other("a picture", "pack the pictures with tar")
        }
        _ if start.starts_with(b"TFINDEX\0") => other("a tarfeed index", "name only the .tar files"),
        _ if text.starts_with(b"version https://git-lfs") => other("a Git LFS pointer", "run `git lfs pull`"),
        _ if compression_of(start).is_some() => other("compressed twice", "decompress it once"),
        _ if text.starts_with(b"{") || text.starts_with(b"[") => other(
            "JSON",
            "if it has a sample a line, end its name in .jsonl or .json; if it is a server's error, fetch it again",
        ),
        _ if text.starts_with(b"<") => {
            other("a web page (HTML or XML)", "the download failed or needed a login, so fetch it again")
        }
        _ => None,
    }
}

pub(super) fn unknown(start: &[u8]) -> Error {
    let cause = format!("it is not a tar archive (it begins with {})", quoted(&start[..start.len().min(24)]));
    Error::bad_shard(
        cause,
        "check that the source names only WebDataset shards, and join the pieces of a split archive with `cat`",
    )
}
