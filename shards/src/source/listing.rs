//! The shards behind a glob or a folder, on a disk or in a bucket.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use tarfeed_remote::Object;

use super::{Location, manifest};
use crate::compression::Compression;
use crate::index::INDEX_SUFFIX;
use crate::tar::PARQUET_REMEDY;
use crate::{lines, names};
use tarfeed_base::error::{Error, ErrorKind, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];
/// The suffix that follows the name of a set's first shard, in that of the file which says that its writer has not
/// finished.
pub(crate) const UNFINISHED_SUFFIX: &str = ".unfinished";
/// What downloaders add to a file's name, for its unfinished bytes or for their notes on it.
const DOWNLOAD_SUFFIXES: [&str; 4] = [".aria2", ".crdownload", ".part", ".partial"];

pub(super) fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let pattern = path.to_string_lossy();
    if !pattern.contains(WILDCARDS) || path.exists() {
        return file_or_folder(path.into());
    }
    let beside_matches = glob::glob(&format!("{pattern}.*")).into_iter().flatten().flatten();
    beside_matches.filter(|file| is_matched_shard(file, path)).try_for_each(|file| check_finished(&file))?;
    // `**/*` matches a folder and then its files.
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for file in glob::glob(&pattern).map_err(|error| names::invalid_glob(&pattern, &error))? {
        let file = file.map_err(|error| Error::io(&format!("list {:?}", error.path()), error.error()))?;
        if !is_matched_shard(&file, path) {
            continue;
        }
        check_finished(&file)?;
        // `**` also matches the folders on the way to the shards.
        let is_on_the_way = pattern.contains("**") && file.is_dir();
        let shards = if is_on_the_way { shards_among(entries(&file)?)? } else { file_or_folder(file)? };
        found.extend(shards.into_iter().filter(|file| seen.insert(file.clone())));
    }
    if !pattern.contains(manifest::SUFFIX) {
        leave_out_json(&mut found);
    }
    if found.is_empty() { Err(unmatched(path)) } else { check_no_copies(&found).map(|()| found) }
}

fn file_or_folder(path: PathBuf) -> Result<Vec<PathBuf>> {
    if path.is_dir() { shards_of_folder(&path, entries(&path)?) } else { Ok(vec![path]) }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    std::fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| Error::io(&format!("list {folder:?}"), &error))
}

/// Returns the shards that a URL names. A bucket has no folders of its own, so a name that is no shard's is one if
/// anything lies under it.
pub(super) fn objects(object: &Object, may_be_folder: bool) -> Result<Vec<Location>> {
    let (name, path) = (PathBuf::from(object.name()), object.path());
    let list = |prefix: &str, is_deep| match object.list(prefix, is_deep) {
        Ok(found) => Ok(found.into_iter().map(PathBuf::from).collect::<Vec<_>>()),
        Err(error) => Err(tarfeed_remote::failed_to(&format!("list {name:?}"), &error)),
    };
    let wildcard = if object.can_be_listed() { path.find(WILDCARDS) } else { path.find('*') };
    let found = if let Some(at) = wildcard {
        let pattern =
            Pattern::new(path).map_err(|error| names::invalid_glob(&name.to_string_lossy(), &error))?;
        let by_part = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let mut found = list(&path[..at], path[at..].contains('/') || path.contains("**"))?;
        found.retain(|file| is_matched_shard(file, &name));
        let matches = |file: &Path| pattern.matches_path_with(file, by_part);
        for file in found.iter().filter(|file| matches(file) || matches(&file.with_extension(""))) {
            check_finished(file)?;
        }
        found.retain(|file| matches(file));
        if !path.contains(manifest::SUFFIX) {
            leave_out_json(&mut found);
        }
        found.sort();
        check_no_copies(&found)?;
        if found.is_empty() {
            return Err(unmatched(&name));
        }
        found
    } else if path.is_empty() || path.ends_with('/') {
        shards_of_folder(&name, list(path, false)?)?
    } else {
        let is_asked = may_be_folder && object.can_be_listed() && !is_named_shard(&name);
        match is_asked.then(|| list(&format!("{path}/"), false)).transpose()? {
            Some(found) if !found.is_empty() => shards_of_folder(&name, found)?,
            _ => return Ok(vec![Location::Remote(object.clone())]),
        }
    };
    Ok(found.iter().map(|path| Location::Remote(object.with_path(&path.to_string_lossy()))).collect())
}

