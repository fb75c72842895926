//! The outline of a file of sound or video: whether it is whole, how long it is, and what its tracks' encoders added.
//!
//! Demuxers pass over much of this. They end quietly where a file is cut, and leave an encoder's delay in.

// Video needs only the length of a whole file. The rest of an outline is for sound.
#![cfg_attr(not(feature = "audio"), allow(dead_code))]

mod avi;
mod matroska;
mod mp4;
mod ogg;
pub(crate) mod other_video;

use std::ops::Range;

pub(crate) use ogg::whole_pages;
pub use other_video::whole_video;

use tarfeed_base::error::{Error, Result, quoted, unreadable};

/// How much of a file is looked at to tell text from media.
const TEXT_BYTES: usize = 64;

/// A format that may hold several tracks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Mp4,
    Matroska,
    Avi,
}

/// What a file says of itself, apart from its packets.
pub(crate) struct Outline {
    /// Its format.
    pub(crate) kind: Kind,
    /// Its length in bytes, without anything that was appended.
    pub(crate) len: usize,
    /// The number of its first track of video.
    pub(crate) video: Option<u64>,
    /// Its duration, unless it was written as a stream.
    pub(crate) seconds: Option<f64>,
    /// The number of each track, and what is to be played of it.
    pub(crate) tracks: Vec<(u64, Trim)>,
    /// The boxes or elements that have nothing to do with its sound.
    pub(crate) extras: Vec<Range<usize>>,
}

/// The part of a track that is to be played, in seconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Trim {
    /// What is dropped at the start, if the file says.
    pub(crate) delay: Option<f64>,
    /// What is dropped at the end.
    pub(crate) padding: f64,
    /// What is left, and the unit to which that was rounded.
    pub(crate) length: Option<(f64, f64)>,
}

impl Outline {
    /// Reads the outline, or returns `None` for another format. A file that is empty, cut or text is a bad sample.
    pub(crate) fn read(data: &[u8]) -> Result<Option<Self>> {
        let blank = |kind| Self {
            kind,
            len: data.len(),
            video: None,
            seconds: None,
            tracks: Vec::new(),
            extras: Vec::new(),
        };
        Ok(Some(match data {
            [] => return Err(unreadable("the file is empty (0 bytes)")),
            [0x1A, 0x45, 0xDF, 0xA3, ..] => matroska::read(data, blank(Kind::Matroska))?,
            _ if data.starts_with(b"RIFF") && data.get(8..12) == Some(b"AVI ") => {
                avi::read(data, blank(Kind::Avi))?
            }
            _ if matches!(data.get(4..8), Some(b"ftyp" | b"moov" | b"mdat" | b"wide")) => {
                mp4::read(data, blank(Kind::Mp4))?
            }
            _ => return refuse_text(data).map(|()| None),
        }))
    }
}

/// Refuses what a failed download leaves under a file's name.
fn refuse_text(data: &[u8]) -> Result<()> {
    let start = &data[..data.len().min(TEXT_BYTES)];
    let text = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start();
    if !text.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
        return Ok(());
    }
    if text.starts_with(b"NIST_1A") {
        return Err(Error::bad_sample(
            "it is a NIST SPHERE file, which is not read",
            "convert it to FLAC, as sox can",
        ));
    }
    let kind = if text.starts_with(b"<") { "a web page" } else { "text" };
    let cause = format!("it is {kind}, not sound or video (it begins with {})", quoted(start));
    Err(Error::bad_sample(cause, "download it again, or remove the sample"))
}

/// Returns the error for a file that ends too soon. `sign` completes "it is cut short: ...".
pub(crate) fn cut(format: &str, sign: impl std::fmt::Display) -> Error {
    Error::bad_sample(
        format!("the {format} file is cut short: {sign}"),
        "download it again, or remove the sample",
    )
}

/// Returns the number in some bytes, of which the first is the highest.
pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Returns the number in the four bytes at a place, of which the first is the lowest.
pub(crate) fn little_endian(data: &[u8], at: usize) -> Option<u32> {
    data.get(at..)?.first_chunk().copied().map(u32::from_le_bytes)
}
