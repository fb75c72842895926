//! The stored values of a TIFF, of any type and with any number of bands, as satellites and microscopes write them.

use std::io::Cursor;

use tarfeed_jpeg::Rect;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{ColorType, TiffError};

use super::exif::Orientation;
use super::picture::{MAX_PIXELS, check_size, front, unreadable};
use super::raster::{to_array, unpack};
use super::tiff_palette::{PALETTE, RGB, as_grey};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::room::{self, Room};
use tarfeed_base::value::array::{Array, DType};

const JPEG_COMPRESSION: u16 = 7;

/// Returns the values and the orientation, or `None` for a TIFF that holds a JPEG, whose stored values are its
/// colours.
pub(super) fn read(data: &[u8]) -> Result<Option<(Array, Orientation)>> {
    let room = Room::for_bytes(data.len())?;
    // The crate refuses palettes, and drops the bands that follow red, green and blue.
    let relabelled = as_grey(data, PALETTE).or_else(|| as_grey(data, RGB));
    drop(room);
    let mut limits = Limits::default();
    (limits.decoding_buffer_size, limits.intermediate_buffer_size) = (MAX_PIXELS as usize * 8, usize::MAX);
    let file = Cursor::new(relabelled.as_deref().unwrap_or(data));
    let mut decoder = Decoder::new(file).map_err(refusal)?.with_limits(limits);
    let mut tag = |tag| decoder.find_tag_unsigned::<u16>(tag).ok().flatten().unwrap_or(1);
    let (orientation, bands) =
        (Orientation::numbered(tag(Tag::Orientation).into()), tag(Tag::SamplesPerPixel));
    if tag(Tag::Compression) == JPEG_COMPRESSION {
        return Ok(None);
    }
    let (size, colour) = (decoder.dimensions().map_err(refusal)?, decoder.colortype().map_err(refusal)?);
    check_size(size)?;

    let mut values = DecodingResult::U8(Vec::new());
    let pixel_bytes = usize::from(bands) * usize::from(colour.bit_depth().div_ceil(8));
    let room = Room::for_bytes(
        (2 * Rect::whole(size.0, size.1).area() * pixel_bytes).min(MAX_PIXELS as usize * 16),
    )?;
    let layout = decoder.read_image_to_buffer(&mut values).map_err(refusal)?;
    drop(room);
    let (dtype, rect, bands) = (dtype_of(&values), Rect::whole(size.0, size.1), usize::from(bands));
    let mut bytes = room::copy_of(values.as_buffer(0).as_bytes())?;
    if let ColorType::Gray(bits @ (1 | 2 | 4)) = colour {
        let line_size = (size.0 as usize * usize::from(bits)).div_ceil(8);
        unpack(front(&mut bytes, rect.area())?, rect, line_size, bits.into());
    }
    if bytes.len() != rect.area() * bands * dtype.size() {
        return Err(unsupported(format!("{bands} bands of {colour:?}")));
    }
    if layout.planes > 1 {
        let element =
            |at: usize| &bytes[(at % bands * rect.area() + at / bands) * dtype.size()..][..dtype.size()];
        bytes = room::collected(bytes.len(), (0..rect.area() * bands).flat_map(element).copied())?;
    }
    to_array(dtype, size, bands, bytes).map(|array| Some((array, orientation)))
}

fn dtype_of(values: &DecodingResult) -> DType {
    match values {
        DecodingResult::U8(_) => DType::U8,
        DecodingResult::U16(_) => DType::U16,
        DecodingResult::U32(_) => DType::U32,
        DecodingResult::U64(_) => DType::U64,
        DecodingResult::I8(_) => DType::I8,
        DecodingResult::I16(_) => DType::I16,
        DecodingResult::I32(_) => DType::I32,
        DecodingResult::I64(_) => DType::I64,
        DecodingResult::F16(_) => DType::F16,
        DecodingResult::F32(_) => DType::F32,
        DecodingResult::F64(_) => DType::F64,
    }
}

fn unsupported(kind: impl std::fmt::Display) -> Error {
    let cause = format!("the TIFF is of a kind that is not supported ({kind})");
    Error::bad_sample(cause, "store its values as .npy, or pass a decoder of your own")
}

fn refusal(error: TiffError) -> Error {
    match error {
        TiffError::IoError(_) => unreadable("the TIFF is truncated"),
        TiffError::UnsupportedError(kind) => unsupported(kind),
        TiffError::LimitsExceeded => unreadable("the TIFF's values take more than the limit of 2 GiB"),
        other => unreadable(format!("the TIFF is damaged ({other})")),
    }
}
