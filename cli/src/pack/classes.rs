//! The file beside the shards that names their classes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tarfeed::internal::{ShardSet, is_named_shard};

use crate::terminal::usage;

pub(super) const CLASSES_NAME: &str = "classes.txt";

/// A line for each class, in the order of their numbers, and where that goes.
pub(super) struct ClassList {
    pub(super) path: PathBuf,
    pub(super) lines: Vec<u8>,
}

impl ClassList {
    /// Returns the list that goes beside `first_shard`, unless there are no classes.
    pub(super) fn of(classes: &[OsString], first_shard: &Path) -> Option<Self> {
        (!classes.is_empty()).then(|| Self {
            path: first_shard.with_file_name(CLASSES_NAME),
            lines: classes.iter().flat_map(|class| [class.as_encoded_bytes(), b"\n"].concat()).collect(),
        })
    }

    /// Refuses to replace another list, unless all shards in its folder are replaced too.
    pub(super) fn check_agrees(&self, set: &ShardSet, overwrites: bool) -> Result<()> {
        let Self { path, lines } = self;
        let replaces_all = || {
            let files = std::path::absolute(path).and_then(|path| path.with_file_name("").read_dir());
            let mut files = files.into_iter().flatten().flatten().map(|entry| entry.path());
            overwrites
                && set.check_free().is_err()
                && files.all(|file| !is_named_shard(&file) || set.has(&file))
        };
        let earlier = set.read_beside(CLASSES_NAME, lines.len() as u64 + 1);
        if earlier.is_ok_and(|earlier| earlier != *lines) && !replaces_all() {
            return Err(usage(
                format!("{path:?} lists other classes, so the labels of the shards there would disagree"),
                "give both sources the same class folders, even if empty, or name another output",
            ));
        }
        Ok(())
    }
}
