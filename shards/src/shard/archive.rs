//! A shard whose members are read in parts.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::range_lru::RangeLru;
use super::{Shard, ShardLocation, changed, unreadable};
use crate::index::FileVersion;
use crate::io::{self, OpenFiles};
use crate::tar::Extent;
use tarfeed_base::error::{Error, Result};

/// An opened shard of a [`Catalog`](super::Catalog). Its members are numbered from zero, sample by sample.
pub struct Archive {
    pub(super) shard: Shard,
    pub(super) number: usize,
    /// The file's version from before it was indexed.
    pub(super) file_version: FileVersion,
    pub(super) files: Arc<OpenFiles>,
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
            modified: index.modified(number).unwrap_or(self.file_version.modified()),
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
            self.files.get(self.number, || compressed.existing_copy(&self.shard.stored_at).ok_or(())).is_err()
        })
    }

    /// Unpacks the shard again.
    pub fn unpack(&self) -> Result<()> {
        self.file().map(drop).map_err(|error| error.in_shard(&self.shard.name))
    }

    fn file(&self) -> Result<Arc<File>> {
        self.files.get(self.number, || self.check_file().and_then(|()| self.shard.reopen()))
    }

    /// Lends out as much of `part` as the member has, if the shard is still the one that was indexed.
    pub fn read(&self, member: usize, part: Range<u64>) -> Result<impl AsRef<[u8]>> {
        let index = &self.shard.index;
        let (field, extent) = index.member(member).unzip();
        let read = || {
            let extent = extent.ok_or_else(changed)?;
            let size = index.size(extent);
            let part = part.start.min(size)..part.end.min(size);
            if let Some(remote) = self.shard.ranged() {
                return self.read_part(
                    |range| self.range_lru.read(remote, (member, extent), range),
                    extent,
                    part,
                );
            }
            let file = self.file()?;
            let bytes =
                self.read_part(|range| io::read_range(&file, range).map_err(unreadable), extent, part);
            self.check_file().and(bytes)
        };
        let bytes = read().map_err(|error| self.shard.locate(error, index.sample_of(member), field))?;
        self.check_index().map(|()| bytes)
    }

    /// Fails if a local shard has changed. It goes by the path, so that a replaced shard fails whether or not the old
    /// one is still open.
    fn check_file(&self) -> Result<()> {
        match &self.shard.stored_at {
            ShardLocation::File(path) if !version_now(path)?.has_content_of(self.file_version) => {
                Err(changed())
            }
            _ => Ok(()),
        }
    }

    fn read_part(
        &self,
        read: impl Fn(Range<u64>) -> Result<Vec<u8>>,
        extent: Extent,
        part: Range<u64>,
    ) -> Result<Suffix> {
        let (header, stored) =
            (extent.with_header().start, extent.offset + part.start..extent.offset + part.end);
        let (bytes, skipped, is_right) = match self.shard.index.sparse(extent) {
            Some(sparse) => {
                let read_piece = |at, piece: &mut [u8]| {
                    let start = extent.offset + at;
                    read(start..start + piece.len() as u64).map(|bytes| piece.copy_from_slice(&bytes))
                };
                let bytes = sparse.expand_part(part, extent.size, read_piece)?;
                (bytes, 0, extent.has_header(&read(header..extent.offset)?))
            }
            // The index of lines is used only for the very file that it was made from, so the file version is enough.
            None if extent.is_line => (read(stored)?, 0, true),
            None if part.start == 0 => {
                let bytes = read(header..stored.end)?;
                let is_right = extent.has_header(&bytes);
                (bytes, (extent.offset - header) as usize, is_right)
            }
            None => (read(stored)?, 0, extent.has_header(&read(header..extent.offset)?)),
        };
        if is_right { Ok(Suffix { bytes, skipped }) } else { Err(changed()) }
    }
}

struct Suffix {
    bytes: Vec<u8>,
    skipped: usize,
}

impl AsRef<[u8]> for Suffix {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[self.skipped..]
    }
}

pub(super) fn version_now(path: &Path) -> Result<FileVersion> {
    path.metadata().map(|metadata| FileVersion::of(&metadata)).map_err(|error| Error::io("find it", &error))
}
