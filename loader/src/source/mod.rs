//! Turns what a user writes (paths, braces, globs, folders) into a list of shards.

mod braces;

use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorKind, Result};
use crate::index::INDEX_SUFFIX;

/// Compressed shards are listed too, so that they are refused by name instead of left out.
const SHARD_SUFFIXES: [&str; 7] = [".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.zstd", ".tar.xz", ".tar.bz2"];

pub(crate) fn expand(sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<PathBuf>> {
    let mut shards = Vec::new();
    for source in sources {
        let source = source.as_ref();
        match source.to_str() {
            // A name that exists is taken as it is, whatever characters it holds.
            Some(text) if !source.exists() => {
                for part in text.split("::") {
                    for name in braces::expand(local(part)?)? {
                        add_pattern(&name, &mut shards)?;
                    }
                }
            }
            _ => add_path(source.to_owned(), &mut shards)?,
        }
    }
    if shards.is_empty() {
        return Err(Error::usage("the list of shards is empty", "name at least one shard"));
    }
    Ok(shards)
}

fn local(source: &str) -> Result<&str> {
    let source = source.strip_prefix("file://").unwrap_or(source);
    if source.is_empty() {
        return Err(Error::usage("a source is an empty string", "name a shard, a pattern or a folder"));
    }
    // Only the scheme is shown, since the rest may hold a secret.
    let scheme = source.split_once("://").map(|(scheme, _)| scheme);
    match source.starts_with("pipe:").then_some("pipe").or(scheme) {
        Some(scheme) => Err(Error::usage(
            format!("{scheme}: sources are not supported, only local files"),
            "copy the shards to a disk or a mounted file system",
        )),
        None => Ok(source),
    }
}

fn add_pattern(pattern: &str, shards: &mut Vec<PathBuf>) -> Result<()> {
    let path = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(pattern),
    };
    if !pattern.contains(['*', '?', '[']) || path.exists() {
        return add_path(path, shards);
    }
    let before = shards.len();
    let matches = glob::glob(&path.to_string_lossy()).map_err(|error| {
        Error::usage(format!("{pattern:?} is not a valid glob: {}", error.msg), "correct it")
    })?;
    let wants_hidden = is_hidden(&path);
    for found in matches {
        let found = found.map_err(|error| Error::io(&format!("list {:?}", error.path()), error.error()))?;
        if !has_suffix(&found, INDEX_SUFFIX) && (wants_hidden || !is_hidden(&found)) {
            add_path(found, shards)?;
        }
    }
    if shards.len() == before {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("no file matches {pattern:?}"),
            "check the pattern",
        ));
    }
    Ok(())
}

fn add_path(path: PathBuf, shards: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        shards.push(path);
        return Ok(());
    }
    let mut found: Vec<_> = std::fs::read_dir(&path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| Error::io(&format!("list {path:?}"), &error))?;
    found.retain(|file| !is_hidden(file) && SHARD_SUFFIXES.iter().any(|suffix| has_suffix(file, suffix)));
    if found.is_empty() {
        let remedy = format!("to look in its subfolders, use {:?}", path.join("**/*.tar"));
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("the folder {path:?} holds no .tar files"),
            remedy,
        ));
    }
    found.sort();
    shards.append(&mut found);
    Ok(())
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().as_encoded_bytes().to_ascii_lowercase().ends_with(suffix.as_bytes())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
