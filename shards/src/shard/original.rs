//! Tells whether the file under a shard's name is still the one that was opened.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use crate::index::Stamp;

#[derive(Clone, Copy)]
pub(super) struct Original {
    stamp: Stamp,
    /// With its time of birth, since numbers are used again.
    inode: (u64, Option<SystemTime>),
}

impl Original {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self { stamp: Stamp::of(metadata), inode: (metadata.ino(), metadata.created().ok()) }
    }

    /// Another shard may have the same headers, so reads would not notice. Neither sign is enough alone: people
    /// touch files to keep them from being purged, and some mounts do not keep their inodes.
    pub(super) fn was_replaced_by(self, now: &Metadata) -> bool {
        let now = Self::of(now);
        now.inode != self.inode && !now.stamp.has_content_of(self.stamp)
    }
}
