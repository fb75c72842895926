//! Any URL, page of a bucket's listing or step of augmentation is refused, or can be used. No request is made.

#![no_main]

#[path = "../../remote/src/odd_keys.rs"]
mod odd_keys;

use tarfeed::augment::{Step, Timm};
use tarfeed::{Array, DType, Image, Loader, Sample, from_rows};
use tarfeed_fuzz::accepted;
use tarfeed_remote::Storage;

fn augment(step: Step, seed: u8) {
    let pixels =
        Array::new(DType::U8, [9, 11, 3], Vec::from_iter((0..297).map(|at| (at * 7) as u8))).unwrap();
    let sample = Sample::new("key").with("png", pixels);
    let loader = Loader::builder(from_rows(2, move |_| Ok(sample.clone())), 2).threads(1).seed(seed.into());
    let image = Image::new((1 + u32::from(seed) % 7, 8)).augment(step);
    if let Some(mut loader) = accepted(loader.field("image", image).build()) {
        loader.iter().next().unwrap().unwrap();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&kind, Ok(text))) = input.split_last().map(|(kind, text)| (kind, str::from_utf8(text))) else {
        return;
    };
    let (first, second) = text.split_once(' ').unwrap_or((text, ""));
    match kind % 4 {
        0 => {
            _ = Storage::default()
                .object(first)
                .map(|it| (it.name(), it.identity(), it.beside(second).name()))
        }
        1 => assert!(odd_keys::without_odd_keys(text).len() <= text.len()),
        2 => accepted(text.parse::<Timm>()).into_iter().for_each(|step| augment(step.into(), kind)),
        _ => Step::from_json(first, second).into_iter().for_each(|step| augment(step, kind)),
    }
});
