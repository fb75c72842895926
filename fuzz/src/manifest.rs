//! Any manifest is a list of shards or an error.

#![no_main]

use tarfeed::OpenOptions;
use tarfeed_fuzz::{accepted, written};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // No string may hold a colon, so that the search cannot make up a server's address.
    if input.windows(2).any(|pair| pair == b"\\u" || pair[1] == b':' && pair[0] != b'"') {
        return;
    }
    let path = written("list.json", input);
    for source in [path.clone(), path.with_extension("json#train")] {
        let names = accepted(tarfeed::internal::expand(&OpenOptions::new(), &[source]));
        assert!(names.is_none_or(|names| !names.is_empty()));
    }
});
