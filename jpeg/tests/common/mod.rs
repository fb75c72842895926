//! What the tests and the fuzzers hold our own decoder to.

use tarfeed_jpeg::{Decoder, Error, Format, Jpeg, Rect, Region, Route};

/// The format and bytes of exactly `wanted`.
fn cut(Region { rect, format }: Region, pixels: &[u8], wanted: Rect) -> (Format, Vec<u8>) {
    let size = format.pixel_size();
    let starts = (wanted.top..wanted.top + wanted.height)
        .map(|y| (y - rect.top) * rect.width + wanted.left - rect.left);
    let rows: Vec<_> =
        starts.map(|start| &pixels[start as usize * size..][..wanted.width as usize * size]).collect();
    (format, rows.concat())
}

/// Asserts that `decoder` gives the pixels or the error of libjpeg-turbo, and returns its route if there are pixels.
pub(crate) fn compare(
    decoder: &mut Decoder,
    (file, points): (&[u8], Option<&[u8]>),
    wanted: Rect,
    format: Format,
) -> Option<Route> {
    let (mut expected, mut found) = (Vec::new(), Vec::new());
    let reference = Jpeg::new(file).ok()?.decode(wanted, format, &mut expected);
    let own = decoder.decode((Jpeg::new(file).ok()?, points), wanted, format, &mut found);
    match (reference, own) {
        (Ok(reference), Ok((region, route))) => {
            let is_same = cut(reference, &expected, wanted) == cut(region, &found, wanted);
            assert!(is_same, "{route:?} differs in {wanted:?} as {format:?}");
            Some(route)
        }
        (reference, own) => {
            let text = |error: Option<Error>| error.map(|error| error.to_string());
            assert_eq!(text(own.err()), text(reference.err()));
            None
        }
    }
}
