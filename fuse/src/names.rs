//! The names of things whose own names no file can have, or that another has taken.
//!
//! Invariant: every stand-in has a capital letter or a copy's number. Fields are in lower case and are
//! never numbered, so the fields of one sample cannot get the same name.

use std::borrow::Cow;
use std::fmt::Write;

use xxhash_rust::xxh3::xxh3_64;

pub(crate) const LONGEST: usize = 255;
/// The bytes that are kept of the start and the end of a name that is too long. The end has the extension.
const HEAD: usize = 160;
const TAIL: usize = 60;

/// Returns whether a part of a path can be shown as it is.
pub(crate) fn is_usable(name: &[u8]) -> bool {
    let is_text = || name.is_ascii() || str::from_utf8(name).is_ok();
    !matches!(name, b"" | b"." | b"..") && name.len() <= LONGEST && !name.contains(&0) && is_text()
}

/// Returns the name itself if it is usable, and otherwise its stand-in.
pub(crate) fn shown<'a>(name: impl Into<Cow<'a, [u8]>>) -> Cow<'a, [u8]> {
    let name = name.into();
    if is_usable(&name) { name } else { numbered(&name, 1).into() }
}

/// Returns the name of a copy. They count from 1, which has no number.
pub(crate) fn numbered(name: &[u8], copy: u32) -> Vec<u8> {
    let mut text = escaped(name);
    if copy > 1 {
        _ = write!(text, "~{copy}");
    }
    shortened(text).into_bytes()
}

/// Returns the first copy after `last` whose name is free.
pub(crate) fn next_free(name: &[u8], last: u32, is_taken: impl Fn(&[u8]) -> bool) -> u32 {
    (last + 1..u32::MAX).find(|&copy| !is_taken(&numbered(name, copy))).unwrap_or(u32::MAX)
}

fn escaped(name: &[u8]) -> String {
    match name {
        b"" => "%2F".into(),
        b"." | b".." => "%2E".repeat(name.len()),
        _ => name.utf8_chunks().fold(String::new(), |mut text, chunk| {
            text += &chunk.valid().replace('\0', "%NUL");
            chunk.invalid().iter().for_each(|byte| _ = write!(text, "%{byte:02X}"));
            text
        }),
    }
}

fn shortened(text: String) -> String {
    if text.len() <= LONGEST {
        return text;
    }
    let head = (0..=HEAD).rev().find_map(|end| text.get(..end)).unwrap_or_default();
    let tail = (text.len() - TAIL..).find_map(|start| text.get(start..)).unwrap_or_default();
    format!("{head}~H{:016X}~{tail}", xxh3_64(text.as_bytes()))
}
