//! The size of a picture or the shape of an array, from no more of its file than the header.

use super::{DecodeField, Format, npy, with_picture};
use crate::image::{self, Input};
use tarfeed_base::error::Result;
use tarfeed_base::value::{SampleField, Value};

/// Returns the shape that the first bytes of a file settle, whatever follows them. Other formats may say later on that
/// they are to be turned.
pub fn shape_in_head(head: &[u8], exif: bool) -> Option<Vec<usize>> {
    image::jpeg_size(head, exif).map(Vec::from).or_else(|| npy::shape(head))
}

/// Returns the upright height and width of a picture file, or the shape of a NumPy file. It is `None` for any other
/// field, which has to be decoded.
pub fn shape_of_file(entry: &SampleField, exif: bool) -> Result<Option<Vec<usize>>> {
    let Value::Bytes(bytes) = entry.value.content() else { return Ok(None) };
    let (shape, is_text) = entry
        .inflated(bytes, |data| Ok((shape_in_head(data, exif), data.trim_ascii_start().starts_with(b"["))))?;
    match entry.format() {
        Some(Format::Picture(_)) | None if shape.is_none() && !is_text => picture_size(entry, exif).map(Some),
        _ => Ok(shape),
    }
}

/// Returns the upright height and width of a field that is a picture in any form.
pub fn picture_size(entry: &SampleField, exif: bool) -> Result<Vec<usize>> {
    // The header alone counts, as it does for a file of which only the start is read.
    let in_header =
        |input: Input| if let Input::File(data, _) = input { image::jpeg_size(data, exif) } else { None };
    with_picture(entry, |input| in_header(input).map_or_else(|| image::upright_size(input, exif), Ok))
        .map(Vec::from)
}
