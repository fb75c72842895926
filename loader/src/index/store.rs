//! Finds a shard's index beside it or in the user's cache, or makes one.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::{Index, Stamp, copied, format};
use crate::error::{Error, Result};
use crate::io::{self, Storage};

pub(crate) const INDEX_SUFFIX: &str = ".tfi";

/// Samples whose headers are compared when an index was copied along with its shard.
const SPOT_CHECKS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Beside,
    Cache,
    Scan,
}

/// tarfeed's part of the user's cache folder.
pub fn cache_root() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(configured.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("tarfeed"))
}

pub(crate) struct Store {
    cache: Option<PathBuf>,
    /// Whether small indexes are mapped too, for a process that has no other use for its mappings.
    pub(crate) maps_all: bool,
    warned: Once,
}

impl Default for Store {
    fn default() -> Self {
        Self { cache: cache_root().map(|root| root.join("index")), maps_all: false, warned: Once::new() }
    }
}

impl Store {
    /// `variant` names the selection of members, and is empty for all of them; only then is an index
    /// beside the shard read, or with `write_beside` written in place of one in the cache.
    pub(crate) fn index(
        &self,
        (path, file, stamp): (&Path, &File, Stamp),
        variant: &str,
        write_beside: bool,
        scan: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<(Index, Origin)> {
        let (beside, write_beside) = (path_beside(path), write_beside && variant.is_empty());
        let cached = path
            .canonicalize()
            .ok()
            .and_then(|path| self.cached_path(path.as_os_str().as_encoded_bytes(), variant));
        let current = |path: &Path| self.load(path).filter(|index| index.stamp == stamp);
        let read = |range| Ok(io::read_range(file, range).unwrap_or_default());
        let looks_right =
            |index: &Index| copied::looks_right(index, stamp, SPOT_CHECKS, read).unwrap_or(false);

        // Copying changes a shard's times, so an index beside it may also prove itself by content. The
        // cache comes first then, and so does a scan if the aim is to write a good index.
        let (exact, copied) = match variant.is_empty().then(|| self.load(&beside)).flatten() {
            Some(index) if index.stamp == stamp => (Some(index), None),
            Some(stale) if write_beside => {
                stale.warn_of_replacement(&beside);
                (None, None)
            }
            other => (None, other),
        };
        let found = exact.map(|index| (index, Origin::Beside)).or_else(|| {
            match (cached.as_deref().and_then(current), copied) {
                (Some(own), Some(copied)) if copied.adds_seek_points_to(&own) => {
                    Some((copied, Origin::Beside))
                }
                (Some(own), _) => Some((own, Origin::Cache)),
                (None, copied) => Some((copied.filter(looks_right)?, Origin::Beside)),
            }
        });
        let (index, origin) = match found {
            Some(found) => found,
            None => (Index::of_new(scan()?)?, Origin::Scan),
        };

        let bytes = index.storage.bytes();
        let saved = match origin {
            Origin::Cache | Origin::Scan if write_beside => {
                self::write_beside(path, bytes)?;
                Some(beside)
            }
            Origin::Scan => cached.filter(|cached| self.save_to_cache(cached, bytes)),
            _ => None,
        };
        // Mapped, the index is shared by the ranks of a machine and can be paged out.
        Ok((saved.and_then(|saved| current(&saved)).unwrap_or(index), origin))
    }

    /// An index that a crash has damaged fails its checksums.
    pub(super) fn load(&self, path: &Path) -> Option<Index> {
        let (file, size) = io::open_regular(path).map(|(file, metadata)| (file, metadata.len())).ok()?;
        let head = io::read_range(&file, 0..size.min(format::HEAD_BYTES)).ok()?;
        Index::new(Storage::read(&file, size.min(format::loaded_len(&head)), self.maps_all).ok()?)
    }

    pub(super) fn cached_path(&self, shard: &[u8], variant: &str) -> Option<PathBuf> {
        let hash = xxhash_rust::xxh3::xxh3_128(&[shard, variant.as_bytes()].concat());
        Some(self.cache.as_ref()?.join(format!("{hash:032x}{INDEX_SUFFIX}")))
    }

    pub(super) fn save_to_cache(&self, path: &Path, bytes: &[u8]) -> bool {
        let folder = path.parent().unwrap_or(path);
        let saved = std::fs::create_dir_all(folder).and_then(|()| io::replace(path, bytes));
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

pub(crate) fn write_beside(shard: &Path, index: &[u8]) -> Result<()> {
    let beside = path_beside(shard);
    io::replace(&beside, index).map_err(|error| Error::io(&format!("write {beside:?}"), &error))
}

/// Where `tarfeed index` puts the index of a local shard.
pub fn path_beside(shard: &Path) -> PathBuf {
    let mut path = shard.as_os_str().to_owned();
    path.push(INDEX_SUFFIX);
    path.into()
}
