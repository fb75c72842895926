//! Any table of metadata, archive of loose files or `--where` ends `pack` with a message, never with a panic.

#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use tarfeed_fuzz::written;

/// No sample passes this, so all are read and none is written. Writing would leave a thread behind for each input.
const NONE_PASS: [&str; 4] = ["--where", "json.a<0", "--where", "json.a>0"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&kind, bytes)) = input.split_last() else { return };
    let folder = std::env::temp_dir().join("loose");
    if std::fs::create_dir(&folder).is_ok() {
        ["loose/a.jpg", "loose/b b.png", "loose/1.jpg"].into_iter().for_each(|name| _ = written(name, b"x"));
    }
    let own: [OsString; 3] = match kind % 4 {
        0 => ["--metadata".into(), written("table.csv", bytes).into(), folder.into()],
        1 => ["--metadata".into(), written("table.jsonl", bytes).into(), folder.into()],
        2 => ["--layout".into(), "classes".into(), written("loose.tar", bytes).into()],
        _ => [
            "--no-jpeg".into(),
            OsString::from_vec([b"--where=", bytes].concat()),
            written("lines.jsonl", br#"{"a": 1, "b": {"c": ["d", 2.5]}}"#).into(),
        ],
    };
    let (start, output) = (["tarfeed", "pack"].map(OsString::from), std::env::temp_dir().join("out").into());
    let status =
        tarfeed_cli::run(start.into_iter().chain(NONE_PASS.map(OsString::from)).chain(own).chain([output]));
    assert_ne!(status, 0);
});
