//! Any picture, with any EXIF block, fills its row of a batch and gives its stored values, or is a bad sample.

#![no_main]

use tarfeed::{ArrayField, Crop, Field, Image, Interpolation, Loader, Mode, Sample, from_rows};
use tarfeed_fuzz::accepted;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((file, settings)) = input.split_last_chunk() else { return };
    let [height, width, choices] = settings.map(usize::from);
    let image = Image::new((1 + height as u32 % 40, 1 + width as u32 % 40))
        .crop([Crop::Random, Crop::Center, Crop::None][choices % 3])
        .mode([Mode::Rgb, Mode::Gray, Mode::Index][choices / 3 % 3])
        .interpolation(
            [Interpolation::Bilinear, Interpolation::Lanczos, Interpolation::Nearest][choices / 9 % 3],
        );
    let sample = Sample::new("key").with("png", file.to_vec());
    let loader = Loader::builder(from_rows(1, move |_| Ok(sample.clone())), 1).threads(1).epochs(1);
    let field: Field = if choices < 192 { image.flip(true).into() } else { ArrayField::new("png").into() };
    let mut loader = loader.field("image", field).build().unwrap();
    accepted(loader.iter().next().unwrap());
});
