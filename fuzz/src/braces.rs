//! Any pattern expands or is refused, and a list of two patterns gives the names of both.

#![no_main]

use tarfeed::OpenOptions;
use tarfeed_fuzz::accepted;

/// Commands are the one kind of source that is expanded and not looked for. None is run, since nothing is read.
fn expand(pattern: &str) -> Option<usize> {
    Some(accepted(tarfeed::stream(format!("pipe:#{pattern}")))?.sources().len())
}

libfuzzer_sys::fuzz_target!(|pattern: &str| {
    if pattern.contains("::") {
        return;
    }
    let count = expand(pattern);
    // Quotes, variables and groups of commands are the shell's, with the braces and commas in them.
    let is_special = |c: char| c.is_whitespace() || ",\\\"'$`;".contains(c);
    if count.is_some_and(|count| count < 10_000) && !pattern.contains(is_special) {
        let doubled = expand(&format!("{{{pattern},{pattern}}}"));
        assert!(doubled.is_none() || doubled == count.map(|count| 2 * count));
        _ = accepted(OpenOptions::new().select_files([pattern]));
    }
});
