//! Shrinks a huge baseline JPEG strip by strip, so that it is never whole in memory.
//!
//! Resizing shrinks the height first, and rounds to bytes before it turns to the width. That first pass treats each
//! column alone, so doing it on upright strips of columns gives the very same pixels.

use tarfeed_base::error::Result;
use tarfeed_base::value::SeekPoints;
use tarfeed_jpeg::{Format, Jpeg, Rect, Region, Route};

use super::exif::Orientation;
use super::geometry::{Axis, Geometry};
use super::picture::{front, learn_seek_points};
use super::render::Decoding;
use super::resize::{self, Resizer};
use super::{Interpolation, Mode, PicturePlan};

/// A crop with fewer pixels is decoded whole.
const MIN_PIXELS: usize = 8 << 20;
/// A strip has about this many pixels. Narrower ones would spend more of their time on reaching their first blocks.
const STRIP_PIXELS: u32 = 3 << 20;
const MIN_STRIP_WIDTH: u32 = 64;

/// A picture whose height has been resized, and whose width has not.
pub(super) struct Shortened {
    pub(super) pixels: Vec<u8>,
    pub(super) region: Region,
    /// What is left to do to it.
    pub(super) geometry: Geometry,
    pub(super) used_seek_points: bool,
}

/// Returns the needed part of a JPEG at the output's height, or `None` if it is better or only decoded whole.
pub(super) fn shorten(
    (jpeg, seek_points): (&Jpeg, Option<&SeekPoints>),
    plan: &PicturePlan,
    mode: Mode,
    Decoding { decoder, decoded, upright }: &mut Decoding,
    resizer: &mut Resizer,
) -> Result<Option<Shortened>> {
    let (geometry, filter, orientation) = (plan.geometry, plan.filter, plan.orientation.unwrap_or_default());
    let needed = resize::needed(geometry, filter);
    if needed.area() < MIN_PIXELS || geometry.y.scale() < 2.0 || filter == Interpolation::Nearest {
        return Ok(None);
    }
    let Some(mut strips) = decoder.strips(jpeg, seek_points.and_then(SeekPoints::get)) else {
        return Ok(None);
    };
    let (down, rest) = geometry.y.resizing_and_padding();
    let (size, mut pixels) = (orientation.upright_size(jpeg.size()), Vec::new());
    let mut format = if mode == Mode::Gray { Format::Gray } else { Format::Rgbx };
    let strip_width = (STRIP_PIXELS / needed.height).max(MIN_STRIP_WIDTH);
    for offset in (0..needed.width).step_by(strip_width as usize) {
        let wanted =
            Rect { left: needed.left + offset, width: strip_width.min(needed.width - offset), ..needed };
        let Some(region) = strips.decode(orientation.stored(wanted, size), format, decoded) else {
            return Ok(None);
        };
        format = region.format;
        let strip = if orientation == Orientation::default() {
            (region, &decoded[..])
        } else {
            orientation.turn(region, decoded, wanted, size, upright);
            (Region { rect: wanted, format }, &upright[..])
        };
        let [start, width, stride] =
            [offset, wanted.width, needed.width].map(|len| len as usize * format.pixel_size());
        let shortened = front(&mut pixels, stride * down.output as usize)?;
        let pass = Geometry { x: Axis::unchanged(wanted.left, wanted.width), y: down, flipped: false };
        resizer.resize(pass, filter, strip, &mut |first, rows| {
            for (row, number) in rows.chunks_exact(width).zip(first / wanted.width as usize..) {
                shortened[number * stride + start..][..width].copy_from_slice(row);
            }
        })?;
    }
    let route = strips.route;
    learn_seek_points(decoder, route, jpeg.file(), seek_points);
    Ok(Some(Shortened {
        pixels,
        region: Region { rect: Rect { top: 0, height: down.output, ..needed }, format },
        geometry: Geometry { y: rest, ..geometry },
        used_seek_points: route == Route::Seek,
    }))
}
