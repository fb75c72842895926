//! Any state is refused, or the loader goes on from it and can save and load where it then is.

#![no_main]

use serde_json::Value;
use tarfeed::{LengthBuckets, Loader, Sample, Shuffle, Tail, from_rows};
use tarfeed_fuzz::accepted;

fn loader(flags: u8) -> Loader {
    let data = from_rows(23, |number| Ok(Sample::new(number.to_string())));
    let data = if flags & 1 == 0 { data } else { data.select(|_| Ok(true)) };
    let shuffle = if flags & 2 == 0 { Shuffle::Off } else { Shuffle::Auto };
    let tail = [Tail::default(), Tail::Drop, Tail::Pad][usize::from(flags >> 4) % 3];
    let builder =
        Loader::builder(data, 3).whole_samples(true).shuffle(shuffle).tail(tail).threads(1).uneven(true);
    let builder = if flags & 0x84 == 0x80 { builder.steps_per_epoch(4) } else { builder };
    let builder = if flags & 4 == 0 { builder } else { builder.epochs(3) };
    let buckets = LengthBuckets::new((0..23).map(|number| (1 + number % 5) as f32), 8.0).unwrap();
    let builder = if flags & 0x71 == 0x60 { builder.buckets(buckets) } else { builder };
    if flags & 8 == 0 { builder } else { builder.rank(1, 2) }.build().unwrap()
}

/// No search finds a fingerprint, so an input only says what differs from a true state.
fn overlay(state: &mut Value, changes: Value) {
    match changes {
        Value::Object(changes) if state.is_object() => {
            changes.into_iter().for_each(|(key, change)| overlay(&mut state[key], change));
        }
        other => *state = other,
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&flags, text)) = input.split_last() else { return };
    let mut loader = loader(flags);
    let mut state = serde_json::from_str(&loader.state()).unwrap();
    let state = match serde_json::from_slice(text) {
        Ok(changes) => {
            overlay(&mut state, changes);
            state.to_string()
        }
        Err(_) => String::from_utf8_lossy(text).into(),
    };
    if accepted(loader.load_state(&state)).is_some() {
        _ = (loader.epoch(), loader.steps_left());
        for batch in loader.iter().take(3).filter_map(accepted) {
            assert!(batch.len() <= 3);
        }
        let saved = loader.state();
        if accepted(loader.load_state(&saved)).is_some() {
            assert_eq!(loader.state(), saved);
        }
    }
});
