//! Any tar archive or JSON Lines, plain or compressed, gives the same samples through `open` and `stream`, or an error.

#![no_main]

use tarfeed::OpenOptions;
use tarfeed_fuzz::{accepted, contents, written};

/// No search gets past checksums, so each that ends as tar writes them is put right.
fn with_checksums(mut bytes: Vec<u8>) -> Vec<u8> {
    for block in bytes.as_chunks_mut::<512>().0.iter_mut().filter(|block| block[154..156] == *b"\0 ") {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().copied().map(u32::from).sum();
        block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&flags, bytes)) = input.split_last() else { return };
    let path =
        written(if flags & 1 == 0 { "shard.tar" } else { "shard.jsonl" }, &with_checksums(bytes.into()));
    // With a function, no index of an earlier input is looked up.
    let options = || OpenOptions::new().select_files_by(|_| Ok(true)).cache_size(64 << 20);
    let (opened, streamed) = (contents(options().open([&path])), contents(options().stream([&path])));
    match (opened, streamed) {
        (Some(opened), Some(streamed)) => assert_eq!(opened, streamed),
        _ => {
            let salvaged = accepted(options().skip_damage(true).open([&path]));
            for shard in salvaged.iter().flat_map(|data| data.shards().unwrap()) {
                shard.faults().iter().for_each(|fault| _ = accepted::<()>(Err(fault.clone())));
            }
            contents(options().skip_damage(true).stream([&path]));
        }
    }
});
