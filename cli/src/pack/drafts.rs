//! Gives shards their names only when all are written, so that half of a data set cannot pass for all of it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use tarfeed::internal::{Claim, ShardSet};

use super::classes::{CLASSES_NAME, ClassList};
use crate::signals::{scratch_folder, unbroken};

/// The most bytes that S3 copies in one request, less room for what compression may add.
const MAX_RENAMED: u64 = (5 << 30) - (64 << 20);

/// What `pack` makes.
pub(super) struct Output<'a> {
    pub(super) set: &'a ShardSet,
    pub(super) overwrites: bool,
    /// The shards' final paths, of which there is at least one.
    pub(super) shards: &'a [PathBuf],
    /// The bytes in the largest shard, before compression.
    pub(super) largest: u64,
    pub(super) classes: Option<&'a ClassList>,
}

impl Output<'_> {
    /// Writes the shards and then names them. `write` gets a hidden path with the same ending for each shard.
    pub(super) fn write(&self, write: impl FnOnce(&[PathBuf]) -> Result<()>) -> Result<()> {
        if self.set.locate(0)?.is_remote() {
            return self.upload(write);
        }
        let advice = || format!("cannot write {:?}; name an output that you may write to", self.shards[0]);
        let folder = std::path::absolute(&self.shards[0]).with_context(advice)?.with_file_name("");
        let scratch =
            fs::create_dir_all(&folder).and_then(|()| scratch_folder(&folder)).with_context(advice)?;
        // The number of a shard may be in its folder's name.
        let draft = |(number, path): (usize, &PathBuf)| {
            let ending = path.extension().unwrap_or_default().to_string_lossy();
            scratch.path().join(format!("{number}.{ending}"))
        };
        let drafts: Vec<_> = self.shards.iter().enumerate().map(draft).collect();
        write(&drafts)?;

        // Another run may have written these shards meanwhile, which the claim finds out.
        let _turn = unbroken();
        let mut claim = Claim::new(self.set.clone(), self.overwrites)?;
        let publish = || {
            if let Some(ClassList { path, lines }) = self.classes {
                let (draft, advice) = (scratch.path().join("classes"), || format!("cannot write {path:?}"));
                fs::write(&draft, lines).with_context(advice)?;
                claim.clear()?;
                fs::rename(draft, path).with_context(advice)?;
            }
            Ok(claim.publish_files(&drafts)?)
        };
        // The old shards may be gone by now, and may have been the source.
        publish().map_err(|error: anyhow::Error| {
            anyhow!("{error:#}; the remaining new shards are in {:?}", scratch.keep())
        })
    }

    /// Writes the shards to a bucket, as a `ShardWriter` would.
    fn upload(&self, write: impl FnOnce(&[PathBuf]) -> Result<()>) -> Result<()> {
        let (mut claim, numbers) =
            (Claim::new(self.set.clone(), self.overwrites)?, Vec::from_iter(0..self.shards.len()));
        ensure!(
            !claim.has_drafts() || self.largest < MAX_RENAMED,
            "a shard of 5 GiB cannot be renamed in a bucket to replace an old one; lower --max-bytes, or delete the old shards first"
        );
        claim.prepare_for_shard()?;
        write(&Vec::from_iter(numbers.iter().filter_map(|&number| claim.target().path_of(number))))?;
        if let Some(ClassList { lines, .. }) = self.classes {
            claim.clear()?;
            self.set.write_beside(CLASSES_NAME, lines)?;
        }
        Ok(claim.publish(&numbers)?)
    }
}
