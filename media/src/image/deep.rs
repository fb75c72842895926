//! Pictures of 16 bits on their way to floats, which keep all of that precision.

use tarfeed_jpeg::Rect;

use super::canvas::{Warp, pad};
use super::op::Op;
use super::picture::brightness;
use super::plan::PicturePlan;
use super::raster::Raster;
use super::resize::{self, Resizer};
use super::transform::{Mode, Transform};
use tarfeed_base::error::Result;
use tarfeed_base::room;

const WHITE: u32 = u16::MAX as u32;

/// Returns the finished row of a batch. `raster` must be deep, the spec's type a float, and no step may change colours.
pub(super) fn render(
    raster: Raster,
    plan: &PicturePlan,
    spec: &Transform,
    resizer: &mut Resizer,
) -> Result<Vec<u8>> {
    let (geometry, orientation) = (plan.geometry, plan.orientation.unwrap_or_default());
    let (stored, needed) = (Rect::whole(raster.width, raster.height), resize::needed(geometry, plan.filter));
    let mut planes: Vec<Vec<u16>> = Vec::new();
    for channel in 0..spec.channels() {
        // An opaque grey picture is the same in each channel.
        if let Some(first) = planes.first().filter(|_| raster.channels == 1) {
            planes.push(first.clone());
            continue;
        }
        let value = |place| {
            let colour = colour(raster, place, spec.viewing.background);
            (if spec.mode == Mode::Gray { brightness(colour) } else { colour[channel] }) as u16
        };
        let places = orientation.places(stored, needed, geometry.picture_size());
        let plane = room::collected(needed.area(), places.map(value))?;
        planes.push(resizer.resize_deep(geometry, plan.filter, &plane)?);
    }
    let size = (geometry.x.output as usize, geometry.y.output as usize);
    for (channel, plane) in planes.iter_mut().enumerate() {
        let deep = |fill: [u8; 3]| {
            let fill = fill.map(|value| u32::from(value) * 257);
            (if spec.mode == Mode::Gray { brightness(fill) } else { fill[channel] }) as u16
        };
        for op in &plan.ops {
            match *op {
                Op::Pad(rect, fill) => pad(plane, size.0, rect, deep(fill)),
                Op::Warp { source, filter, fill } => {
                    Warp::new(source, filter).apply_deep(plane, size, deep(fill))?
                }
                _ => {}
            }
        }
    }
    let (pixels, channels, normalisation) = (planes[0].len(), planes.len(), spec.normalisation());
    let mut row = room::with_capacity(pixels * channels * spec.dtype.size())?;
    for at in 0..pixels * channels {
        let (pixel, channel) =
            if spec.is_planar() { (at % pixels, at / pixels) } else { (at / channels, at % channels) };
        normalisation.push(channel, f32::from(planes[channel][pixel]) / WHITE as f32, &mut row);
    }
    Ok(row)
}

/// Returns a pixel's red, green and blue, blended on the background.
fn colour(raster: Raster, place: usize, background: Option<[u8; 3]>) -> [u32; 3] {
    let band =
        |band| u32::from(u16::from_ne_bytes(raster.bytes.as_chunks().0[place * raster.channels + band]));
    std::array::from_fn(|channel| {
        let value = band(if raster.has_colour() { channel } else { 0 });
        let Some(background) = background.filter(|_| raster.has_alpha()) else { return value };
        let (alpha, behind) = (band(raster.channels - 1), u32::from(background[channel]) * 257);
        (value * alpha + behind * (WHITE - alpha) + WHITE / 2) / WHITE
    })
}
