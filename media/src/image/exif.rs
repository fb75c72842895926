//! EXIF orientation: how a stored picture must be turned to stand upright.

use tarfeed_jpeg::{Format, Rect, Region};

use super::tiff_directory::Directory;
use tarfeed_base::error::{Error, Result};

const ORIENTATION_TAG: u16 = 0x0112;

/// An EXIF orientation. It leads from upright to stored: mirror as marked, then swap the axes if marked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Orientation {
    mirror_x: bool,
    mirror_y: bool,
    swap: bool,
}

impl Orientation {
    /// Reads the orientation. A missing or unreadable orientation means upright, as it does to Pillow.
    pub(super) fn of(exif: Option<&[u8]>) -> Self {
        let value = exif.and_then(|exif| {
            Directory(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif)).value(ORIENTATION_TAG)
        });
        Self::numbered(value.unwrap_or(1))
    }

    /// Returns the orientation that has this value in the EXIF standard.
    pub(super) fn numbered(value: usize) -> Self {
        Self {
            mirror_x: matches!(value, 2 | 3 | 6 | 7),
            mirror_y: matches!(value, 3 | 4 | 7 | 8),
            swap: matches!(value, 5..=8),
        }
    }

    pub(super) fn upright_size(self, (width, height): (u32, u32)) -> (u32, u32) {
        if self.swap { (height, width) } else { (width, height) }
    }

    /// Returns where a part of an upright picture of this size is stored.
    pub(super) fn stored(self, rect: Rect, (width, height): (u32, u32)) -> Rect {
        let left = if self.mirror_x { width - rect.left - rect.width } else { rect.left };
        let top = if self.mirror_y { height - rect.top - rect.height } else { rect.top };
        if self.swap {
            Rect { left: top, top: left, width: rect.height, height: rect.width }
        } else {
            Rect { left, top, ..rect }
        }
    }

    /// Returns where a part of some stored pixels is, once `all` of those have been turned upright.
    pub(super) fn upright(self, rect: Rect, all: Rect) -> Rect {
        let swapped = Self { swap: self.swap, ..Self::default() }.stored(rect, (0, 0));
        Self { swap: false, ..self }.stored(swapped, self.upright_size((all.width, all.height)))
    }

    /// Returns, for each pixel in the `wanted` part of an upright picture of `size`, its number in the `stored` part.
    pub(super) fn places(self, stored: Rect, wanted: Rect, size: (u32, u32)) -> impl Iterator<Item = usize> {
        let (corner, line) =
            (self.stored(Rect { width: 1, height: 1, ..wanted }, size), stored.width as isize);
        let first = (corner.top - stored.top) as isize * line + (corner.left - stored.left) as isize;
        let (across, down) = if self.swap { (line, 1) } else { (1, line) };
        let (across, down) =
            (if self.mirror_x { -across } else { across }, if self.mirror_y { -down } else { down });
        (0..wanted.height as isize).flat_map(move |y| {
            (0..wanted.width as isize).map(move |x| (first + y * down + x * across) as usize)
        })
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
        let places = self.places(stored.rect, wanted, size);
        upright.clear();
        match stored.format {
            Format::Gray => places.for_each(|place| upright.push(pixels[place])),
            Format::Rgbx => places.for_each(|place| upright.extend(pixels.as_chunks::<4>().0[place])),
        }
    }

    /// Returns how to turn a picture of this size that has no orientation of its own, and that follows one with this
    /// orientation and that upright size. A mask may match either its photo's stored pixels or the upright ones.
    pub(super) fn of_follower(self, leader: (u32, u32), (width, height): (u32, u32)) -> Result<Self> {
        let product = |one: u32, other: u32| u64::from(one) * u64::from(other);
        let are_oblong = width != height && leader.0 != leader.1;
        if self.swap && are_oblong {
            return Ok(if (width > height) == (leader.0 > leader.1) { Self::default() } else { self });
        }
        // `decode` may have turned the photo already.
        let is_transposed = are_oblong && product(width, leader.0) == product(height, leader.1);
        if self == Self::default() && !is_transposed {
            return Ok(self);
        }
        Err(Error::bad_sample(
            "it is to be `like` a picture that EXIF turns, and has no orientation of its own",
            "if it matches that picture's stored pixels, set exif=False on that output and on any `decode`; \
             if it matches the upright ones, set exif=False on this output",
        ))
    }
}
