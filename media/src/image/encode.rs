//! Pixels to picture files. All but JPEG, and a GIF of more than 256 colours, read back exactly.

use std::io::Cursor;

use image::codecs::bmp::BmpEncoder;
use image::codecs::gif::GifEncoder;
use image::codecs::tiff::TiffEncoder;
use image::{ExtendedColorType, ImageEncoder};
use tarfeed_jpeg::{Encoding, Subsampling};

use super::raster::Raster;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::array::Array;

type Encoded = std::result::Result<Vec<u8>, Box<dyn std::error::Error>>;

/// What a field's name says that it is. Reading goes by content instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PictureType {
    /// JPEG.
    Jpeg,
    /// PNG.
    Png,
    /// Lossless WebP.
    Webp,
    /// BMP.
    Bmp,
    /// GIF.
    Gif,
    /// TIFF.
    Tiff,
    /// AVIF, which is only read.
    Avif,
    /// PBM, of one bit a pixel.
    Bitmap,
    /// PGM, which is grey.
    Graymap,
    /// PPM, which has colour.
    Pixmap,
}

impl PictureType {
    pub(crate) fn of(extension: &str) -> Option<Self> {
        Some(match extension {
            "jpg" | "jpeg" | "jpe" | "jfif" => Self::Jpeg,
            "png" => Self::Png,
            "webp" => Self::Webp,
            "bmp" => Self::Bmp,
            "gif" => Self::Gif,
            "tif" | "tiff" => Self::Tiff,
            "avif" => Self::Avif,
            "pbm" => Self::Bitmap,
            "pgm" => Self::Graymap,
            "ppm" | "pnm" => Self::Pixmap,
            _ => return None,
        })
    }
}

/// Returns the file of an array `[height, width]` or `[height, width, bands]`.
pub fn encode(array: &Array, kind: PictureType) -> Result<Vec<u8>> {
    let raster = Raster::of(array)?;
    let encoded = match kind {
        PictureType::Jpeg => jpeg(raster),
        PictureType::Png => png(raster),
        PictureType::Avif => Err("there is no encoder for AVIF".into()),
        PictureType::Webp => webp(raster),
        PictureType::Bmp | PictureType::Gif | PictureType::Tiff => other(raster, kind),
        PictureType::Bitmap | PictureType::Graymap | PictureType::Pixmap => pnm(raster, kind),
    };
    encoded.map_err(|error| {
        Error::bad_sample(format!("the picture cannot be stored in this format ({error})"), "store it as PNG")
    })
}

fn opaque_rgb(raster: Raster) -> Encoded {
    if raster.channels.is_multiple_of(2) {
        return Err("its alpha channel would be lost".into());
    }
    Ok(raster.rgb().flatten().collect())
}

fn jpeg(raster: Raster) -> Encoded {
    let subsampling = if raster.has_colour() { Subsampling::S444 } else { Subsampling::Gray };
    let side = |side: u32| u16::try_from(side).map_err(|_| "it is too large");
    let encoding = Encoding { subsampling, ..Encoding::default() };
    Ok(tarfeed_jpeg::encode(&opaque_rgb(raster)?, side(raster.width)?, side(raster.height)?, encoding)?)
}

fn png(raster: Raster) -> Encoded {
    use png::ColorType::{Grayscale, GrayscaleAlpha, Rgb, Rgba};
    let mut out = Vec::new();
    let mut encoder = png::Encoder::new(&mut out, raster.width, raster.height);
    encoder.set_color([Grayscale, GrayscaleAlpha, Rgb, Rgba][raster.channels - 1]);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(raster.bytes)?;
    writer.finish()?;
    Ok(out)
}

fn webp(raster: Raster) -> Encoded {
    if raster.width.max(raster.height) > libwebp_sys::WEBP_MAX_DIMENSION {
        return Err("it is too large".into());
    }
    let (encode, channels, bytes): (unsafe extern "C" fn(_, _, _, _, _) -> _, _, _) = match raster.channels {
        4 => (libwebp_sys::WebPEncodeLosslessRGBA, 4, raster.bytes.to_vec()),
        _ => (libwebp_sys::WebPEncodeLosslessRGB, 3, opaque_rgb(raster)?),
    };
    let (width, height, mut file) = (raster.width as i32, raster.height as i32, std::ptr::null_mut());
    // SAFETY: `bytes` holds `height` rows of `width` pixels. The library allocates `file`, and its `len`
    // bytes are copied before it is freed.
    unsafe {
        let len = encode(bytes.as_ptr(), width, height, width * channels, &mut file);
        let copy = (len > 0).then(|| std::slice::from_raw_parts(file, len).to_vec());
        libwebp_sys::WebPFree(file.cast());
        Ok(copy.ok_or("libwebp failed")?)
    }
}

fn other(raster: Raster, kind: PictureType) -> Encoded {
    let (colour, bytes) = match raster.channels {
        1 if kind != PictureType::Gif => (ExtendedColorType::L8, raster.bytes.to_vec()),
        4 if kind != PictureType::Gif => (ExtendedColorType::Rgba8, raster.bytes.to_vec()),
        _ => (ExtendedColorType::Rgb8, opaque_rgb(raster)?),
    };
    let (Raster { width, height, .. }, mut out) = (raster, Cursor::new(Vec::new()));
    match kind {
        PictureType::Bmp => BmpEncoder::new(&mut out).write_image(&bytes, width, height, colour),
        PictureType::Gif => {
            GifEncoder::new_with_speed(&mut out, 10).write_image(&bytes, width, height, colour)
        }
        _ => TiffEncoder::new(&mut out).write_image(&bytes, width, height, colour),
    }?;
    Ok(out.into_inner())
}

fn pnm(raster: Raster, kind: PictureType) -> Encoded {
    let (rgb, Raster { width, height, .. }) = (opaque_rgb(raster)?, raster);
    if kind == PictureType::Pixmap {
        return Ok([format!("P6\n{width} {height}\n255\n").into_bytes(), rgb].concat());
    }
    let grey = raster.rgb().map(|[red, green, blue]| (red == green && green == blue).then_some(red));
    let grey: Vec<u8> = grey.collect::<Option<_>>().ok_or("its colours would be lost")?;
    if kind == PictureType::Graymap {
        return Ok([format!("P5\n{width} {height}\n255\n").into_bytes(), grey].concat());
    }
    if grey.iter().any(|value| (1..u8::MAX).contains(value)) {
        return Err("it has values other than 0 and 255".into());
    }
    let bits = |eight: &[u8]| {
        eight.iter().zip(0..).map(|(&value, bit)| u8::from(value == 0) << (7 - bit)).sum::<u8>()
    };
    let rows = grey.chunks_exact(width as usize).flat_map(|row| row.chunks(8).map(bits));
    Ok(format!("P4\n{width} {height}\n").bytes().chain(rows).collect())
}
