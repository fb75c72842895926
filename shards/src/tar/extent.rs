//! Where a member lies in its file, and how a read tells that it is still there.

use std::ops::Range;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{BLOCK, Entry, InOrder, Scanner, signature};

/// Where a member's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub(crate) offset: u64,
    pub size: u64,
    /// A hash of the block before the bytes, which is their header; or, for a line, of the bytes themselves.
    pub(crate) signature: u32,
    pub(crate) is_line: bool,
    /// The member's long name, if each read is to check that too.
    pub(crate) long_name: Option<LongName>,
}

/// A name that the signature does not cover, because it is too long for the header or is not ASCII.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LongName {
    /// How many blocks before the header may hold it.
    blocks: u8,
    hash: u32,
}

impl LongName {
    /// The longest name that is sure to fit a header, which has 100 bytes for a name that may begin with `./`.
    const MAX_SHORT: usize = 96;
    /// What extension headers may take besides the name, for times and attributes.
    const MAX_OTHER_BYTES: u64 = 16 << 10;

    pub(crate) fn is_needed(key: &[u8], field: &str) -> bool {
        key.len() + 1 + field.len() > Self::MAX_SHORT || !key.is_ascii() || !field.is_ascii()
    }

    /// Returns the check for a member's name. `gap` is the most bytes that lie between the member before and this
    /// one's header.
    pub(crate) fn new(key: &[u8], field: &str, gap: u64) -> Self {
        let blocks = gap.min((key.len() + field.len()) as u64 + Self::MAX_OTHER_BYTES) / BLOCK;
        Self { blocks: blocks.try_into().unwrap_or(u8::MAX), hash: Self::hash(key, field) }
    }

    fn hash(key: &[u8], field: &str) -> u32 {
        xxh3_64_with_seed(key, xxh3_64(field.as_bytes())) as u32
    }

    /// Returns whether `headers` end with those of a member of this name. Where those begin is not known, so each
    /// block is tried.
    fn is_in(self, headers: &[u8]) -> bool {
        use crate::names::{field, split};
        (0..headers.len()).step_by(BLOCK as usize).any(|start| {
            let mut scanner = Scanner::new(InOrder::new(&headers[start..]));
            let Ok(Some(Entry::Member { path, .. })) = scanner.next() else { return false };
            scanner.offset() as usize == headers.len() - start
                && split(&path).is_some_and(|(key, spelling)| Self::hash(key, &field(spelling)) == self.hash)
        })
    }
}

impl Extent {
    /// Returns the range of the headers that a read checks, if there are any, and the data.
    pub fn with_header(self) -> Range<u64> {
        let blocks = u64::from(!self.is_line) + self.long_name.map_or(0, |name| name.blocks.into());
        self.offset.saturating_sub(blocks * BLOCK)..self.offset + self.size
    }

    /// Returns whether `bytes`, which start where [`Self::with_header`] does, have the headers that it was indexed
    /// with.
    pub(crate) fn has_header(self, bytes: &[u8]) -> bool {
        bytes.get(..(self.offset - self.with_header().start) as usize).is_some_and(|headers| {
            headers.last_chunk().map(signature) == Some(self.signature)
                && self.long_name.is_none_or(|name| name.is_in(headers))
        })
    }
}
