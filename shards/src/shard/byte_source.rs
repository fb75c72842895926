//! The one way to ask for a range of a shard or of its index, wherever the bytes are.

use std::fs::File;
use std::ops::Range;

use tarfeed_base::error::Result;

use super::{changed, unreadable};
use crate::index::Index;
use crate::io;
use crate::tar::Extent;

/// Bytes that can be read by range: a local file, an unpacked copy, an object on a server, or a cache before that.
pub(super) trait ByteSource: Send + Sync {
    /// Returns all of `range`, or fails.
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>>;
}

impl ByteSource for File {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        io::read_range(self, range).map_err(unreadable)
    }
}

/// Part of a member's bytes, which may have been read together with its header.
pub(super) struct MemberPart {
    bytes: Vec<u8>,
    skipped: usize,
}

impl MemberPart {
    /// Reads as much of `part` as the member has, and fails unless its header is still the one that was indexed.
    pub(super) fn read(
        source: &dyn ByteSource,
        index: &Index,
        extent: Extent,
        part: Range<u64>,
    ) -> Result<Self> {
        let (size, header) = (index.size(extent), extent.with_header().start);
        let part = part.start.min(size)..part.end.min(size);
        let stored = extent.offset + part.start..extent.offset + part.end;
        let has_header = || source.read(header..extent.offset).map(|bytes| extent.has_header(&bytes));
        let (bytes, skipped, is_right) = match index.sparse(extent) {
            Some(sparse) => {
                let read_piece = |at, piece: &mut [u8]| {
                    let start = extent.offset + at;
                    source.read(start..start + piece.len() as u64).map(|bytes| piece.copy_from_slice(&bytes))
                };
                (sparse.expand_part(part, extent.size, read_piece)?, 0, has_header()?)
            }
            // The index of lines is used only for the very file that it was made from, so the file version is enough.
            None if extent.is_line => (source.read(stored)?, 0, true),
            None if part.start == 0 => {
                let bytes = source.read(header..stored.end)?;
                let is_right = extent.has_header(&bytes);
                (bytes, (extent.offset - header) as usize, is_right)
            }
            None => (source.read(stored)?, 0, has_header()?),
        };
        if is_right { Ok(Self { bytes, skipped }) } else { Err(changed()) }
    }
}

impl AsRef<[u8]> for MemberPart {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[self.skipped..]
    }
}
