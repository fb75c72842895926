//! The outline of an AVI file.

use super::{Outline, cut, little_endian};
use tarfeed_base::error::Result;

/// The headers of the streams lie within this many bytes of the start.
const HEADER_BYTES: usize = 64 << 10;

pub(super) fn read(data: &[u8], outline: Outline) -> Result<Outline> {
    // A file that was written to a pipe has the largest size.
    let size = little_endian(data, 4).filter(|&size| size != u32::MAX).map_or(0, |size| size as usize + 8);
    if size > data.len() {
        return Err(cut("AVI", format!("it has {} of its {size} bytes", data.len())));
    }
    let head = &data[..data.len().min(HEADER_BYTES)];
    let video = memchr::memmem::find(head, b"strh\x38\0\0\0vids").map(|at| &data[at + 8..]);
    let seconds = video.filter(|_| size > 0).and_then(|header| {
        let [scale, rate, frames] = [20, 24, 32].map(|at| little_endian(header, at).map(f64::from));
        Some(frames? * scale? / rate?).filter(|seconds| seconds.is_normal())
    });
    Ok(Outline { video: video.map(|_| 0), seconds, ..outline })
}
