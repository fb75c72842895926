//! An input is a JPEG, whose last bytes also say what to do with it. Decoders ignore what follows the end marker.

#[path = "../../jpeg/tests/common/mod.rs"]
mod common;

pub(crate) use common::compare;
use tarfeed_jpeg::{Decoder, Format, Jpeg, Kernels, Rect};

/// Larger pictures only slow the search down.
const MAX_PIXELS: u32 = 1 << 16;

pub(crate) fn case(file: &[u8]) -> Option<(Decoder, Rect, Format)> {
    let (width, height) = Jpeg::new(file).ok()?.size();
    let [left, across, top, down, flags] = file.last_chunk()?.map(u32::from);
    let (left, top) = (left % width, top % height);
    let rect = Rect { left, top, width: 1 + across % (width - left), height: 1 + down % (height - top) };
    let kernels = if flags & 1 == 0 { Kernels::fastest() } else { Kernels::SCALAR };
    let format = if flags & 6 == 6 { Format::Gray } else { Format::Rgbx };
    (width * height <= MAX_PIXELS).then(|| (Decoder::new(kernels), rect, format))
}
