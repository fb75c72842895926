//! Checked access to members' bytes.

use std::ops::Range;
use std::sync::Arc;

use super::byte_source::ByteSource;
use super::{Shard, changed, truncated};
use crate::io::Storage;
use crate::tar::{self, Extent};
use tarfeed_base::error::Result;
use tarfeed_base::value::{ByteOwner, SeekPoints};

/// Some of a shard's bytes, in memory.
#[derive(Clone)]
pub struct ShardBytes {
    storage: Storage,
    /// Where in the shard `storage` begins.
    start: u64,
}

impl ShardBytes {
    /// Wraps `storage`, which is a mapping of the whole shard, or a copy of `range`.
    pub fn new(storage: Storage, range: &Range<u64>) -> Self {
        let start = if matches!(storage, Storage::Mapped(_)) { 0 } else { range.start };
        Self { storage, start }
    }

    pub(super) fn read(source: &dyn ByteSource, range: &Range<u64>) -> Result<Self> {
        Ok(Self::new(source.read(range.clone())?.into(), range))
    }

    /// Returns the bytes of `range` unchecked, or `None` unless it has them all.
    pub(super) fn part(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.storage
            .bytes()
            .get(range.start.checked_sub(self.start)? as usize..(range.end - self.start) as usize)
    }

    /// Returns bytes that include `range`, and keep little else in memory.
    pub(super) fn narrowed(&self, range: &Range<u64>) -> Self {
        match self.part(range) {
            Some(part) if part.len() * 2 < self.storage.bytes().len() => {
                Self::new(part.to_vec().into(), range)
            }
            _ => self.clone(),
        }
    }

    /// Lends out a member's bytes, and keeps the result only if they prove to be the indexed ones.
    pub(crate) fn with<T>(&self, extent: Extent, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let range = extent.with_header();
        let result = self.part(&range).and_then(|member| {
            let (header, data) = member.split_at((extent.offset - range.start) as usize);
            let matches = || match extent.is_line {
                true => tar::signature_of_line(std::hint::black_box(data)) == extent.signature,
                false => extent.has_header(std::hint::black_box(header)),
            };
            matches().then(|| read(data)).filter(|_| matches())
        });
        if self.storage.is_intact() { result.ok_or_else(changed) } else { Err(truncated()) }
    }
}

/// A member whose bytes have been fetched, as a sample's field holds it.
pub(super) struct FetchedMember {
    pub(super) shard: Arc<Shard>,
    pub(super) sample: usize,
    pub(super) extent: Extent,
    pub(super) shard_bytes: ShardBytes,
    pub(super) seek_points: Option<Arc<SeekPoints>>,
}

impl ByteOwner for FetchedMember {
    fn size(&self) -> usize {
        self.extent.size as usize
    }

    fn lend(&self, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.shard_bytes.with(self.extent, read).map_err(|error| {
            let field =
                self.shard.index.members(self.sample).find(|(_, other)| other.offset == self.extent.offset);
            self.shard.locate(error, self.sample, field.map(|(name, _)| name))
        })
    }

    fn seek_points(&self) -> Option<&Arc<SeekPoints>> {
        self.seek_points.as_ref()
    }
}
