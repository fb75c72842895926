//! Paths that begin with `~`, which no shell has expanded in a program's text or a file of settings.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

/// Returns a path with the home folder in place of a leading `~`.
pub fn in_home(path: impl Into<PathBuf>) -> PathBuf {
    let path = path.into();
    // By bytes, since a path's parts leave out the last slash, which says that a folder is meant.
    match (path.as_os_str().as_bytes(), std::env::home_dir()) {
        ([b'~', rest @ ..], Some(home)) if matches!(rest, [] | [b'/', ..]) => {
            OsString::from_vec([home.as_os_str().as_bytes(), rest].concat()).into()
        }
        _ => path,
    }
}
