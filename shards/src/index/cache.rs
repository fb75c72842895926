//! The folder of indexes in the user's cache. It is private, and those that were used longest ago are deleted.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use super::INDEX_SUFFIX;
use crate::io::{free_space, private, replace};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long an unused index is kept. Indexes of shards that are gone would otherwise stay until the disk is short.
const MAX_UNUSED: Duration = DAY.saturating_mul(90);
/// The folder's limit: it may take one part in this many of the space that it could have.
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

pub(super) struct IndexCache {
    folder: Option<PathBuf>,
    /// How much may be written before the folder is listed again.
    room: AtomicI64,
    warned: Once,
}

impl IndexCache {
    pub(super) fn new() -> Self {
        Self { folder: cache_root().map(|root| root.join("index")), room: 0.into(), warned: Once::new() }
    }

    pub(super) fn path(&self, shard: &[u8], variant: &str) -> Option<PathBuf> {
        let hash = xxhash_rust::xxh3::xxh3_128(&[shard, variant.as_bytes()].concat());
        Some(self.folder.as_ref()?.join(format!("{hash:032x}{INDEX_SUFFIX}")))
    }

    /// Keeps a file of the cache from being deleted soon. Its time is set at most once a day.
    pub(super) fn note_use(&self, path: &Path, file: &File, modified: SystemTime) {
        if path.parent() == self.folder.as_deref() && modified.elapsed().is_ok_and(|age| age > DAY) {
            _ = file.set_modified(SystemTime::now());
        }
    }

    /// Saves an index, and returns whether it could.
    pub(super) fn save(&self, path: &Path, bytes: &[u8]) -> bool {
        let (folder, size) = (path.parent().unwrap_or(path), (bytes.len() as u64).max(MIN_FILE) as i64);
        let saved = private::create_folder(folder).and_then(|()| {
            if self.room.fetch_sub(size, Relaxed) < size {
                self.room.store(prune(folder)? as i64, Relaxed);
            }
            replace(path, bytes, private::FILE_MODE)
        });
        if let Err(error) = &saved {
            self.warned.call_once(|| {
                tracing::warn!(
                    "cannot keep indexes in {folder:?}: {error}; shards will be scanned at every start \
                     until XDG_CACHE_HOME names a writable folder, or `tarfeed index` is run on them"
                );
            });
        }
        saved.is_ok()
    }
}

/// Deletes files until a sixteenth of the limit is free, and returns that amount. A process that has one mapped keeps
/// it.
fn prune(folder: &Path) -> io::Result<u64> {
    let described = |entry: io::Result<fs::DirEntry>| {
        let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))).ok()?;
        let age = metadata.modified().ok()?.elapsed().unwrap_or_default();
        Some((age, metadata.len().max(MIN_FILE), path))
    };
    let mut files: Vec<_> = fs::read_dir(folder)?.filter_map(described).collect();
    files.sort_unstable();
    let limit = (free_space(folder)? + files.iter().map(|(_, size, _)| size).sum::<u64>()) / SHARE_OF_DISK;
    let (room, mut total) = (limit / 16, 0);
    for (age, size, path) in files {
        total += size;
        if total > limit - room || age > MAX_UNUSED {
            _ = fs::remove_file(path);
        }
    }
    Ok(room)
}