fn shards_among(mut found: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    found.retain(|file| !file.file_name().is_some_and(is_hidden));
    found.iter().try_for_each(|file| check_finished(file))?;
    // Beside tar shards, JSON Lines are more likely to describe them than to be samples.
    let has_tars = found.iter().any(|file| is_named_tar(file));
    found.retain(|file| if has_tars { is_named_tar(file) } else { lines::is_named_so(file) });
    leave_out_json(&mut found);
    found.sort();
    check_no_copies(&found).map(|()| found)
}

/// Leaves out `.json.gz` and the like if there are other shards, which those are more likely to describe.
fn leave_out_json(found: &mut Vec<PathBuf>) {
    if !found.iter().all(|file| lines::is_named_json(file)) {
        found.retain(|file| !lines::is_named_json(file));
    }
}

/// Refuses a listing in which this file shows that shards are still to come.
fn check_finished(file: &Path) -> Result<()> {
    let (cause, remedy) = if has_suffix(file, UNFINISHED_SUFFIX) {
        (
            "their writer is still at work, or was stopped",
            "wait for it, or write them again with overwrite; to use the shards that are there, look for more of them \
             under hidden names beside these, and delete that file",
        )
    } else if DOWNLOAD_SUFFIXES.iter().any(|suffix| has_suffix(file, suffix))
        && is_named_shard(&file.with_extension(""))
    {
        ("a download is unfinished", "finish it, or delete that file if it is left over")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Io, format!("the shards are incomplete, as {file:?} shows: {cause}"), remedy))
}

/// Refuses a shard beside its compressed copy, since each sample would come twice.
fn check_no_copies(shards: &[PathBuf]) -> Result<()> {
    let mut by_content = HashMap::new();
    for shard in shards.iter().filter(|shard| is_named_shard(shard)) {
        let name = shard.as_os_str().as_encoded_bytes();
        // The content's name is in lower case, and has the extension in full.
        let content = Compression::of_name(name).1;
        let stem = &name[..content.iter().rposition(|&byte| byte == b'.').unwrap_or(0)];
        if let Some(other) = by_content.insert((stem, content), shard) {
            let cause = format!(
                "{other:?} and {shard:?} look like copies of one shard, whose samples would come twice"
            );
            return Err(Error::new(
                ErrorKind::Io,
                cause,
                "remove one, or name the shards with a glob that matches only one kind",
            ));
        }
    }
    Ok(())
}

fn shards_of_folder(folder: &Path, entries: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let has = |suffix| entries.iter().any(|file| has_suffix(file, suffix));
    let (has_parquet, has_json) = (has(".parquet"), has(manifest::SUFFIX));
    let found = shards_among(entries)?;
    if found.is_empty() {
        let remedy = match (has_parquet, has_json) {
            (true, _) => format!("its Parquet files are no shards, so {PARQUET_REMEDY}"),
            (_, true) => format!("if its .json files have a sample a line, use {:?}", folder.join("*.json")),
            _ => format!("to look in its subfolders, use {:?}", folder.join("**/*.tar")),
        };
        let cause = format!("the folder {folder:?} holds no .tar files and no .jsonl files");
        return Err(Error::new(ErrorKind::NotFound, cause, remedy));
    }
    Ok(found)
}

fn is_matched_shard(file: &Path, pattern: &Path) -> bool {
    let describes_shards = has_suffix(file, INDEX_SUFFIX)
        || has_suffix(file, manifest::SUFFIX) && !has_suffix(pattern, manifest::SUFFIX);
    // As in a shell, a hidden file or folder has to be asked for with its dot.
    let is_asked_for = |name: &OsStr| {
        let matches = |part: &OsStr| {
            Pattern::new(&part.to_string_lossy()).is_ok_and(|part| part.matches_path(name.as_ref()))
        };
        hidden_parts(pattern).any(|part| part == name || matches(part))
    };
    !describes_shards && hidden_parts(file).all(is_asked_for)
}

fn hidden_parts(path: &Path) -> impl Iterator<Item = &OsStr> {
    let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
    names.map(Component::as_os_str).filter(|name| is_hidden(name))
}

fn unmatched(pattern: &Path) -> Error {
    Error::new(ErrorKind::NotFound, format!("no file matches {pattern:?}"), "check the pattern")
}

/// Returns whether a folder that is given as a source could list a file of this name.
pub fn is_named_shard(path: &Path) -> bool {
    is_named_tar(path) || lines::is_named_so(path)
}

fn is_named_tar(path: &Path) -> bool {
    Compression::of_name(path.as_os_str().as_encoded_bytes()).1.ends_with(b".tar")
}

pub(super) fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().as_encoded_bytes().to_ascii_lowercase().ends_with(suffix.as_bytes())
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}
