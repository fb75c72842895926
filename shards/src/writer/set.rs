//! The shards that one pattern names, and which of them exist.

use std::path::{Path, PathBuf};

use tarfeed_remote::Storage;

use super::pattern::Pattern;
use crate::source::{self, Location, UNFINISHED_SUFFIX};
use tarfeed_base::error::{Error, Result};

/// The shards of a pattern such as `train-%06d.tar`, on a disk or in a bucket.
#[derive(Clone)]
pub struct ShardSet {
    pub(super) pattern: Pattern,
    /// The folder that relative names are in.
    folder: PathBuf,
    pub(super) storage: Storage,
}

impl ShardSet {
    /// Parses a pattern, and lists no shards.
    pub fn new(pattern: &Path) -> Result<Self> {
        let folder = std::env::current_dir().unwrap_or_default();
        Ok(Self { pattern: Pattern::new(pattern)?, folder, storage: Storage::default() })
    }

    /// Sets credentials and other settings for a bucket.
    pub fn storage_options(
        self,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        Ok(Self { storage: source::storage(options)?, ..self })
    }

    /// Returns the name of a shard as the pattern spells it, or `None` past the first if the pattern has no number.
    pub fn path_of(&self, number: usize) -> Option<PathBuf> {
        self.pattern.path(number)
    }

    /// Refuses if there are shards of the pattern, or a writer of them has begun and not finished.
    pub fn check_free(&self) -> Result<()> {
        let taken = match self.existing()?.first() {
            Some(&number) => Some(self.locate(number)?),
            None if self.pattern.has_number() && self.marker()?.exists()? => Some(self.marker()?),
            None => None,
        };
        taken.map_or(Ok(()), |taken| {
            let remedy =
                "name other shards, or replace all of these with overwrite=True (--overwrite for pack)";
            Err(Error::new(
                tarfeed_base::error::ErrorKind::Io,
                format!("{:?} exists already", taken.name()),
                remedy,
            ))
        })
    }

    /// Returns whether a local path is the name of one of these shards.
    pub fn has(&self, path: &Path) -> bool {
        self.number_of(&Location::File(self.folder.join(path))).is_some()
    }

    /// Returns the absolute place of a shard.
    pub fn locate(&self, number: usize) -> Result<Location> {
        Ok(match Location::of(&self.path_of(number).unwrap_or_default(), &self.storage)? {
            Location::File(path) => {
                Location::File(self.folder.join(tarfeed_base::home::in_home(path))).absolute()?
            }
            Location::Remote(object) => {
                object.check_writable().map_err(|error| tarfeed_remote::failed_to("write shards", &error))?;
                Location::Remote(object)
            }
        })
    }

    /// Returns the first `len` bytes of the file of this name beside the first shard.
    pub fn read_beside(&self, name: &str, len: u64) -> Result<Vec<u8>> {
        self.locate(0)?.beside(name).start(len)
    }

    /// Writes the file of this name beside the first shard.
    pub fn write_beside(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.locate(0)?.beside(name).write(bytes)
    }

    /// Returns the file that makes folders and globs refuse the set while it is incomplete.
    pub(super) fn marker(&self) -> Result<Location> {
        Ok(self.locate(0)?.with_suffix(UNFINISHED_SUFFIX))
    }

    /// Returns the same set with `prefix` before each file's name.
    pub(super) fn prefixed(&self, prefix: &str) -> Self {
        Self { pattern: self.pattern.prefixed(prefix), ..self.clone() }
    }

    /// Returns the numbers of the shards that exist, in order. There may be gaps.
    pub(super) fn existing(&self) -> Result<Vec<usize>> {
        let first = self.locate(0)?;
        if !self.pattern.has_number() {
            return Ok(Vec::from_iter(first.exists()?.then_some(0)));
        }
        let (start, tail) = self.split(&first);
        let mut numbers = Vec::new();
        for found in first.with_path(start).completions(tail.contains(&b'/'))? {
            let Some(number) = self.pattern.number_in(&found.path()[start.len()..]) else { continue };
            // On a disk, what was found may be the shard's folder.
            let shard = self.locate(number)?;
            if shard.path() == found.path() || !shard.is_remote() && shard.exists()? {
                numbers.push(number);
            }
        }
        numbers.sort_unstable();
        numbers.dedup();
        // The name of shard 10,000 of `s-1%04d` is also that of shard 0 of `s-11%04d`.
        if let Some(last) = self.pattern.last_padded().filter(|last| !numbers.contains(last)) {
            numbers.retain(|&number| number < last);
        }
        Ok(numbers)
    }

    pub(super) fn number_of(&self, shard: &Location) -> Option<usize> {
        let (first, shard) = (self.locate(0).ok()?, shard.absolute().ok()?);
        let tail = shard.path().strip_prefix(self.split(&first).0)?;
        let number = if self.pattern.has_number() { self.pattern.number_in(tail)? } else { 0 };
        (self.locate(number).ok()?.name() == shard.name()).then_some(number)
    }

    /// Returns the path of the first shard, parted before its number.
    fn split<'a>(&self, first: &'a Location) -> (&'a [u8], &'a [u8]) {
        first.path().split_at(first.path().len().saturating_sub(self.pattern.tail_len()))
    }
}
