//! The stored values of a TIFF, of any type and with any number of bands, as satellites and microscopes write them.

use std::io::Cursor;

use tarfeed_jpeg::Rect;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;
use tiff::{ColorType, TiffError};

use super::exif::Orientation;
use super::picture::{MAX_PIXELS, check_size, front};
use super::raster::{to_array, unpack};
use super::tiff_directory::Directory;
use tarfeed_base::error::{Error, Result, unreadable};
use tarfeed_base::room::{self, Room};
use tarfeed_base::value::array::{Array, DType};

const JPEG_COMPRESSION: u16 = 7;
const BLACK_IS_ZERO: u8 = 1;
const RGB: usize = 2;
const MAX_BYTES: usize = MAX_PIXELS as usize * 8;

/// Returns the values and the orientation, or `None` for a TIFF that holds a JPEG, whose stored values are its
/// colours.
pub(super) fn read(data: &[u8]) -> Result<Option<(Array, Orientation)>> {
    let room = Room::for_bytes(data.len())?;
    let relabelled = with_all_bands(data);
    drop(room);
    let mut limits = Limits::default();
    (limits.decoding_buffer_size, limits.intermediate_buffer_size) = (MAX_BYTES, usize::MAX);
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
    let size_in_bytes = Rect::whole(size.0, size.1).area() * pixel_bytes;
    if size_in_bytes > MAX_BYTES {
        return Err(refusal(TiffError::LimitsExceeded));
    }
    let (rect, bands) = (Rect::whole(size.0, size.1), usize::from(bands));
    if has_tiled_planes(Directory(data)) {
        if colour.bit_depth() % 8 != 0 {
            return Err(unsupported(format!("{bands} bands of {colour:?}")));
        }
        return read_tiled_planes(decoder, rect, bands).map(|array| Some((array, orientation)));
    }
    let room = Room::for_bytes(2 * size_in_bytes)?;
    let layout = decoder.read_image_to_buffer(&mut values).map_err(refusal)?;
    drop(room);
    let dtype = dtype_of(&values);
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

/// Returns a copy of an RGB file that is labelled as grey, since the crate drops the bands that follow blue.
fn with_all_bands(data: &[u8]) -> Option<Vec<u8>> {
    let (tiff, tag) = (Directory(data), Tag::PhotometricInterpretation.to_u16());
    let (at, len) = tiff.place(tag).filter(|_| tiff.value(tag) == Some(RGB))?;
    let mut grey = data.to_vec();
    grey[if tiff.is_big_endian() { at + len - 1 } else { at }] = BLACK_IS_ZERO;
    Some(grey)
}

/// Returns whether each band is stored in tiles of its own.
pub(super) fn has_tiled_planes(tiff: Directory) -> bool {
    let tag = |tag: Tag| tiff.value(tag.to_u16());
    tag(Tag::PlanarConfiguration) == Some(2)
        && tag(Tag::TileWidth).is_some()
        && tag(Tag::SamplesPerPixel) > Some(1)
}

/// Reads such a file tile by tile. Reading it whole, the crate takes the last row of tiles for a full one.
fn read_tiled_planes(mut decoder: Decoder<Cursor<&[u8]>>, whole: Rect, bands: usize) -> Result<Array> {
    let (tile_width, tile_height) = decoder.chunk_dimensions();
    let (across, down) = (whole.width.div_ceil(tile_width), whole.height.div_ceil(tile_height));
    let (mut bytes, mut dtype) = (Vec::new(), DType::U8);
    for number in 0..decoder.tile_count().map_err(refusal)? {
        let (band, row, column) = (number / across / down, number / across % down, number % across);
        let mut tile = decoder.read_chunk(number).map_err(refusal)?;
        dtype = dtype_of(&tile);
        let (size, width) = (dtype.size(), decoder.chunk_data_dimensions(number).0 as usize);
        let lines = front(&mut bytes, whole.area() * bands * size)?
            .chunks_exact_mut(whole.width as usize * bands * size);
        let tile = tile.as_buffer(0);
        for (line, values) in
            lines.skip((row * tile_height) as usize).zip(tile.as_bytes().chunks_exact(width * size))
        {
            let places =
                line.chunks_exact_mut(size).skip((column * tile_width) as usize * bands + band as usize);
            places
                .step_by(bands)
                .zip(values.chunks_exact(size))
                .for_each(|(place, value)| place.copy_from_slice(value));
        }
    }
    to_array(dtype, (whole.width, whole.height), bands, bytes)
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
