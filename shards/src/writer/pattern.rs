//! The names of a writer's shards.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use tarfeed_base::error::{Error, Result};

const WIDEST: usize = 32;

/// A path with at most one `%d` or `%06d` in it.
#[derive(Clone)]
pub(super) struct Pattern {
    before: Vec<u8>,
    /// The number's width, and what follows it.
    number: Option<(usize, Vec<u8>)>,
}

impl Pattern {
    pub(super) fn new(pattern: &Path) -> Result<Self> {
        let refusal = |fault| {
            let shown = crate::source::shown(&pattern.to_string_lossy());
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

    pub(super) fn has_number(&self) -> bool {
        self.number.is_some()
    }

    /// Returns the highest number that fits the width, if numbers are padded.
    pub(super) fn last_padded(&self) -> Option<usize> {
        let (width, _) = self.number.as_ref().filter(|(width, _)| *width > 1)?;
        Some(10_usize.checked_pow(*width as u32)? - 1)
    }

    /// Returns how many bytes of shard 0's name are its number and what follows that.
    pub(super) fn tail_len(&self) -> usize {
        self.number.as_ref().map_or(0, |(width, after)| width.max(&1) + after.len())
    }

    /// Returns the number at the start of `tail`, if the rest of its part of the path is as in the pattern.
    pub(super) fn number_in(&self, tail: &[u8]) -> Option<usize> {
        let first_part = |text: &[u8]| text.split(|&byte| byte == b'/').next().unwrap_or_default().to_vec();
        let (part, after) = (first_part(tail), first_part(&self.number.as_ref()?.1));
        std::str::from_utf8(part.strip_suffix(&after[..])?).ok()?.parse().ok()
    }

    /// Returns the same names with `prefix` before their last part.
    pub(super) fn prefixed(&self, prefix: &str) -> Self {
        let mut pattern = self.clone();
        let after = pattern.number.as_mut().map(|(_, after)| after).filter(|after| after.contains(&b'/'));
        let text = after.unwrap_or(&mut pattern.before);
        let at = text.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        text.splice(at..at, prefix.bytes());
        pattern
    }

    /// Returns the pattern as [`Pattern::new`] takes it.
    pub(super) fn text(&self) -> PathBuf {
        let escaped = |text: &[u8]| text.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%%"[..]);
        let mut text = escaped(&self.before);
        if let Some((width, after)) = &self.number {
            text.extend(format!("%0{width}d").bytes().chain(escaped(after)));
        }
        OsString::from_vec(text).into()
    }

    /// Returns a shard's path, or `None` past shard 0 if the pattern has no number.
    pub(super) fn path(&self, shard: usize) -> Option<PathBuf> {
        let bytes = match &self.number {
            Some((width, after)) => [&self.before, format!("{shard:0width$}").as_bytes(), after].concat(),
            None => (shard == 0).then(|| self.before.clone())?,
        };
        Some(OsString::from_vec(bytes).into())
    }
}
