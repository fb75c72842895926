//! What has been worked out for each sample of a shard, kept in the user's cache so that it is done once on a machine.

use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use super::{ShardLocation, Shards};
use crate::cache_folder::{CacheFolder, DAY};
use crate::io::{self, Lock, Sharing, private};
use tarfeed_base::error::Result;
use zerocopy::IntoBytes;

/// The folder of such files.
pub struct ColumnCache(CacheFolder);

/// The file for one column of one version of a shard. It may not exist yet.
pub struct ColumnFile<'a> {
    cache: &'a CacheFolder,
    path: PathBuf,
}

/// The sole right to make a [`ColumnFile`], among the processes of a machine.
pub struct ColumnClaim {
    path: PathBuf,
    _lock: Lock,
}

impl Default for ColumnCache {
    fn default() -> Self {
        Self(CacheFolder::new("columns", "", DAY))
    }
}

impl ColumnCache {
    /// Returns the file for the column that `recipe` describes, or `None` if the shard's samples may be others next
    /// time.
    pub fn file(&self, shards: &Shards, number: usize, recipe: &str) -> Result<Option<ColumnFile<'_>>> {
        let shard = shards.shard(number)?;
        let name = match &shard.stored_at {
            ShardLocation::File(path) => {
                path.canonicalize().ok().map(|path| path.into_os_string().into_encoded_bytes())
            }
            ShardLocation::Remote(remote) => {
                remote.is_versioned().then(|| remote.object.identity().as_bytes().into())
            }
        };
        // One shard may be opened under several names.
        let url = recipe.contains("__url__").then_some(&shard.name);
        let path = name.zip(shards.opener.filter.identity()).and_then(|(name, filter)| {
            let version =
                [&name, shard.file_version().as_bytes(), shard.index.members_hash().as_bytes()].concat();
            self.0.path(&version, &format!("{filter}\0{recipe}\0{url:?}"))
        });
        Ok(path.map(|path| ColumnFile { cache: &self.0, path }))
    }
}

impl ColumnFile<'_> {
    /// Returns what was saved. A file that a crash has damaged is deleted.
    pub fn load(&self) -> Option<Vec<u8>> {
        let (file, metadata) = io::open_regular(&self.path).ok()?;
        self.cache.note_use(&self.path, &file, metadata.modified().ok()?);
        let mut bytes = io::read_range(&file, 0..metadata.len()).ok()?;
        if bytes.split_last_chunk().is_none_or(|(body, checksum)| xxh3_64(body).to_le_bytes() != *checksum) {
            _ = std::fs::remove_file(&self.path);
            return None;
        }
        bytes.truncate(bytes.len() - size_of::<u64>());
        Some(bytes)
    }

    /// Returns `None` while another process is making it, and an error if the cache cannot be written.
    pub fn claim(&self) -> std::io::Result<Option<ColumnClaim>> {
        self.cache.make_room(0)?;
        let path = self.path.with_extension("lock");
        Ok(Lock::attempt(&path, &private::file(), Sharing::Exclusive)?
            .map(|lock| ColumnClaim { path, _lock: lock }))
    }

    /// Saves it. A failure only costs time.
    pub fn save(&self, mut bytes: Vec<u8>) {
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        _ = self
            .cache
            .make_room(bytes.len() as u64)
            .and_then(|_| io::replace(&self.path, &bytes, private::FILE_MODE));
    }
}

impl Drop for ColumnClaim {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.path);
    }
}
