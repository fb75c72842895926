//! Whole pictures as arrays: their colours as a viewer shows them, or their stored values.

use std::cell::Cell;

use tarfeed_jpeg::{Rect, Region};

use super::exif::Orientation;
use super::pack::Packer;
use super::picture::{Input, Picture, Values, front};
use super::rare::in_common_format;
use super::render::Renderer;
use super::tiff_bands;
use super::tiff_directory::is_tiff;
use super::transform::{Mode, Viewing};
use tarfeed_base::error::{Result, decoding};
use tarfeed_base::room;
use tarfeed_base::value::SeekPoints;
use tarfeed_base::value::array::{Array, DType};

/// Returns a picture file as RGB bytes `[height, width, 3]`, and whether those are other numbers than it stores.
pub fn decode_colours(
    data: &[u8],
    seek_points: Option<&SeekPoints>,
    viewing: Viewing,
) -> Result<(Array, bool)> {
    let data = &*in_common_format(data)?;
    with_spare(|renderer| {
        let picture = Picture::new(Input::File(data, seek_points), Values::Colours)?;
        let _permit = picture.wait_for_memory()?;
        let orientation = if viewing.exif { picture.orientation() } else { Orientation::default() };
        let ((width, height), maps_values) =
            (orientation.upright_size(picture.size()), picture.maps_values());
        let look = (Mode::Rgb, viewing.background);
        let (Region { rect, format }, pixels, _) =
            renderer.pixels.decode(picture, orientation, Rect::whole(width, height), look)?;
        let mut rgb = Vec::new();
        let row = front(&mut rgb, rect.area() * 3)?;
        Packer { format, channels: 3, conversion: None, row }
            .write(0, &pixels[..rect.area() * format.pixel_size()]);
        Ok((Array::new(DType::U8, [height as usize, width as usize, 3], rgb)?, maps_values))
    })
}

/// Returns a picture file's stored values, `[height, width]` or `[height, width, bands]`, in their own type.
pub fn decode_stored(data: &[u8], turns_upright: bool) -> Result<Array> {
    let data = &*in_common_format(data)?;
    let (array, orientation) =
        match is_tiff(data).then(|| decoding(|| tiff_bands::read(data))).transpose()?.flatten() {
            Some(found) => found,
            None => with_spare(|Renderer { pixels, .. }| {
                let picture = Picture::new(Input::File(data, None), Values::Stored)?;
                let orientation = picture.orientation();
                Ok((picture.bands(&mut pixels.decoder, &mut pixels.decoded)?, orientation))
            })?,
        };
    if !turns_upright || orientation == Orientation::default() {
        return Ok(array);
    }
    let (bytes, mut shape) = (array.host_bytes()?, array.shape().to_vec());
    let stored = Rect::whole(shape[1] as u32, shape[0] as u32);
    let ((width, height), pixel) =
        (orientation.upright_size((stored.width, stored.height)), bytes.len() / stored.area());
    let places = orientation.places(stored, Rect::whole(width, height), (width, height));
    (shape[0], shape[1]) = (height as usize, width as usize);
    Array::new(
        array.dtype(),
        shape,
        room::collected(bytes.len(), places.flat_map(|place| &bytes[place * pixel..][..pixel]).copied())?,
    )
}

/// Runs `work` with this thread's renderer. Setting up a JPEG decoder takes longer than decoding a small picture,
/// so each thread keeps one.
fn with_spare<T>(work: impl FnOnce(&mut Renderer) -> Result<T>) -> Result<T> {
    thread_local! {
        static SPARE: Cell<Option<Renderer>> = const { Cell::new(None) };
    }
    let mut renderer = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
    let result = decoding(|| work(&mut renderer));
    renderer.trim();
    _ = SPARE.try_with(|spare| spare.set(Some(renderer)));
    result
}
