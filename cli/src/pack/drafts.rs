//! Gives files their names only when all are written, so that half of a data set cannot pass for all of it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::signals::{scratch_folder, unbroken};

/// `write` gets a hidden path with the same ending for each of `paths`, of which there is at least one.
pub(super) fn all_or_none(paths: &[&PathBuf], write: impl FnOnce(&[PathBuf]) -> Result<()>) -> Result<()> {
    let advice = |path: &Path| format!("cannot write {path:?}; name an output that you may write to");
    let scratch = made_folder_of(paths[0]).and_then(|folder| scratch_folder(&folder));
    let scratch = scratch.with_context(|| advice(paths[0]))?;
    // The number of a shard may be in its folder's name.
    let draft = |(number, path): (usize, &&PathBuf)| {
        let ending = path.extension().unwrap_or_default().to_string_lossy();
        scratch.path().join(format!("{number}.{ending}"))
    };
    let drafts: Vec<_> = paths.iter().enumerate().map(draft).collect();
    write(&drafts)?;
    let _turn = unbroken();
    for (done, (draft, path)) in drafts.iter().zip(paths).enumerate() {
        (made_folder_of(path).and_then(|_| fs::rename(draft, path)).with_context(|| advice(path)))
            .inspect_err(|_| paths[..done].iter().for_each(|path| _ = fs::remove_file(path)))?;
        // The index of a shard that was deleted could pass for this one's.
        _ = fs::remove_file(tarfeed::internal::index_beside(path));
    }
    Ok(())
}

fn made_folder_of(path: &Path) -> std::io::Result<PathBuf> {
    let folder = std::path::absolute(path)?.with_file_name("");
    fs::create_dir_all(&folder).map(|()| folder)
}
