//! Tells the format of a file of sound from its content.

use super::{Source, flac, mp3, ogg, tracks, wav};
use crate::container::{Outline, little_endian, other_video};
use tarfeed_base::error::Result;

const ID3V1_BYTES: usize = 128;
const APE_FOOTER_BYTES: usize = 32;

/// A format that holds sound alone.
pub(super) enum Format {
    Wav,
    Flac,
    Ogg,
    Adts,
    /// MP3 has no mark of its own, so it is what is left.
    Mp3,
}

/// Returns the format of a file, and its bytes without the tags that editors put around any format.
pub(super) fn of(mut data: &[u8]) -> (Format, &[u8]) {
    while let [b'I', b'D', b'3', _, _, flags, rest @ ..] = data {
        let size = rest.iter().take(4).fold(0, |size, &byte| size << 7 | usize::from(byte & 0x7F));
        data = data.get(size + if flags & 0x10 == 0 { 10 } else { 20 }..).unwrap_or_default();
    }
    match data {
        [b'R', b'I', b'F', b'F', ..] | [b'R', b'F', b'6', b'4', ..] if data.get(8..12) == Some(b"WAVE") => {
            (Format::Wav, data)
        }
        [b'f', b'L', b'a', b'C', ..] => (Format::Flac, without_end_tags(data)),
        [b'O', b'g', b'g', b'S', ..] => (Format::Ogg, data),
        [0xFF, 0xF0 | 0xF1 | 0xF8 | 0xF9, ..] => (Format::Adts, without_end_tags(data)),
        _ => (Format::Mp3, without_end_tags(data)),
    }
}

fn without_end_tags(data: &[u8]) -> &[u8] {
    let start_of = |data: &[u8], size, mark: &[u8]| {
        data.len().checked_sub(size).filter(|&at| data[at..].starts_with(mark))
    };
    let data = &data[..start_of(data, ID3V1_BYTES, b"TAG").unwrap_or(data.len())];
    let ape = start_of(data, APE_FOOTER_BYTES, b"APETAGEX").and_then(|footer| {
        let header = APE_FOOTER_BYTES * (little_endian(data, footer + 20)? >> 31) as usize;
        data.len().checked_sub(little_endian(data, footer + 12)? as usize + header)
    });
    &data[..ape.unwrap_or(data.len())]
}

pub(super) fn open(data: &[u8]) -> Result<Box<dyn Source + '_>> {
    if let Some(outline) = Outline::read(data)? {
        return Ok(Box::new(tracks::open(data, &outline)?));
    }
    if let Some(format) = other_video::check(data)? {
        return Err(tracks::only_video(format));
    }
    Ok(match of(data) {
        (Format::Wav, data) => Box::new(wav::Wav::open(data)?),
        (Format::Flac, data) => flac::open(data)?,
        (Format::Ogg, data) => Box::new(ogg::open(data)?),
        (Format::Adts, data) => Box::new(mp3::open_adts(data)?),
        (Format::Mp3, frames) => Box::new(mp3::open(frames, data)?),
    })
}
