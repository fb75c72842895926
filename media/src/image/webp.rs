//! WebP pictures, through libwebp.

use libwebp_sys::{
    VP8StatusCode, WEBP_CSP_MODE, WebPBitstreamFeatures, WebPDecode, WebPDecoderConfig, WebPGetFeatures,
    WebPRGBABuffer,
};
use tarfeed_jpeg::{Format, Rect, Region};

use super::picture::front;
use tarfeed_base::error::{Error, Result, unreadable};

const RIFF_HEADER: usize = 12;
/// Extra pixels on each side. Colour is interpolated from its neighbours, so a region's outer pixels are wrong.
const CHROMA_MARGIN: u32 = 2;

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
        Ok(Self { data, rect, has_alpha: features.has_alpha != 0 })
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

    /// Decodes a region that contains `wanted`, and stops below it. Only the pixels of `wanted` are exact.
    pub(super) fn decode(self, wanted: Rect, pixels: &mut Vec<u8>) -> Result<Region> {
        // libwebp gets some alpha planes wrong when it crops.
        let wanted = if self.has_alpha { self.rect } else { wanted };
        let [left, top] = [wanted.left, wanted.top].map(|start| start.saturating_sub(CHROMA_MARGIN) & !1);
        let right = (wanted.left + wanted.width + CHROMA_MARGIN).min(self.rect.width);
        let bottom = (wanted.top + wanted.height + CHROMA_MARGIN).min(self.rect.height);
        let rect = Rect { left, top, width: right - left, height: bottom - top };
        let pixels = front(pixels, rect.area() * 4)?;
        let mut config =
            WebPDecoderConfig::new().map_err(|()| Error::internal("libwebp is of another version"))?;
        (config.output.colorspace, config.output.is_external_memory) = (WEBP_CSP_MODE::MODE_RGBA, 1);
        let options = &mut config.options;
        options.use_cropping = (rect != self.rect).into();
        [options.crop_left, options.crop_top, options.crop_width, options.crop_height] =
            [left, top, rect.width, rect.height].map(|value| value as i32);
        config.output.u.RGBA =
            WebPRGBABuffer { rgba: pixels.as_mut_ptr(), stride: rect.width as i32 * 4, size: pixels.len() };
        // SAFETY: reads only `data`, and checks the picture against the buffer's length before it writes.
        match unsafe { WebPDecode(self.data.as_ptr(), self.data.len(), &mut config) } {
            VP8StatusCode::VP8_STATUS_OK => Ok(Region { rect, format: Format::Rgbx }),
            VP8StatusCode::VP8_STATUS_OUT_OF_MEMORY => Err(Error::out_of_memory(pixels.len())),
            _ => Err(unreadable("the WebP is damaged")),
        }
    }
}

/// Returns the body of the RIFF chunk that `data` begins with, if it is whole.
fn chunk(data: &[u8]) -> Option<&[u8]> {
    let (len, rest) = data.get(4..)?.split_first_chunk()?;
    rest.get(..u32::from_le_bytes(*len) as usize)
}
