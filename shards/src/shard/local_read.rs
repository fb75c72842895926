//! The ranges of local files that samples need.

use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::list::timed;
use super::{Shard, ShardBytes, Shards};
use crate::coalesce::Coalescing;
use tarfeed_base::error::{Error, Result};

/// Which of a shard's files a range is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// The shard itself.
    Shard,
    /// The index beside it.
    Index,
    /// The seek points that have been learned for it.
    Learned,
}

/// A range of a shard, or of a file about it, that some samples need. If it has not been fetched ahead, it is read on
/// first use.
pub struct LocalRead {
    /// The list that its shard is in.
    pub shards: Arc<Shards>,
    /// The number of its shard in that list.
    pub shard: usize,
    /// The file that it is in.
    pub kind: FileKind,
    /// The bytes that are needed.
    pub range: Range<u64>,
    /// Those bytes, once they have been fetched.
    pub fetched: Option<ShardBytes>,
}

impl LocalRead {
    /// Returns the file that the range is in.
    pub fn file(&self) -> Result<Arc<File>> {
        let Self { shards, shard, .. } = self;
        match (self.kind, &shards.learned) {
            (FileKind::Shard, _) => shards.file(*shard),
            (FileKind::Learned, Some(learned)) => {
                learned.file(*shard, &*shards.shard(*shard)?).map_err(|error| Error::io("open it", &error))
            }
            _ => shards.index_files.get(*shard, || shards.shard(*shard)?.open_index()),
        }
    }

    /// Returns its shard.
    pub fn shard(&self) -> Option<Cow<'_, Arc<Shard>>> {
        self.shards.list[self.shard].get()
    }

    /// Returns whether every shard can stay open, so that reading costs no more than a mapping.
    pub fn is_kept_open(&self) -> bool {
        self.shards.files.has_room_for_all()
    }

    fn is_in_file_of(&self, other: &Self) -> bool {
        (self.shard, self.kind) == (other.shard, other.kind) && Arc::ptr_eq(&self.shards, &other.shards)
    }

    /// Extends a near read of the same file, or else is added. It looks at the last few, since the reads of shards,
    /// of seek points and of joined shards alternate.
    pub(super) fn add_to(self, reads: &mut Vec<Self>) {
        let takes_it = |last: &mut Self| {
            last.is_in_file_of(&self) && Coalescing::LOCAL.join(&mut last.range, &self.range)
        };
        if !reads.iter_mut().rev().take(4).any(takes_it) {
            reads.push(self);
        }
    }

    /// Returns its bytes, from one of `reads` if that has them. Time that is spent reading is added to `reading`.
    pub(super) fn shard_bytes(mut self, reads: &mut [Self], reading: &mut Duration) -> Result<ShardBytes> {
        let holds = |local_read: &&mut Self| {
            local_read.range.start <= self.range.start
                && self.range.end <= local_read.range.end
                && local_read.is_in_file_of(&self)
        };
        let local_read = reads.iter_mut().find(holds).unwrap_or(&mut self);
        if let Some(shard_bytes) = &local_read.fetched {
            return Ok(shard_bytes.clone());
        }
        let read = timed(reading, || ShardBytes::read(&*local_read.file()?, &local_read.range))?;
        Ok(local_read.fetched.insert(read).clone())
    }
}
