//! One indexed file of samples, and a list of them.
//!
//! - `opener` makes a [`Shard`], `parallel_open` makes many, and `identity` tells whether one has been replaced.
//! - `list` lays shards end to end, each in a `slot`, and `index_budget` decides whose indexes stay in memory.
//! - `byte_source` reads a range, `local_read` and `remote` do so ahead of need, and `shard_bytes` checks the result.
//! - `cache` holds the copies that `compressed` unpacks, and the remote members that `member_cache` keeps.
//! - `seek_points` adds those to an index, `learned` keeps the ones that decoding finds, and `sidecars` reads either.
//! - `column_cache` keeps what has been worked out for each sample.
//! - `catalog`, `archive` and `range_lru` serve the mount.

mod archive;
mod byte_source;
mod cache;
mod catalog;
mod column_cache;
mod compressed;
mod identity;
mod index_budget;
mod learned;
mod list;
mod local_read;
mod member_cache;
mod opener;
mod parallel_open;
mod range_lru;
mod remote;
mod seek_points;
mod shard_bytes;
mod sidecars;
mod slot;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use archive::{Archive, Member};
pub use catalog::Catalog;
pub use column_cache::{ColumnCache, ColumnClaim, ColumnFile};
use compressed::Compressed;
use identity::FileIdentity;
pub use list::{Place, Shards};
pub use local_read::{FileKind, LocalRead};
pub use opener::Opener;
pub use parallel_open::{OpenProgress, open_all};
pub use remote::{RangeRequest, Remote};
pub use seek_points::{SeekPointFinder, SeekPointTotals, add_seek_points};
pub use shard_bytes::ShardBytes;
pub use slot::ShardSlot;

use crate::index::{self, Index};
use crate::io::{self, ProgressFn};
use crate::tar::Extent;
use tarfeed_base::error::{Error, Result};

/// A choice of the members that a reader needs, so that no others are fetched.
pub trait MemberSelection {
    /// Returns whether the field `name` is needed of a sample that has the fields `names`.
    fn includes<'a>(&self, name: &str, names: impl Iterator<Item = &'a str> + Clone) -> bool;

    /// Returns whether pictures will be decoded, so that their seek points are of use.
    fn decodes_pictures(&self) -> bool;

    /// Returns whether a member of this name and size may be such a picture, and have seek points to learn.
    fn may_learn(&self, _name: &str, _size: u64) -> bool {
        false
    }

    /// Returns how many bytes at the start of a member will do, if not all are needed.
    fn head_bytes(&self) -> Option<u64> {
        None
    }
}

/// One tar or JSON Lines file of a dataset.
pub struct Shard {
    name: Arc<Path>,
    stored_at: ShardLocation,
    /// Its index.
    #[doc(hidden)]
    pub index: Index,
    /// The object beside a remote shard, if that has seek points.
    remote_index: Option<Arc<Remote>>,
    compressed: Option<Compressed>,
    /// The local file as it was opened.
    identity: Option<FileIdentity>,
    faults: Vec<Error>,
}

enum ShardLocation {
    /// A local file. The path is absolute, since the working directory may change.
    File(PathBuf),
    Remote(Arc<Remote>),
}

impl Shard {
    /// Returns the path as the source gave it, or the URL without its credentials and query.
    pub fn path(&self) -> &Path {
        &self.name
    }

    /// Returns the number of samples.
    pub fn samples(&self) -> u64 {
        self.index.sample_count() as u64
    }

    /// Returns the file's size in bytes.
    pub fn size(&self) -> u64 {
        self.index.shard_size()
    }

    /// Returns whether it has a sample a line, and is no tar archive.
    #[doc(hidden)]
    pub fn is_json_lines(&self) -> bool {
        self.index.is_of_lines()
    }

    /// Returns whether it stops between two members, and so may have been cut there.
    #[doc(hidden)]
    pub fn lacks_end_blocks(&self) -> bool {
        self.index.lacks_end_blocks()
    }

    /// Returns what `OpenOptions::skip_damage` passed over, up to 10,000 faults.
    #[doc(hidden)]
    pub fn faults(&self) -> &[Error] {
        &self.faults
    }

    /// Returns each sample's key, with its fields' names and sizes in bytes. Only the index is read.
    pub fn listing(&self) -> impl Iterator<Item = (&OsStr, impl Iterator<Item = (&str, u64)> + Clone)> {
        let index = &self.index;
        (0..index.sample_count()).map(move |sample| {
            let fields = index.members(sample).map(move |(name, extent)| (name, index.size(extent)));
            (OsStr::from_bytes(index.key(sample)), fields)
        })
    }

