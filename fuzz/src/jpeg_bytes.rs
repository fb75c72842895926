//! Any bytes give libjpeg-turbo's pixels or its error, with seek points and without.

#![no_main]

mod jpeg_case;

use jpeg_case::{case, compare};
use tarfeed_jpeg::Route;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Some((mut decoder, rect, format)) = case(file) else { return };
    let route = compare(&mut decoder, (file, None), rect, format);
    if let Some(learned) =
        (route == Some(Route::Speculative)).then(|| decoder.found_seek_points(file)).flatten()
    {
        compare(&mut decoder, (file, Some(&learned)), rect, format);
    }
    if let Some(points) = decoder.seek_points(file) {
        let sought = compare(&mut decoder, (file, Some(&points)), rect, format);
        assert_eq!(sought == Some(Route::Seek), route == Some(Route::Speculative));
    }
});
