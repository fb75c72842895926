//! One writer's right to a set of shards, and the steps by which its shards take the place of older ones.
//!
//! Invariant: wherever the writer is stopped, a folder or a glob gives the old set or the new one, or is refused.
//! The set's marker exists from the first change that a reader could see until after the last. Old and new shards
//! never exist together, so names in braces cannot mix them either.

use std::fs::{self, File};
use std::path::PathBuf;

use super::ShardSet;
use crate::index::INDEX_SUFFIX;
use crate::io::{Lock, Sharing};
use crate::source::{Describing, Location, in_new_folder, manifests_describing};
use tarfeed_base::error::{Error, ErrorKind, Result};

/// The prefixes of drafts and of locks. Both make hidden names, which no folder or glob lists.
const DRAFT_PREFIX: &str = ".draft-";
const LOCK_PREFIX: &str = ".lock-";

/// A writer's right to a set, held from before its first shard is written until its last has its name.
pub struct Claim {
    set: ShardSet,
    overwrites: bool,
    /// Where shards are written while old ones have their names.
    drafts: Option<ShardSet>,
    has_cleared: bool,
    lock: Option<(PathBuf, Lock)>,
}

impl Claim {
    /// Claims a set. It refuses if another writer has it, or if shards of it exist and are not to be overwritten.
    pub fn new(set: ShardSet, overwrites: bool) -> Result<Self> {
        // A single shard takes another's place in one step.
        let is_one_step = overwrites && !set.pattern.has_number();
        let lock = if is_one_step { set.locate(0).map(|_| None)? } else { lock(&set)? };
        let mut claim = Self { set, overwrites, drafts: None, has_cleared: false, lock };
        if !overwrites {
            claim.set.check_free()?;
        } else if !is_one_step && !claim.set.existing()?.is_empty() {
            claim.check_manifests()?;
            claim.drafts = Some(claim.set.prefixed(DRAFT_PREFIX));
        }
        Ok(claim)
    }

    /// Returns the pattern that other processes are to write to. Unless that is of drafts, the set counts as begun.
    pub fn target_pattern(&mut self) -> Result<PathBuf> {
        self.prepare_for_shard()?;
        Ok(self.target().pattern.text())
    }

    /// Returns the set that shards are to be written to, which may be one of drafts.
    pub fn target(&self) -> &ShardSet {
        self.drafts.as_ref().unwrap_or(&self.set)
    }

    /// Returns whether shards are written as drafts, and so are lost unless the set is published.
    pub fn has_drafts(&self) -> bool {
        self.drafts.is_some()
    }

    /// Clears the set unless shards are written as drafts. Call it before a shard of [`Self::target`] gets its name.
    pub fn prepare_for_shard(&mut self) -> Result<()> {
        if self.has_drafts() { Ok(()) } else { self.clear() }
    }

    /// Marks the set as incomplete, and deletes the old shards and what describes them.
    pub fn clear(&mut self) -> Result<()> {
        if self.has_cleared {
            return Ok(());
        }
        // A bucket has no locks, so another writer may have come meanwhile.
        if !self.overwrites && self.lock.is_none() {
            self.set.check_free()?;
        }
        self.has_cleared = true;
        if !self.set.pattern.has_number() {
            return Ok(());
        }
        self.set.marker()?.write(&[])?;
        for Describing { manifest, .. } in self.manifests()?.into_iter().filter(|found| found.is_own) {
            manifest.delete()?;
            tracing::warn!(
                "deleted {:?}, which listed the old shards; `tarfeed index` writes it anew",
                manifest.name()
            );
        }
        if self.overwrites { delete_all(&self.set) } else { Ok(()) }
    }

    /// Completes the set, whose shards of these numbers have been written to [`Self::target_pattern`].
    pub fn publish(self, numbers: &[usize]) -> Result<()> {
        let drafts =
            self.drafts.iter().flat_map(|drafts| numbers.iter().map(|&n| Ok((n, drafts.locate(n)?))));
        let drafts = drafts.collect::<Result<Vec<_>>>()?;
        if numbers.is_empty() && self.overwrites && !self.set.pattern.has_number() {
            delete_all(&self.set)?;
        }
        self.rename(drafts)
    }

    /// Completes the set with these local files, which are on the same disk.
    pub fn publish_files(self, files: &[PathBuf]) -> Result<()> {
        self.rename(files.iter().cloned().map(Location::File).enumerate().collect())
    }

    fn rename(mut self, drafts: Vec<(usize, Location)>) -> Result<()> {
        self.clear()?;
        // From here on the drafts are the only copy of the data, and stay if a step fails.
        let kept = self.drafts.take();
        for (number, draft) in drafts {
            let shard = self.set.locate(number)?;
            shard.with_suffix(INDEX_SUFFIX).delete()?;
            draft.rename_to(&shard)?;
        }
        // A writer that was killed may have left more.
        kept.iter().try_for_each(delete_all)?;
        if self.set.pattern.has_number() { self.set.marker()?.delete() } else { Ok(()) }
    }

    fn manifests(&self) -> Result<Vec<Describing>> {
        manifests_describing(&self.set.locate(0)?, &self.set.storage, |shard| {
            self.set.number_of(shard).is_some()
        })
    }

    /// Refuses if another program's manifest lists the old shards, since that is not ours to delete.
    fn check_manifests(&self) -> Result<()> {
        self.manifests()?.iter().find(|found| !found.is_own).map_or(Ok(()), |found| {
            let cause = format!(
                "{:?} lists the old shards, and would be wrong for the new ones",
                found.manifest.name()
            );
            Err(Error::new(ErrorKind::Io, cause, "delete or move it first"))
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Beside a marker, drafts may be all that a killed writer left of its shards.
        let is_marked = || self.set.marker().and_then(|marker| marker.exists()).unwrap_or(true);
        if self.has_drafts() && !is_marked() {
            _ = self.drafts.iter().try_for_each(delete_all);
        }
        if let Some((path, _held)) = self.lock.take() {
            _ = fs::remove_file(path);
        }
    }
}

/// Deletes a set's shards and their indexes. The first shard goes last, since globs find the marker by its name.
fn delete_all(set: &ShardSet) -> Result<()> {
    set.existing()?.into_iter().rev().try_for_each(|number| {
        let shard = set.locate(number)?;
        shard.with_suffix(INDEX_SUFFIX).delete().and_then(|()| shard.delete())
    })
}

/// Locks a set, or returns `None` in a bucket and on a file system that has no locks.
fn lock(set: &ShardSet) -> Result<Option<(PathBuf, Lock)>> {
    let Location::File(path) = set.prefixed(LOCK_PREFIX).locate(0)? else { return Ok(None) };
    let first = set.locate(0)?.name();
    let attempt = |path| Lock::attempt(path, File::options().append(true).create(true), Sharing::Exclusive);
    match in_new_folder(&path, attempt) {
        Ok(Some(lock)) => Ok(Some((path, lock))),
        Ok(None) => Err(Error::new(
            ErrorKind::Io,
            format!("another writer is writing the shards from {first:?} on"),
            "name other shards, or close that writer first",
        )),
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::ENOLCK | libc::EOPNOTSUPP)) =>
        {
            _ = fs::remove_file(path);
            Ok(None)
        }
        Err(error) => Err(Error::io("write it", &error).in_shard(&first)),
    }
}
