//! The formats of video that have no outline here. All that is asked of them is whether they are whole.

use super::{big_endian, cut, little_endian, whole_pages};
use tarfeed_base::error::Result;

const TS_PACKET: usize = 188;
/// How the identifiers of ASF's header and of its file's properties begin.
const ASF_HEADER: &[u8] = b"\x30\x26\xB2\x75\x8E\x66\xCF\x11";
const ASF_PROPERTIES: &[u8] = b"\xA1\xDC\xAB\x8C\x47\xA9\xCF\x11";

/// Returns the name of a file's format if it is one of these, and refuses it if it is cut.
pub(crate) fn check(data: &[u8]) -> Result<Option<&'static str>> {
    let (name, is_whole) = match data {
        [b'G', b'I', b'F', b'8', ..] => ("GIF", data.iter().rfind(|&&byte| byte != 0) == Some(&b';')),
        [b'F', b'L', b'V', 1, .., a, b, c, d] => {
            // Each tag is followed by its size.
            let last = (data.len() - 4).checked_sub(big_endian(&[*a, *b, *c, *d]) as usize);
            ("FLV", last.is_some_and(|at| matches!(data[at] & 0x1F, 8 | 9 | 18)))
        }
        [0, 0, 1, 0xBA, ..] => ("MPEG", true),
        [0x47, ..] if data.get(TS_PACKET) == Some(&0x47) => ("MPEG-TS", data.len().is_multiple_of(TS_PACKET)),
        _ if data.starts_with(ASF_HEADER) => {
            let size = memchr::memmem::find(data, ASF_PROPERTIES).and_then(|at| little_endian(data, at + 40));
            ("ASF", size.is_some_and(|size| size as usize <= data.len()))
        }
        _ => return Ok(None),
    };
    if is_whole { Ok(Some(name)) } else { Err(cut(name, "its end is missing")) }
}

/// Returns a file of video without anything that was appended. One that is empty, cut or text is a bad sample.
pub fn whole_video(data: &[u8]) -> Result<&[u8]> {
    match super::Outline::read(data)? {
        Some(outline) => Ok(&data[..outline.len]),
        None if data.starts_with(b"OggS") => whole_pages(data, |_, _| Ok(())),
        None => check(data).map(|_| data),
    }
}
