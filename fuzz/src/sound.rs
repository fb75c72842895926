//! Any file gives a window of sound and a duration, or is a bad sample.

#![no_main]

use tarfeed::{Audio, Duration, Field, Loader, Sample, Start, from_rows};
use tarfeed_fuzz::accepted;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // symphonia panics on some files, which the loader catches. The fuzzer's own hook would end the run.
    std::panic::set_hook(Box::new(|panic| {
        if !panic.location().is_some_and(|place| place.file().contains("symphonia")) {
            eprintln!("{panic}");
            std::process::abort();
        }
    }));
    let Some((&choices, file)) = input.split_last() else { return };
    let audio =
        Audio::new([8000, 48_000][usize::from(choices & 1)]).channels(1 + usize::from(choices >> 1 & 1));
    let field: Field = match choices >> 2 & 3 {
        0 => Duration::new("wav").into(),
        _ => audio.seconds(0.05).crop(Start::Random).into(),
    };
    let sample = Sample::new("key").with("wav", file.to_vec());
    let loader = Loader::builder(from_rows(1, move |_| Ok(sample.clone())), 1).threads(1).epochs(1);
    accepted(loader.seed(choices.into()).field("x", field).build().unwrap().iter().next().unwrap());
});