    /// Returns its object, if members are fetched from that by ranges.
    #[doc(hidden)]
    pub fn ranged(&self) -> Option<&Arc<Remote>> {
        match &self.stored_at {
            ShardLocation::Remote(remote) if self.compressed.is_none() => Some(remote),
            _ => None,
        }
    }

    /// Returns a sample's members that have to be read, each with its number in the shard.
    #[doc(hidden)]
    pub fn needed(
        &self,
        sample: usize,
        selection: &impl MemberSelection,
    ) -> impl Iterator<Item = (usize, Extent)> {
        let members = self.index.members(sample);
        let names = members.clone().map(|(name, _)| name);
        (self.index.member_numbers(sample).zip(members))
            .filter(move |(_, (name, _))| selection.includes(name, names.clone()))
            .map(|(number, (_, extent))| (number, self.wanted_part(extent, selection)))
    }

    /// Cuts a member short if its head will do. Lines are checked whole, and sparse or cached members stored whole.
    fn wanted_part(&self, extent: Extent, selection: &impl MemberSelection) -> Extent {
        let is_whole = || {
            extent.is_line
                || self.index.sparse(extent).is_some()
                || self.ranged().is_some_and(|it| it.cached.is_some())
        };
        Extent {
            size: selection.head_bytes().filter(|_| !is_whole()).unwrap_or(u64::MAX).min(extent.size),
            ..extent
        }
    }

    /// Returns where in the index beside it a member's seek points are, if they are to be read.
    #[doc(hidden)]
    pub fn seek_points(&self, member: usize, selection: &impl MemberSelection) -> Option<Range<u64>> {
        selection.decodes_pictures().then(|| self.index.seek_points(member))?
    }

    /// Opens the index beside it, for its seek points. By now it may be another one, which their checksums will
    /// show.
    fn open_index(&self) -> Result<File> {
        match &self.stored_at {
            ShardLocation::File(path) => Ok(open_file(&index::path_beside(path))?.0),
            ShardLocation::Remote(_) => Err(Error::internal("a remote index was taken for a file")),
        }
    }

    /// Returns the index beside it as [`Self::open_index`] does, if the shard is remote.
    #[doc(hidden)]
    pub fn remote_index(&self) -> Option<&Arc<Remote>> {
        self.remote_index.as_ref()
    }

    /// Opens the file that the index's offsets are in. For a compressed shard it may have to be unpacked.
    fn reopen(&self) -> Result<File> {
        let file = match (&self.compressed, &self.stored_at) {
            (Some(compressed), stored_at) => compressed.unpack(stored_at, &drop)?,
            (None, ShardLocation::File(path)) => match open_file(path)? {
                (_, now)
                    if self
                        .identity
                        .is_some_and(|identity| identity.was_replaced_by(FileIdentity::of(&now))) =>
                {
                    return Err(changed());
                }
                (file, _) => file,
            },
            (None, ShardLocation::Remote(_)) => {
                return Err(Error::internal("a remote shard was taken for a file"));
            }
        };
        let len = file.metadata().map_err(|error| Error::io("open it", &error))?.len();
        if len < self.index.data_size() { Err(truncated()) } else { Ok(file) }
    }

    /// Fails unless what the index has said so far can be trusted.
    fn check_index(&self) -> Result<()> {
        if self.index.is_intact() {
            return Ok(());
        }
        Err(Error::bad_shard("its index file was cut while in use", "open the data again")
            .in_shard(&self.name))
    }

    /// Names the place of a fault.
    pub(crate) fn locate(&self, error: Error, sample: usize, field: Option<&str>) -> Error {
        let error = error.in_shard(&self.name).in_sample(self.index.key(sample));
        self.check_index().err().unwrap_or_else(|| field.into_iter().fold(error, Error::in_field))
    }
}

fn open_file(path: &Path) -> Result<(File, std::fs::Metadata)> {
    io::open_regular(path).map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => Error::new(
            tarfeed_base::error::ErrorKind::Io,
            error.to_string(),
            "read it with `stream`, or save it to a file",
        ),
        _ => Error::io("open it", &error),
    })
}

fn unreadable(error: std::io::Error) -> Error {
    if error.kind() == ErrorKind::UnexpectedEof { truncated() } else { Error::io("read it", &error) }
}

fn truncated() -> Error {
    let cause = "it was truncated, or its disk failed, after it was opened";
    Error::bad_shard(cause, "restore the shard and open the data again")
}

fn changed() -> Error {
    let remedy = "open the data again, after `tarfeed index` if the shard has a .tfi file beside it";
    Error::bad_shard("it has changed since it was indexed", remedy)
}
