//! The members that have been fetched of a remote shard, cached on disk.
//!
//! The file has each member where the shard has it, and then a checksum for each. A member counts only if its
//! checksum is right, so writers need no locks and may be killed at any moment.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};
use zerocopy::IntoBytes;

use super::cache::Cache;
use super::{Remote, ShardBytes};
use crate::index::Index;
use crate::io::{self, OpenFiles};
use crate::tar::Extent;
use tarfeed_base::error::{Error, Result};

const CHECKSUM_BYTES: u64 = 8;

/// What the files of cached members of one `open` share.
pub(super) struct MemberCache {
    files: OpenFiles,
    count: AtomicUsize,
    has_warned: AtomicBool,
}

impl Default for MemberCache {
    fn default() -> Self {
        Self { files: OpenFiles::new(usize::MAX), count: 0.into(), has_warned: false.into() }
    }
}

impl MemberCache {
    /// Returns a shard's file in the cache, or `None` if the shard is to be fetched each time, which is no error.
    pub(super) fn keep(
        self: &Arc<Self>,
        cache: Result<Arc<Cache>>,
        shard: &Remote,
        index: &Index,
    ) -> Option<CachedMembers> {
        // Another selection of members numbers them otherwise.
        let mut name = Xxh3Default::new();
        name.update(shard.object.identity().as_bytes());
        name.update(shard.file_version.as_bytes());
        let members = (0..index.member_count()).filter_map(|number| index.member(number));
        members.for_each(|(_, extent)| name.update(&extent.offset.to_le_bytes()));

        let checksums = index.data_size();
        let len = checksums + index.member_count() as u64 * CHECKSUM_BYTES;
        let claim = |cache: Arc<Cache>| {
            if len > cache.limit {
                return Err(Error::usage(
                    format!("one shard takes {len} bytes, and cache_size is {}", cache.limit),
                    "raise it",
                ));
            }
            cache.sparse(name.digest128(), len).map_err(|error| Error::io("write to it", &error))
        };
        let path = cache.and_then(claim).inspect_err(|error| self.warn(error.cause())).ok()??;
        Some(CachedMembers {
            member_cache: self.clone(),
            number: self.count.fetch_add(1, Relaxed),
            path,
            checksums,
        })
    }

    fn warn(&self, cause: &str) {
        if !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(
                "the cache is not keeping what is fetched ({cause}); it needs a writable cache_dir, and a cache_size that the disk can hold and that holds a shard"
            );
        }
    }
}

/// The file that caches the fetched members of one remote shard.
pub(super) struct CachedMembers {
    member_cache: Arc<MemberCache>,
    number: usize,
    path: PathBuf,
    /// Where in the file the checksums start.
    checksums: u64,
}

impl CachedMembers {
    /// Returns the open file, or `None` if another process has needed the room.
    fn file(&self) -> Option<Arc<File>> {
        let open =
            || File::options().read(true).write(true).open(&self.path).or_else(|_| File::open(&self.path));
        self.member_cache.files.get(self.number, open).ok()
    }

    fn place(&self, member: usize) -> u64 {
        self.checksums + member as u64 * CHECKSUM_BYTES
    }

    fn stored_checksum(&self, member: usize) -> Option<(Arc<File>, u64)> {
        let (file, mut bytes) = (self.file()?, [0; CHECKSUM_BYTES as usize]);
        file.read_exact_at(&mut bytes, self.place(member)).ok()?;
        (bytes != [0; CHECKSUM_BYTES as usize]).then_some((file, u64::from_le_bytes(bytes)))
    }

    /// Returns whether the member seems to be there, in which case the kernel starts to read it.
    pub(super) fn announce(&self, member: usize, extent: Extent) -> bool {
        self.stored_checksum(member).map(|(file, _)| io::will_need(&file, extent.with_header())).is_some()
    }

    pub(super) fn read(&self, member: usize, extent: Extent) -> Option<ShardBytes> {
        let ((file, stored), range) = (self.stored_checksum(member)?, extent.with_header());
        let bytes = io::read_range(&file, range.clone()).ok().filter(|bytes| checksum(bytes) == stored)?;
        Some(ShardBytes::new(bytes.into(), &range))
    }

    pub(super) fn write(&self, member: usize, extent: Extent, fetched: &ShardBytes) {
        let range = extent.with_header();
        let Some((file, bytes)) = self.file().zip(fetched.part(&range)) else { return };
        let written = file
            .write_all_at(bytes, range.start)
            .and_then(|()| file.write_all_at(&checksum(bytes).to_le_bytes(), self.place(member)));
        if let Err(error) = written {
            self.member_cache.warn(&error.to_string());
        }
    }
}

/// Returns a member's checksum. It is never zero, which is what a hole reads as.
fn checksum(bytes: &[u8]) -> u64 {
    xxh3_64(bytes) | 1
}
