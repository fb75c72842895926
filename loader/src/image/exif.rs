//! EXIF orientation: how a stored picture must be turned to stand upright.

use tarfeed_jpeg::{Format, Rect, Region};

use super::tiff_directory::{Directory, TYPE, VALUE};

const ORIENTATION_TAG: usize = 0x0112;

/// From upright to stored: mirror as marked, then swap the axes if marked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Orientation {
    mirror_x: bool,
    mirror_y: bool,
    swap: bool,
}

impl Orientation {
    /// A missing or unreadable orientation means upright, as it does to Pillow.
    pub(super) fn of(exif: Option<&[u8]>) -> Self {
        let value =
            exif.and_then(|exif| read_tag(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))).unwrap_or(1);
        Self {
            mirror_x: matches!(value, 2 | 3 | 6 | 7),
            mirror_y: matches!(value, 3 | 4 | 7 | 8),
            swap: matches!(value, 5..=8),
        }
    }

    pub(super) fn upright_size(self, (width, height): (u32, u32)) -> (u32, u32) {
        if self.swap { (height, width) } else { (width, height) }
    }

    /// Where a part of an upright picture of this size is stored.
    pub(super) fn stored(self, rect: Rect, (width, height): (u32, u32)) -> Rect {
        let left = if self.mirror_x { width - rect.left - rect.width } else { rect.left };
        let top = if self.mirror_y { height - rect.top - rect.height } else { rect.top };
        if self.swap {
            Rect { left: top, top: left, width: rect.height, height: rect.width }
        } else {
            Rect { left, top, ..rect }
        }
    }

    /// Copies the `wanted` part of an upright picture of `size` out of a region of the stored one.
    pub(super) fn turn(
        self,
        stored: Region,
        pixels: &[u8],
        wanted: Rect,
        size: (u32, u32),
        upright: &mut Vec<u8>,
    ) {
        let places = (wanted.top..wanted.top + wanted.height).flat_map(|top| {
            (wanted.left..wanted.left + wanted.width).map(move |left| {
                let from = self.stored(Rect { left, top, width: 1, height: 1 }, size);
                (from.top - stored.rect.top) as usize * stored.rect.width as usize
                    + (from.left - stored.rect.left) as usize
            })
        });
        upright.clear();
        match stored.format {
            Format::Gray => places.for_each(|place| upright.push(pixels[place])),
            Format::Rgbx => places.for_each(|place| upright.extend(pixels.as_chunks::<4>().0[place])),
        }
    }
}

fn read_tag(tiff: &[u8]) -> Option<usize> {
    let tiff = Directory(tiff);
    let entry = tiff.entry(ORIENTATION_TAG)?;
    let is_long = tiff.number(entry + TYPE, 2)? == 4;
    tiff.number(entry + VALUE, if is_long { 4 } else { 2 })
}
