//! Pixels to JPEG bytes.

use std::ffi::c_int;

use turbojpeg_sys as tj;

use crate::Error;
use crate::handle::Handle;

/// How much colour detail is kept: the usual J:a:b ratios, or none.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Subsampling {
    S444,
    S422,
    S420,
    S440,
    S411,
    Gray,
}

/// Settings for [`encode`].
#[derive(Clone, Copy, Debug)]
pub struct Encoding {
    /// The quality, from 1 to 100.
    pub quality: u8,
    /// The resolution of colour.
    pub subsampling: Subsampling,
    /// Whether there are several scans instead of one.
    pub progressive: bool,
    /// Whether Huffman tables are made for this picture, instead of the standard ones.
    pub optimized: bool,
    /// Block groups between restart markers, or 0 for none.
    pub restart_interval: u16,
}

impl Default for Encoding {
    fn default() -> Self {
        Self {
            quality: 95,
            subsampling: Subsampling::S444,
            progressive: false,
            optimized: false,
            restart_interval: 0,
        }
    }
}

/// Encodes dense rows of RGB pixels.
pub fn encode(rgb: &[u8], width: u16, height: u16, encoding: Encoding) -> Result<Vec<u8>, Error> {
    if rgb.len() != usize::from(width) * usize::from(height) * 3 {
        return Err(Error::OutOfBounds);
    }
    let subsampling = match encoding.subsampling {
        Subsampling::S444 => tj::TJSAMP_TJSAMP_444,
        Subsampling::S422 => tj::TJSAMP_TJSAMP_422,
        Subsampling::S420 => tj::TJSAMP_TJSAMP_420,
        Subsampling::S440 => tj::TJSAMP_TJSAMP_440,
        Subsampling::S411 => tj::TJSAMP_TJSAMP_411,
        Subsampling::Gray => tj::TJSAMP_TJSAMP_GRAY,
    };
    let handle = Handle::new(tj::TJINIT_TJINIT_COMPRESS)?;
    handle.set(tj::TJPARAM_TJPARAM_QUALITY, encoding.quality.into())?;
    handle.set(tj::TJPARAM_TJPARAM_SUBSAMP, subsampling)?;
    handle.set(tj::TJPARAM_TJPARAM_PROGRESSIVE, encoding.progressive.into())?;
    handle.set(tj::TJPARAM_TJPARAM_OPTIMIZE, encoding.optimized.into())?;
    handle.set(tj::TJPARAM_TJPARAM_RESTARTBLOCKS, encoding.restart_interval.into())?;

    let (mut output, mut len) = (std::ptr::null_mut(), 0);
    let (width, height) = (c_int::from(width), c_int::from(height));
    // SAFETY: `rgb` holds the whole picture, as checked above. The library allocates `output`; on
    // success it holds `len` bytes, which are copied before it is freed.
    unsafe {
        let status = tj::tj3Compress8(
            handle.raw(),
            rgb.as_ptr(),
            width,
            0,
            height,
            tj::TJPF_TJPF_RGB,
            &mut output,
            &mut len,
        );
        let bytes = handle.check(status).map(|()| std::slice::from_raw_parts(output, len as usize).to_vec());
        tj::tj3Free(output.cast());
        bytes
    }
}
