//! What a member's path means: its key and field, and where a link leads.

use tarfeed_base::error::{Error, Result};

pub(crate) fn without_dot_slash(mut path: &[u8]) -> &[u8] {
    while let Some(rest) = path.strip_prefix(b"./") {
        path = rest;
    }
    path
}

/// Returns whether a member is metadata, or something that file managers leave behind. `path` has no leading `./`.
pub fn is_system_file(path: &[u8]) -> bool {
    let mut parts = path.split(|&byte| byte == b'/');
    let (top, base) = (parts.clone().next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let is_metadata = top.len() >= 4 && top.starts_with(b"__") && top.ends_with(b"__");
    is_metadata
        || base.starts_with(b".")
        || base.eq_ignore_ascii_case(b"Thumbs.db")
        || parts.any(|folder| folder == b"__MACOSX")
}

/// Returns a field's name, from the part of a path that spells it.
pub fn field(spelling: &[u8]) -> String {
    String::from_utf8_lossy(spelling).to_lowercase()
}

/// Returns a hash that is the same for the same names in any order.
pub fn hash_of_all<'a>(names: impl Iterator<Item = &'a [u8]>) -> u64 {
    names.fold(0, |sum, name| sum.wrapping_add(xxhash_rust::xxh3::xxh3_64(name)))
}

/// Parses a glob.
pub fn glob(text: &str) -> Result<glob::Pattern> {
    glob::Pattern::new(text).map_err(|error| invalid_glob(text, &error))
}

pub(crate) fn invalid_glob(text: &str, error: &glob::PatternError) -> Error {
    Error::usage(format!("{text:?} is not a valid glob: {}", error.msg), "correct it")
}

/// Returns the key and the field, before lower-casing, or `None` for members that are no part of a sample.
pub fn split(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let path = Some(without_dot_slash(path)).filter(|path| !is_system_file(path))?;
    let base = path.rsplit(|&byte| byte == b'/').next()?;
    let dot = base.iter().position(|&byte| byte == b'.').filter(|&dot| dot + 1 < base.len())?;
    Some((&path[..path.len() - base.len() + dot], &base[dot + 1..]))
}

/// Returns `path` without empty parts, `.` and `..`, so that two names of one member compare equal.
pub fn normalise(path: &[u8]) -> Vec<u8> {
    let mut parts: Vec<&[u8]> = Vec::new();
    for part in path.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." if parts.last().is_some_and(|&last| last != b"..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join(&b'/')
}

/// Returns the normalised path that a symbolic link at `path` points to.
pub(crate) fn follow(path: &[u8], target: &[u8]) -> Vec<u8> {
    if target.starts_with(b"/") { normalise(target) } else { normalise(&[path, b"/../", target].concat()) }
}
