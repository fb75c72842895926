//! The names of a writer's shards.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

const WIDEST: usize = 32;

/// A path with at most one `%d` or `%06d` in it.
pub(super) struct Pattern {
    before: Vec<u8>,
    /// The number's width, and what follows it.
    number: Option<(usize, Vec<u8>)>,
}

impl Pattern {
    pub(super) fn new(pattern: &Path) -> Result<Self> {
        let refusal = |fault| {
            let shown = tarfeed_remote::redacted(&pattern.to_string_lossy()).into_owned();
            Error::usage(format!("the pattern {shown:?} {fault}"), "give one such as \"train-%06d.tar\"")
        };
        let mut parsed = Self { before: Vec::new(), number: None };
        let mut rest = pattern.as_os_str().as_encoded_bytes();
        while let Some((&byte, after)) = rest.split_first() {
            let (digits, kind) =
                after.split_at(after.iter().take_while(|byte| byte.is_ascii_digit()).count());
            rest = match (byte, kind) {
                (b'%', [b'd', after @ ..]) => {
                    let width = String::from_utf8_lossy(digits).parse().unwrap_or(0);
                    if parsed.number.replace((width, Vec::new())).is_some() || width > WIDEST {
                        return Err(refusal("needs one number of a sound width"));
                    }
                    after
                }
                _ => {
                    parsed.number.as_mut().map_or(&mut parsed.before, |(_, text)| text).push(byte);
                    after.strip_prefix(b"%").filter(|_| byte == b'%').unwrap_or(after)
                }
            };
        }
        let first = parsed.path(0).unwrap_or_default();
        let name = first.file_name().unwrap_or_default().as_encoded_bytes();
        match first.to_string_lossy() {
            text if text.starts_with(crate::source::PIPE) => Err(refusal("is a command")),
            text if name.is_empty() || text.ends_with('/') || first.is_dir() => {
                Err(refusal("names a folder"))
            }
            _ if parsed.number.is_none() && name.contains(&b'{') => {
                Err(refusal("has braces in place of a number"))
            }
            _ if crate::lines::is_named_so(&first) => {
                Err(refusal("names JSON Lines, and shards are tar files"))
            }
            _ => Ok(parsed),
        }
    }

    /// `None` if the pattern has no number, and so names only shard 0.
    pub(super) fn path(&self, shard: usize) -> Option<PathBuf> {
        let bytes = match &self.number {
            Some((width, after)) => [&self.before, format!("{shard:0width$}").as_bytes(), after].concat(),
            None => (shard == 0).then(|| self.before.clone())?,
        };
        Some(OsString::from_vec(bytes).into())
    }
}
