//! The operations with the integers and tables that the CPU works from, for a device to do the same with.

use tarfeed_jpeg::Rect;

use super::filters::Kernel;
use super::tables::Tables;
use super::{Warp, colour_of, fixed};
use crate::image::op::Op;

/// One change to an image. A colour is red, green and blue from the lowest bits up, and a factor that is an integer has
/// 16 bits of fraction.
pub enum IntegerOp {
    /// Paints all that is outside the rectangle with the colour.
    Pad(Rect, u32),
    /// Maps the values of every channel.
    Table(Box<[u8; 256]>),
    /// Blends with the mean brightness.
    Contrast(f32),
    /// Stretches each channel to the full range.
    AutoContrast,
    /// Flattens each channel's histogram.
    Equalize,
    /// Blends each pixel with its brightness.
    Saturation(i32),
    /// Adds to a hue that has 256 steps.
    Hue(u8),
    /// Blends with a smoothed copy.
    Sharpness(i32),
    /// Blurs with one side of a kernel across, and of one down.
    Blur([Vec<u16>; 2]),
    /// Takes each pixel from elsewhere.
    Warp {
        /// The source of the first pixel, and the steps for one pixel across and one down.
        places: [[i64; 2]; 3],
        /// The weights of four neighbours for each of 256 phases, or none for the nearest pixel.
        filter: &'static [[i16; 4]],
        /// The colour of what comes from outside.
        fill: u32,
    },
}

impl IntegerOp {
    /// Returns all but the erasing, or `None` if one calls a function.
    pub(in crate::image) fn all(ops: &[Op], channels: usize) -> Option<Vec<Self>> {
        let mut all = Vec::new();
        for op in ops {
            let next = match *op {
                Op::Pad(rect, fill) => Self::Pad(rect, colour_of(fill, channels)),
                Op::Curve(curve) => {
                    let table = Tables::of_curve(curve);
                    if let Some(Self::Table(last)) = all.last_mut() {
                        **last = last.map(|value| table[usize::from(value)]);
                        continue;
                    }
                    Self::Table(table.into())
                }
                Op::Contrast(factor) => Self::Contrast(factor),
                Op::AutoContrast => Self::AutoContrast,
                Op::Equalize => Self::Equalize,
                Op::Saturation(factor) => Self::Saturation(fixed(factor)),
                Op::Hue(steps) => Self::Hue(steps),
                Op::Sharpness(factor) => Self::Sharpness(fixed(factor)),
                Op::Blur { kernel, sigma } => Self::Blur(
                    [kernel.0, kernel.1].map(|size| Kernel::gaussian(size, sigma).weights().into()),
                ),
                Op::Warp { source, filter, fill } => {
                    let Warp { first, across, down, filter } = Warp::new(source, filter);
                    let filter = filter.map_or(&[][..], |filter| filter);
                    Self::Warp { places: [first, across, down], filter, fill: colour_of(fill, channels) }
                }
                Op::Call(..) => return None,
                Op::Erase(..) => continue,
            };
            all.push(next);
        }
        Some(all)
    }
}
