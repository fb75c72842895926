//! A shard whose members are read in parts.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use super::byte_source::MemberPart;
use super::range_lru::RangeLru;
use super::{Shard, ShardLocation, Shards, changed};
use crate::index::FileVersion;
use tarfeed_base::error::{Error, Result};

/// An opened shard of a [`Catalog`](super::Catalog). Its members are numbered from zero, sample by sample.
pub struct Archive {
    pub(super) shards: Arc<Shards>,
    pub(super) number: usize,
    pub(super) shard: Arc<Shard>,
    pub(super) range_lru: Arc<RangeLru>,
}

/// What the index says of a member.
#[derive(Clone, Copy, Default)]
pub struct Member<'a> {
    /// The field's name, in lower case.
    pub field: &'a str,
    /// The size in bytes, with the zeros if it is sparse.
    pub size: u64,
    /// The time of the last change, in nanoseconds since 1970. A line has the time of its file.
    pub modified: i64,
}

impl Archive {
    /// Returns its number in the catalog.
    pub fn number(&self) -> usize {
        self.number
    }

    /// Returns how many samples there are.
    pub fn samples(&self) -> usize {
        self.shard.index.sample_count()
    }

    /// Returns the size of its index in bytes.
    pub fn index_bytes(&self) -> u64 {
        self.shard.index.own_size()
    }

    /// Returns a sample's key.
    pub fn key(&self, sample: usize) -> &[u8] {
        self.shard.index.key(sample)
    }

    /// Returns the numbers of a sample's members.
    pub fn members(&self, sample: usize) -> Range<usize> {
        self.shard.index.member_numbers(sample)
    }

    /// Returns the member of this number.
    pub fn member(&self, number: usize) -> Member<'_> {
        let index = &self.shard.index;
        index.member(number).map_or_else(Member::default, |(field, extent)| Member {
            field,
            size: index.size(extent),
            modified: index.modified(number).unwrap_or(self.shard.file_version().modified()),
        })
    }

    /// Fails if the index file has been cut, after which keys and members are empty.
    pub fn check_index(&self) -> Result<()> {
        self.shard.check_index()
    }

    /// Returns whether reading may have to wait for a server.
    pub fn is_remote(&self) -> bool {
        self.shard.ranged().is_some()
    }

    /// Returns whether reading would first have to unpack the shard.
    pub fn needs_unpacking(&self) -> bool {
        self.shard.compressed.as_ref().is_some_and(|compressed| {
            self.shards
                .files
                .get(self.number, || compressed.existing_copy(&self.shard.stored_at).ok_or(()))
                .is_err()
        })
    }

    /// Unpacks the shard again.
    pub fn unpack(&self) -> Result<()> {
        self.file().map(drop).map_err(|error| error.in_shard(&self.shard.name))
    }

    fn file(&self) -> Result<Arc<File>> {
        self.shards.files.get(self.number, || self.check_file().and_then(|()| self.shard.reopen()))
    }

    /// Lends out as much of `part` as the member has, if the shard is still the one that was indexed.
    pub fn read(&self, member: usize, part: Range<u64>) -> Result<impl AsRef<[u8]> + use<>> {
        let index = &self.shard.index;
        let (field, extent) = index.member(member).unzip();
        let read = || {
            let extent = extent.ok_or_else(changed)?;
            if let Some(remote) = self.shard.ranged() {
                return MemberPart::read(&self.range_lru.member(remote, member, extent), index, extent, part);
            }
            let bytes = MemberPart::read(&*self.file()?, index, extent, part);
            self.check_file().and(bytes)
        };
        let bytes = read().map_err(|error| self.shard.locate(error, index.sample_of(member), field))?;
        self.check_index().map(|()| bytes)
    }

    /// Fails if a local shard has changed at all, which is stricter than a loader is, since parts of a member are read
    /// at different times. It goes by the path, so a replaced shard fails whether or not the old one is still open.
    fn check_file(&self) -> Result<()> {
        let ShardLocation::File(path) = &self.shard.stored_at else { return Ok(()) };
        let now = FileVersion::of(&path.metadata().map_err(|error| Error::io("find it", &error))?);
        if now.has_content_of(self.shard.file_version()) { Ok(()) } else { Err(changed()) }
    }
}
