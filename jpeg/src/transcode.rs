//! Rewrites a progressive JPEG as a baseline one, which can have seek points. Its coefficients stay as they are.

use turbojpeg_sys as tj;

use crate::handle::Handle;
use crate::{Format, Jpeg, Rect};

/// The most pixels in a picture that is rewritten, since it is held several times over.
const MAX_PIXELS: usize = 64 << 20;

/// Returns a baseline JPEG with the pixels and metadata of `file`, or `None` unless that is a sound progressive one.
pub fn to_baseline(file: &[u8]) -> Option<Vec<u8>> {
    let jpeg = Jpeg::new(file).ok().filter(Jpeg::is_progressive)?;
    let whole = Some(Rect::whole(jpeg.size().0, jpeg.size().1)).filter(|whole| whole.area() <= MAX_PIXELS)?;
    let pixels = |jpeg: Jpeg| {
        let mut pixels = Vec::new();
        jpeg.decode(whole, Format::Rgbx, &mut pixels).ok().map(|_| pixels)
    };
    let (before, baseline) = (pixels(jpeg)?, transcode(file)?);
    // Decoders smooth the blocks of a progressive file that lacks its last scans, and not those of its copy.
    (pixels(Jpeg::new(&baseline).ok().filter(|copy| !copy.is_progressive())?)? == before).then_some(baseline)
}

fn transcode(file: &[u8]) -> Option<Vec<u8>> {
    let handle = Handle::new(tj::TJINIT_TJINIT_TRANSFORM).ok()?;
    // SAFETY: the struct holds numbers, a pointer and an optional function, for all of which zeros mean none.
    let mut transform: tj::tjtransform = unsafe { std::mem::zeroed() };
    transform.options = tj::TJXOPT_OPTIMIZE as _;
    let (mut output, mut len) = (std::ptr::null_mut(), 0);
    // SAFETY: there is one transform and one output, which the library allocates. On success it holds `len` bytes,
    // which are copied before it is freed.
    unsafe {
        let status = tj::tj3Transform(
            handle.raw(),
            file.as_ptr(),
            file.len() as _,
            1,
            &mut output,
            &mut len,
            &transform,
        );
        let bytes = (status == 0).then(|| std::slice::from_raw_parts(output, len as usize).to_vec());
        tj::tj3Free(output.cast());
        bytes
    }
}
