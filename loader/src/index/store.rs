//! Finds a shard's index beside it or in the user's cache, or makes one.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;

use super::{Index, Stamp};
use crate::error::{Error, Result};
use crate::io::Storage;
use crate::tar::{self, BLOCK};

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
        let cached = self.cached_path(path, variant);
        let load = |path: &Path| Index::new(Storage::read(path, self.maps_all).ok()?);
        let current = |path: &Path| load(path).filter(|index| index.stamp == stamp);

        // Copying changes a shard's times, so an index beside it may also prove itself by content. The
        // cache comes first then, and so does a scan if the aim is to write a good index.
        let (exact, copied) = match variant.is_empty().then(|| load(&beside)).flatten() {
            Some(index) if index.stamp == stamp => (Some(index), None),
            other => (None, other.filter(|_| !write_beside)),
        };
        let found = exact
            .map(|index| (index, Origin::Beside))
            .or_else(|| Some((current(cached.as_ref()?)?, Origin::Cache)))
            .or_else(|| Some((copied.filter(|index| looks_right(index, file, stamp))?, Origin::Beside)));
        let (index, origin) = match found {
            Some(found) => found,
            None => (Index::of_new(scan()?)?, Origin::Scan),
        };

        let bytes = index.storage.bytes();
        let saved = match origin {
            Origin::Cache | Origin::Scan if write_beside => {
                save(&beside, bytes).map_err(|error| Error::io(&format!("write {beside:?}"), &error))?;
                Some(beside)
            }
            Origin::Scan => cached.filter(|cached| self.save_to_cache(cached, bytes)),
            _ => None,
        };
        // Mapped, the index is shared by the ranks of a machine and can be paged out.
        Ok((saved.and_then(|saved| current(&saved)).unwrap_or(index), origin))
    }

    fn cached_path(&self, shard: &Path, variant: &str) -> Option<PathBuf> {
        let mut name = shard.canonicalize().ok()?.into_os_string();
        name.push(variant);
        let hash = xxhash_rust::xxh3::xxh3_128(name.as_encoded_bytes());
        Some(self.cache.as_ref()?.join(format!("{hash:032x}{INDEX_SUFFIX}")))
    }

    fn save_to_cache(&self, path: &Path, bytes: &[u8]) -> bool {
        let folder = path.parent().unwrap_or(path);
        let saved = std::fs::create_dir_all(folder).and_then(|()| save(path, bytes));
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

pub(crate) fn path_beside(shard: &Path) -> PathBuf {
    let mut path = shard.as_os_str().to_owned();
    path.push(INDEX_SUFFIX);
    path.into()
}

/// Not synced to disk: an index that a crash damages fails its checksums and is made again.
fn save(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .prefix(".tfi-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

/// What this misses is caught when the member is read, since every read compares its header too.
fn looks_right(index: &Index, file: &File, stamp: Stamp) -> bool {
    // Only a plain tar has headers to compare.
    let is_plain_tar = !index.is_of_lines() && !index.is_of_unpacked();
    let Some(last) = index.len().checked_sub(1).filter(|_| is_plain_tar) else { return false };
    let checks = SPOT_CHECKS.min(last + 1);
    let mut members = (0..checks).flat_map(|n| index.members(last * n / (checks - 1).max(1)));
    let mut block = [0; BLOCK as usize];
    let header_matches = |(_, extent): (_, tar::Extent)| {
        file.read_exact_at(&mut block, extent.with_header().start).is_ok()
            && tar::signature(&block) == extent.signature
    };
    index.shard_size() == stamp.size() && members.all(header_matches) && nothing_was_appended(index, file)
}

/// Archives are padded to whole records, so a few more members may leave the size as it was.
fn nothing_was_appended(index: &Index, file: &File) -> bool {
    let ends = (0..index.len()).flat_map(|n| index.members(n)).map(|(_, extent)| extent.with_header().end);
    let end = ends.max().unwrap_or(0).next_multiple_of(BLOCK);
    let mut tail = vec![0; index.shard_size().saturating_sub(end).min(64 << 10) as usize];
    file.read_exact_at(&mut tail, end).is_ok() && tail.iter().all(|&byte| byte == 0)
}
