//! Wrong seek points are passed over. Forged ones, whose checksum is right, stay in bounds and spoil no later picture.

#![no_main]

mod jpeg_case;

use jpeg_case::{case, compare};
use tarfeed_jpeg::{Jpeg, Route, seal};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Some((mut decoder, rect, format)) = case(file) else { return };
    // A damaged file has no true points, so it gets one for the first MCU, and as many more as its last byte says.
    let made_up =
        || [&[0; 8][..], &[1, 0, 0, 0], &vec![0; 8 + 8 * usize::from(file[file.len() - 1])]].concat();
    let is_learned = file[file.len() - 1] & 8 != 0
        && compare(&mut decoder, (file, None), rect, format) == Some(Route::Speculative);
    let points = if is_learned { decoder.found_seek_points(file) } else { decoder.seek_points(file) };
    let mut points = points.unwrap_or_else(made_up);
    let changes = file.iter().rev().skip(5);
    points.iter_mut().zip(changes).for_each(|(byte, change)| *byte ^= change);
    compare(&mut decoder, (file, Some(&points)), rect, format);

    seal(file, &mut points);
    if let Ok(jpeg) = Jpeg::new(file) {
        _ = decoder.decode((jpeg, Some(&points)), rect, format, &mut Vec::new());
    }
    compare(&mut decoder, (file, None), rect, format);
});
