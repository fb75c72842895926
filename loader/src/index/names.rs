//! What a member's path means: its key and field, and where a link leads.

/// The key and the field, before lower-casing. `None` for members that are no part of a sample.
pub(super) fn split(mut path: &[u8]) -> Option<(&[u8], &[u8])> {
    while let Some(rest) = path.strip_prefix(b"./") {
        path = rest;
    }
    let mut parts = path.split(|&byte| byte == b'/');
    let top = parts.clone().next()?;
    let base = parts.next_back()?;
    let is_metadata = top.len() >= 4 && top.starts_with(b"__") && top.ends_with(b"__");
    if is_metadata || base.eq_ignore_ascii_case(b"Thumbs.db") || parts.any(|folder| folder == b"__MACOSX") {
        return None;
    }
    let dot = base.iter().position(|&byte| byte == b'.').filter(|&dot| dot > 0 && dot + 1 < base.len())?;
    Some((&path[..path.len() - base.len() + dot], &base[dot + 1..]))
}

/// `path` without empty parts, `.` and `..`, so that two names of one member compare equal.
pub(super) fn normalise(path: &[u8]) -> Vec<u8> {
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

/// The normalised path that a symbolic link at `path` points to.
pub(super) fn follow(path: &[u8], target: &[u8]) -> Vec<u8> {
    if target.starts_with(b"/") { normalise(target) } else { normalise(&[path, b"/../", target].concat()) }
}
