//! Pictures of the kinds that only the [`Helper`] reads.

use std::borrow::Cow;

use tiff::tags::Tag;

use super::tiff_bands::has_tiled_planes;
use super::tiff_directory::{Directory, is_tiff};
use crate::helper::Helper;
use tarfeed_base::error::{Result, unreadable};

/// Returns a picture file as it is, or as a PNG if it is of a rare kind.
pub(crate) fn in_common_format(data: &[u8]) -> Result<Cow<'_, [u8]>> {
    let format = match (data.get(4..12).unwrap_or_default(), data) {
        ([b'f', b't', b'y', b'p', ..], _) if is_avif(data) => "AVIF",
        (b"jP  \r\n\x87\n", _) | (_, [0xFF, 0x4F, 0xFF, 0x51, ..]) => {
            // Pillow says nothing of missing tiles.
            let last_tile = memchr::memmem::rfind(data, b"\xFF\x90");
            if memchr::memmem::rfind(data, b"\xFF\xD9") <= last_tile {
                return Err(unreadable("the JPEG 2000 picture is truncated"));
            }
            "JPEG2000"
        }
        ([_, _, _, _, b'W', b'E', b'B', b'P'], _) if is_animated_webp(data) => "WEBP",
        _ if is_tiff(data) && is_rare_tiff(Directory(data)) => "TIFF",
        _ => return Ok(data.into()),
    };
    (Helper::for_a(&format!("this kind of {format} picture"))?.to_png)(data, format).map(Cow::Owned)
}

/// Looks at the brands that the first box lists.
fn is_avif(data: &[u8]) -> bool {
    data.chunks_exact(4).take(usize::from(data[3] / 4)).any(|brand| matches!(brand, b"avif" | b"avis"))
}

fn is_animated_webp(data: &[u8]) -> bool {
    data.get(12..16) == Some(b"VP8X") && data.get(20).is_some_and(|flags| flags & 2 != 0)
}

/// Returns whether the `tiff` crate refuses a file or gets it wrong.
fn is_rare_tiff(tiff: Directory) -> bool {
    let tag = |tag: Tag| tiff.value(tag.to_u16());
    // Faxes and old JPEG; palettes, YCbCr and Lab; the lowest bit first; inks in tiles of their own.
    matches!(tag(Tag::Compression), Some(2..=4 | 6))
        || matches!(tag(Tag::PhotometricInterpretation), Some(3 | 6 | 8))
        || tag(Tag::FillOrder) == Some(2)
        || tag(Tag::PhotometricInterpretation) == Some(5) && has_tiled_planes(tiff)
}
