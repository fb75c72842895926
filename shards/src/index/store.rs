//! Finds a shard's index beside it or in the user's cache, or makes one.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{FileVersion, Index, format};
use crate::cache_folder::CacheFolder;
use crate::io::{self, Storage};
use tarfeed_base::error::{Error, Result};

pub(crate) const INDEX_SUFFIX: &str = ".tfi";

/// The number of samples whose headers are compared when an index was copied along with its shard.
const SPOT_CHECKS: usize = 32;

/// Where an index came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IndexOrigin {
    Beside,
    Cache,
    Scan,
}

/// What finds, makes and saves indexes.
pub(crate) struct Store {
    pub(super) cache: CacheFolder,
    warned: std::sync::Once,
    /// Whether small indexes are mapped too, for a process that has no other use for its mappings.
    pub(crate) maps_all: bool,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            cache: CacheFolder::new("index", INDEX_SUFFIX, std::time::Duration::ZERO),
            warned: std::sync::Once::new(),
            maps_all: false,
        }
    }
}

impl Store {
    /// Saves an index in the cache, and returns whether it could.
    pub(super) fn save(&self, path: &Path, bytes: &[u8]) -> bool {
        let room = self.cache.make_room(bytes.len() as u64);
        let saved = room.and_then(|_| io::replace(path, bytes, io::private::FILE_MODE));
        if let (Err(error), Some(folder)) = (&saved, path.parent()) {
            self.warned.call_once(|| {
                tracing::warn!(
                    "cannot keep indexes in {folder:?}: {error}; shards will be scanned at every start \
                     until XDG_CACHE_HOME names a writable folder, or `tarfeed index` is run on them"
                );
            });
        }
        saved.is_ok()
    }

    /// Finds or makes the index of a local shard, and says where it came from. `variant` names the selection of
    /// members, and is empty for all of them; only then is an index beside the shard read, or with `write_beside`
    /// written in place of one in the cache.
    pub(crate) fn index(
        &self,
        (path, file, file_version): (&Path, &File, FileVersion),
        variant: &str,
        write_beside: bool,
        scan: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<(Index, IndexOrigin)> {
        let (beside, write_beside) = (path_beside(path), write_beside && variant.is_empty());
        let cached = path
            .canonicalize()
            .ok()
            .and_then(|path| self.cache.path(path.as_os_str().as_encoded_bytes(), variant));
        let read = |range| io::read_range(file, range).map_err(|error| Error::io("read it", &error));
        let is_current = |index: &Index| index.is_current(file_version, &read).unwrap_or(false);
        let current = |path: &Path| self.load(path).filter(is_current);

        // Copying changes a shard's times, so an index beside it may also prove itself by content. The
        // cache comes first then, and so does a scan if the aim is to write a good index.
        let (exact, copied) = match variant.is_empty().then(|| self.load(&beside)).flatten() {
            Some(index) if is_current(&index) => (Some(index), None),
            Some(stale) if write_beside => {
                stale.warn_of_replacement(&beside);
                (None, None)
            }
            other => (None, other),
        };
        let found = exact.map(|index| (index, IndexOrigin::Beside)).or_else(|| {
            match (cached.as_deref().and_then(current), copied) {
                (Some(own), Some(copied)) if copied.adds_seek_points_to(&own) => {
                    Some((copied, IndexOrigin::Beside))
                }
                (Some(own), _) => Some((own, IndexOrigin::Cache)),
                (None, copied) => {
                    Some((copied?.into_copied(file_version, SPOT_CHECKS, &read).ok()??, IndexOrigin::Beside))
                }
            }
        });
        let (index, origin) = match found {
            Some(found) => found,
            None => (Index::of_new(scan()?)?, IndexOrigin::Scan),
        };

        // The scan may have proved the index beside the shard, whose seek points are then used from the first run on.
        let proven = || self.load(&beside).filter(|beside| beside.adds_seek_points_to(&index));
        let proven =
            (origin == IndexOrigin::Scan && variant.is_empty() && !write_beside).then(proven).flatten();

        let bytes = index.storage.bytes();
        let saved = match origin {
            IndexOrigin::Cache | IndexOrigin::Scan if write_beside => {
                self::write_beside(path, bytes)?;
                Some(beside)
            }
            IndexOrigin::Scan => cached.filter(|cached| self.save(cached, bytes)),
            _ => None,
        };
        // Mapped, the index is shared by the ranks of a machine and can be paged out.
        Ok((proven.or_else(|| current(&saved?)).unwrap_or(index), origin))
    }

    /// Loads an index file, if it is there and sound. An index that a crash has damaged fails its checksums.
    pub(super) fn load(&self, path: &Path) -> Option<Index> {
        let (file, metadata) = io::open_regular(path).ok()?;
        let size = metadata.len();
        self.cache.note_use(path, &file, metadata.modified().ok()?);
        let head = io::read_range(&file, 0..size.min(format::HEAD_BYTES)).ok()?;
        Index::new(Storage::read(&file, size.min(format::loaded_len(&head)), self.maps_all).ok()?)
    }
}

/// Writes an index beside its shard. The index lists the shard's keys, so nobody may read it who may not read the
/// shard.
pub(crate) fn write_beside(shard: &Path, index: &[u8]) -> Result<()> {
    let beside = path_beside(shard);
    (shard.metadata().and_then(|metadata| io::replace(&beside, index, metadata.mode() & 0o666 | 0o600)))
        .map_err(|error| Error::io(&format!("write {beside:?}"), &error))
}

/// Returns where `tarfeed index` puts the index of a local shard.
pub fn path_beside(shard: &Path) -> PathBuf {
    let mut path = shard.as_os_str().to_owned();
    path.push(INDEX_SUFFIX);
    path.into()
}
