//! WebP pictures, through libwebp.

use libwebp_sys::{VP8StatusCode, WebPBitstreamFeatures, WebPDecodeRGBAInto, WebPGetFeatures};
use tarfeed_jpeg::{Format, Rect, Region};

use super::picture::{front, unreadable};
use crate::error::Result;

const RIFF_HEADER: usize = 12;

pub(super) struct Webp<'a> {
    data: &'a [u8],
    rect: Rect,
    pub(super) has_alpha: bool,
}

impl<'a> Webp<'a> {
    pub(super) fn new(data: &'a [u8]) -> Result<Self> {
        if chunk(data).is_none() {
            return Err(unreadable("the WebP is truncated"));
        }
        let mut features = WebPBitstreamFeatures {
            width: 0,
            height: 0,
            has_alpha: 0,
            has_animation: 0,
            format: 0,
            pad: [0; 5],
        };
        // SAFETY: reads only `data`, and writes only `features`.
        if unsafe { WebPGetFeatures(data.as_ptr(), data.len(), &mut features) }
            != VP8StatusCode::VP8_STATUS_OK
        {
            return Err(unreadable("the WebP's header is damaged"));
        }
        let rect = Rect::whole(features.width as u32, features.height as u32);
        let webp = Self { data, rect, has_alpha: features.has_alpha != 0 };
        if webp.find(b"ANIM").is_some() {
            return Err(unreadable("the WebP is an animation, and only still pictures are supported"));
        }
        Ok(webp)
    }

    pub(super) fn size(&self) -> (u32, u32) {
        (self.rect.width, self.rect.height)
    }

    pub(super) fn exif(&self) -> Option<&[u8]> {
        self.find(b"EXIF")
    }

    fn find(&self, tag: &[u8; 4]) -> Option<&[u8]> {
        let mut rest = self.data.get(RIFF_HEADER..)?;
        loop {
            let body = chunk(rest)?;
            if rest.starts_with(tag) {
                return Some(body);
            }
            rest = rest.get(8 + body.len().next_multiple_of(2)..)?;
        }
    }

    pub(super) fn decode(self, pixels: &mut Vec<u8>) -> Result<Region> {
        let pixels = front(pixels, self.rect.area() * 4)?;
        let stride = self.rect.width as i32 * 4;
        // SAFETY: reads only `data`, and checks the picture against the buffer's length before it writes.
        let written = unsafe {
            WebPDecodeRGBAInto(self.data.as_ptr(), self.data.len(), pixels.as_mut_ptr(), pixels.len(), stride)
        };
        if written.is_null() {
            return Err(unreadable("the WebP is damaged"));
        }
        Ok(Region { rect: self.rect, format: Format::Rgbx })
    }
}

/// The body of the RIFF chunk that `data` begins with, if it is whole.
fn chunk(data: &[u8]) -> Option<&[u8]> {
    let (len, rest) = data.get(4..)?.split_first_chunk()?;
    rest.get(..u32::from_le_bytes(*len) as usize)
}
