//! Tells whether the file under a shard's name is still the one that was opened.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use super::{Shard, ShardLocation};
use crate::index::FileVersion;

/// The version and the inode of a local shard's file.
#[derive(Clone, Copy)]
pub(super) struct FileIdentity {
    file_version: FileVersion,
    /// The inode's number with its time of birth, since numbers are used again.
    inode: (u64, Option<SystemTime>),
}

impl FileIdentity {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { file_version: FileVersion::of(metadata), inode: (metadata.ino(), metadata.created().ok()) }
    }

    /// Returns whether both the inode and the size or time differ. Another shard may have the same headers, so reads
    /// would not notice. Neither sign is enough alone: people touch files to keep them from being purged, and some
    /// mounts do not keep their inodes.
    pub(super) fn was_replaced_by(self, now: Self) -> bool {
        now.inode != self.inode && !now.file_version.has_content_of(self.file_version)
    }
}

/// What is remembered of a shard whose index is dropped, to tell whether a later opening finds the same samples.
#[derive(Clone, Copy)]
pub(super) struct ShardVersion {
    file: Option<FileIdentity>,
    object: Option<FileVersion>,
    members_hash: u64,
}

impl ShardVersion {
    pub(super) fn of(shard: &Shard) -> Self {
        let object = if let ShardLocation::Remote(remote) = &shard.stored_at {
            Some(remote.file_version)
        } else {
            None
        };
        Self { file: shard.identity, object, members_hash: shard.index.members_hash() }
    }

    /// Returns whether a local file has kept its size and time.
    pub(super) fn is_untouched(&self, now: &Self) -> bool {
        self.file.zip(now.file).is_none_or(|(file, now)| now.file_version.has_content_of(file.file_version))
    }

    pub(super) fn is_still(&self, now: &Self) -> bool {
        let was_replaced = self.file.zip(now.file).is_some_and(|(file, now)| file.was_replaced_by(now));
        !was_replaced && (self.object, self.members_hash) == (now.object, now.members_hash)
    }
}

impl Shard {
    /// Returns the version that its file or object had before it was indexed.
    pub(super) fn file_version(&self) -> FileVersion {
        match &self.stored_at {
            ShardLocation::Remote(remote) => remote.file_version,
            ShardLocation::File(_) => self.identity.map(|identity| identity.file_version).unwrap_or_default(),
        }
    }
}
