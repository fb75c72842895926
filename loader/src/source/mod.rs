//! Turns what a user writes (paths, braces, globs, folders) into a list of shards.

pub(crate) mod braces;

use std::path::{Path, PathBuf};

use crate::compression::Compression;
use crate::error::{Error, ErrorKind, Result};
use crate::index::INDEX_SUFFIX;
use crate::lines;

const STDIN: &str = "-";
const PIPE: &str = "pipe:";

/// One shard. What a glob or a folder lists is always a file, whatever its name.
pub(crate) enum Named {
    File(PathBuf),
    Stdin,
    Command(String),
}

impl Named {
    /// Given as a source, this names the same shard again.
    pub(crate) fn name(&self) -> PathBuf {
        match self {
            Self::File(path)
                if path == Path::new(STDIN)
                    || path.as_os_str().as_encoded_bytes().starts_with(PIPE.as_bytes()) =>
            {
                Path::new(".").join(path)
            }
            Self::File(path) => path.clone(),
            Self::Stdin => STDIN.into(),
            Self::Command(command) => format!("{PIPE}{command}").into(),
        }
    }

    fn into_file(self) -> Result<PathBuf> {
        let Self::File(path) = self else {
            let cause = "standard input and pipe: sources cannot be indexed";
            return Err(Error::usage(cause, "read them with `stream`, or save them to files"));
        };
        Ok(path)
    }
}

/// For indexing, which takes nothing else.
pub(crate) fn files(sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<PathBuf>> {
    expand(sources)?.into_iter().map(Named::into_file).collect()
}

pub(crate) fn expand(sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Named>> {
    let mut shards = Vec::new();
    for source in sources {
        let source = source.as_ref();
        match source.to_str() {
            // A name that exists is taken as it is, whatever characters it holds.
            Some(text) if text == STDIN || !source.exists() => {
                text.split("::").try_for_each(|part| add_part(part, &mut shards))?;
            }
            _ => add_path(source.to_owned(), &mut shards)?,
        }
    }
    if shards.is_empty() {
        return Err(Error::usage("the list of shards is empty", "name at least one shard"));
    }
    Ok(shards)
}

fn add_part(part: &str, shards: &mut Vec<Named>) -> Result<()> {
    match part.strip_prefix(PIPE) {
        Some(command) => shards.extend(braces::expand(command)?.into_iter().map(Named::Command)),
        None if part == STDIN => shards.push(Named::Stdin),
        None => braces::expand(local(part)?)?.iter().try_for_each(|name| add_pattern(name, shards))?,
    }
    Ok(())
}

fn local(source: &str) -> Result<&str> {
    let source = source.strip_prefix("file://").unwrap_or(source);
    if source.is_empty() {
        return Err(Error::usage("a source is an empty string", "name a shard, a pattern or a folder"));
    }
    // Only the scheme is shown, since the rest may hold a secret.
    match source.split_once("://") {
        Some((scheme, _)) => Err(Error::usage(
            format!("{scheme}: sources are not supported, only local files"),
            "copy the shards to a disk, or `stream` them from a command such as \"pipe:curl -fsS URL\"",
        )),
        None => Ok(source),
    }
}

fn add_pattern(pattern: &str, shards: &mut Vec<Named>) -> Result<()> {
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

fn add_path(path: PathBuf, shards: &mut Vec<Named>) -> Result<()> {
    if !path.is_dir() {
        shards.push(Named::File(path));
        return Ok(());
    }
    let mut found: Vec<_> = std::fs::read_dir(&path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| Error::io(&format!("list {path:?}"), &error))?;
    found.retain(|file| !is_hidden(file));
    // Beside tar shards, JSON Lines are more likely to describe them than to be samples.
    let has_tars = found.iter().any(|file| is_named_tar(file));
    found.retain(|file| if has_tars { is_named_tar(file) } else { lines::is_named_so(file) });
    if found.is_empty() {
        let remedy = format!("to look in its subfolders, use {:?}", path.join("**/*.tar"));
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("the folder {path:?} holds no .tar files and no .jsonl files"),
            remedy,
        ));
    }
    found.sort();
    shards.extend(found.into_iter().map(Named::File));
    Ok(())
}

/// Whether a folder that is given as a source could list a file of this name.
pub fn is_named_shard(path: &Path) -> bool {
    is_named_tar(path) || lines::is_named_so(path)
}

fn is_named_tar(path: &Path) -> bool {
    Compression::of_name(path.as_os_str().as_encoded_bytes()).1.ends_with(b".tar")
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().as_encoded_bytes().to_ascii_lowercase().ends_with(suffix.as_bytes())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
