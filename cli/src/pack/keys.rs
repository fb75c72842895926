//! Changes the keys that would not read back from the new shards.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use tarfeed::internal::is_system_file;

use super::Planned;

/// Makes each key a plain relative path. Shards can hold keys that a writer refuses, and folders can have names
/// that would be passed over.
pub(super) fn make_plain(planned: &mut [Planned]) {
    let mut changed = Vec::new();
    for Planned { key, .. } in planned {
        let parts = Path::new(key).components().filter(|part| matches!(part, Component::Normal(_)));
        let plain: PathBuf = parts.collect();
        let is_metadata = is_system_file(&plain.with_extension("x"));
        let plain = if is_metadata { Path::new("_").join(plain) } else { plain }.into_os_string();
        if plain != *key {
            changed.push((std::mem::replace(key, plain.clone()), plain));
        }
    }
    if let Some((before, after)) = changed.first() {
        tracing::warn!(
            "{} keys were made plain relative paths, such as {before:?}, which is now {after:?}",
            changed.len()
        );
    }
}

/// Gives repeated keys a suffix. Samples of one key may end up side by side, where they would read back as one.
pub(super) fn make_unique(planned: &mut [Planned]) {
    let mut taken: HashSet<OsString> = HashSet::with_capacity(planned.len());
    let repeats: Vec<usize> =
        (0..planned.len()).filter(|&at| !taken.insert(planned[at].key.clone())).collect();
    for &at in &repeats {
        while !taken.insert(planned[at].key.clone()) {
            planned[at].key.push(format!("-{at}"));
        }
    }
    if let Some(&first) = repeats.first() {
        tracing::warn!(
            "{} samples repeat a key, and got their number added to it, as in {:?}",
            repeats.len(),
            planned[first].key
        );
    }
}
