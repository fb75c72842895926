//! The folders of files about shards in the user's cache. Each is private, and what was used longest ago is deleted.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use crate::io::{free_space, private};

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long an unused file is kept. Those of shards that are gone would otherwise stay until the disk is short.
const MAX_UNUSED: Duration = DAY.saturating_mul(90);
/// A folder's limit: it may take one part in this many of the space that it could have.
const SHARE_OF_DISK: u64 = 10;
/// What a small file takes on disk.
const MIN_FILE: u64 = 4 << 10;

/// Returns tarfeed's part of the user's cache folder. It may not exist yet; if it does, it is closed to other users.
pub fn cache_root() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let root = configured.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("tarfeed");
    root.metadata().iter().for_each(|metadata| private::restrict(&root, metadata));
    Some(root)
}

/// One such folder.
pub(crate) struct CacheFolder {
    pub(crate) folder: Option<PathBuf>,
    suffix: &'static str,
    /// How long after its last use a file is safe from being deleted for room.
    protection: Duration,
    /// How much may be written before the folder is listed again.
    room: AtomicI64,
}

impl CacheFolder {
    pub(crate) fn new(name: &str, suffix: &'static str, protection: Duration) -> Self {
        Self { folder: cache_root().map(|root| root.join(name)), suffix, protection, room: 0.into() }
    }

    pub(crate) fn path(&self, shard: &[u8], variant: &str) -> Option<PathBuf> {
        let hash = xxhash_rust::xxh3::xxh3_128(&[shard, variant.as_bytes()].concat());
        Some(self.folder.as_ref()?.join(format!("{hash:032x}{}", self.suffix)))
    }

    /// Keeps a file of the cache from being deleted soon. Its time is set at most once a day.
    pub(crate) fn note_use(&self, path: &Path, file: &File, modified: SystemTime) {
        if path.parent() == self.folder.as_deref() && modified.elapsed().is_ok_and(|age| age > DAY) {
            _ = file.set_modified(SystemTime::now());
        }
    }

    /// Makes the folder, and room in it for a file of this size. Returns whether that will be within the limit.
    pub(crate) fn make_room(&self, size: u64) -> io::Result<bool> {
        let (folder, size) = (self.folder.as_deref().ok_or(io::ErrorKind::NotFound)?, size.max(MIN_FILE));
        private::create_folder(folder)?;
        if self.room.fetch_sub(size as i64, Relaxed) >= size as i64 {
            return Ok(true);
        }
        let room = prune(folder, size, self.protection)?;
        self.room.store(room.unwrap_or(0) as i64, Relaxed);
        Ok(room.is_some())
    }
}

/// Deletes files until `size` and a sixteenth of the limit are free. Returns how much of that sixteenth is, or `None`
/// if `size` does not fit. A process that has a file open keeps it.
fn prune(folder: &Path, size: u64, protection: Duration) -> io::Result<Option<u64>> {
    let described = |entry: io::Result<fs::DirEntry>| {
        let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))).ok()?;
        let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
        Some((age, metadata.len().max(MIN_FILE), path))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.filter_map(described).collect();
    files.sort_unstable();
    let limit = (free_space(folder)? + files.iter().map(|(_, size, _)| size).sum::<u64>()) / SHARE_OF_DISK;
    let (room, mut total, mut kept) = (limit / 16, size, size);
    for (age, size, path) in files {
        total += size;
        if total > limit - room && age >= protection || age > MAX_UNUSED {
            _ = fs::remove_file(path);
        } else {
            kept += size;
        }
    }
    Ok(limit.checked_sub(kept).map(|left| left.min(room)))
}
