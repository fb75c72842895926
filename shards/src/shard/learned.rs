//! The seek points that decoding has found, in a file for each shard in the user's cache.
//!
//! A file is its shard in miniature: a member's points are at 1/32 of its offset, and take at most 1/32 of its size.
//! So it needs no table and no lock, and all of a machine's ranks fill it at once. What is missing, torn or of other
//! bytes fails the points' own checksum, and is learned again.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use super::{Shard, ShardLocation};
use crate::cache_folder::{CacheFolder, DAY};
use crate::io::{OpenFiles, is_local, private};
use crate::tar::Extent;

const SCALE: u64 = 32;

/// What is known of a shard's file.
const UNKNOWN: u8 = 0;
const ABSENT: u8 = 1;
const PRESENT: u8 = 2;

/// The files for one list of shards.
pub(super) struct LearnedPoints {
    cache: CacheFolder,
    files: OpenFiles,
    states: Box<[AtomicU8]>,
    /// Whether it has stopped making files.
    is_full: AtomicBool,
}

impl LearnedPoints {
    /// Returns `None` if the user has turned learning off.
    pub(super) fn new(shards: usize) -> Option<Self> {
        std::env::var_os("TARFEED_NO_LEARNING").is_none_or(|value| value.is_empty()).then(|| Self {
            // Files in use stay. Data whose points do not all fit would otherwise lose each before its next epoch.
            cache: CacheFolder::new("seek-points", "", 2 * DAY),
            files: OpenFiles::new(shards),
            states: (0..shards).map(|_| UNKNOWN.into()).collect(),
            is_full: false.into(),
        })
    }

    /// Returns where in its shard's file a member's points belong.
    pub(super) fn slot(extent: Extent) -> Range<u64> {
        extent.offset / SCALE..extent.offset / SCALE + extent.size / SCALE
    }

    /// Returns whether a shard has a file to read from.
    pub(super) fn exists(&self, number: usize, shard: &Shard) -> bool {
        if self.states[number].load(Relaxed) == UNKNOWN {
            self.states[number]
                .fetch_max(if self.file(number, shard).is_ok() { PRESENT } else { ABSENT }, Relaxed);
        }
        self.states[number].load(Relaxed) == PRESENT
    }

    pub(super) fn file(&self, number: usize, shard: &Shard) -> io::Result<Arc<File>> {
        self.files.get(number, || {
            let path = self.path(shard)?;
            let file = private::file().create(false).open(&path)?;
            // Reading ahead would only fill memory with zeros, or with points that are not due.
            _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random);
            let metadata = file.metadata()?;
            self.cache.note_use(&path, &file, metadata.modified()?);
            if metadata.len() < Self::file_len(shard) {
                file.set_len(Self::file_len(shard))?;
            }
            Ok(file)
        })
    }

    /// Stores a member's points. A failure only costs time in later epochs.
    pub(super) fn keep(&self, number: usize, shard: &Shard, slot: &Range<u64>, points: &[u8]) {
        if points.len() as u64 > slot.end - slot.start {
            return;
        }
        if !self.exists(number, shard) && !self.is_full.load(Relaxed) {
            match self.create(shard) {
                Ok(()) => self.states[number].store(PRESENT, Relaxed),
                Err(error) if !self.is_full.swap(true, Relaxed) => tracing::info!(
                    "JPEG seek points are not kept in {:?}: {error}; later epochs are faster if XDG_CACHE_HOME names \
                     a folder on a local disk with room, or after `tarfeed index --jpeg`",
                    self.cache.folder.as_deref().unwrap_or("~/.cache".as_ref())
                ),
                Err(_) => {}
            }
        }
        if self.exists(number, shard)
            && self.file(number, shard).and_then(|file| file.write_all_at(points, slot.start)).is_err()
        {
            self.states[number].store(ABSENT, Relaxed);
        }
    }

    fn create(&self, shard: &Shard) -> io::Result<()> {
        let (path, len) = (self.path(shard)?, Self::file_len(shard));
        if !(path.exists() || self.cache.make_room(len)?) {
            return Err(io::Error::other("they have reached a tenth of the free space"));
        }
        // Over a network each small write would wait for the server, and machines would undo each other's.
        if !is_local(&File::open(path.parent().unwrap_or(&path))?) {
            return Err(io::Error::other("it is not on a local file system"));
        }
        private::file().open(path)?.set_len(len)
    }

    fn file_len(shard: &Shard) -> u64 {
        shard.index.data_size() / SCALE
    }

    fn path(&self, shard: &Shard) -> io::Result<PathBuf> {
        let size = shard.index.data_size().to_string();
        let path = match &shard.stored_at {
            ShardLocation::File(path) => self.cache.path(path.as_os_str().as_encoded_bytes(), &size),
            ShardLocation::Remote(remote) => self.cache.path(remote.object.identity().as_bytes(), &size),
        };
        Ok(path.ok_or(io::ErrorKind::NotFound)?)
    }
}
