//! The mount as the child process of `tarfeed.mount`. This exchange is no part of the stable interface.
//!
//! The sources and then the storage options come on standard input, since a command line is short and public:
//! their number, and then each of them, all ending in a NUL. One line of JSON answers. When the input or the
//! parent ends, so does the mount.

use std::ffi::OsString;
use std::io::{self, BufRead, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::parent_id;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::Arguments;
use crate::source::Storage;

const PARENT_POLL: Duration = Duration::from_millis(200);

pub(super) fn run(arguments: &Arguments, out: &mut impl Write) -> Result<()> {
    let (parent, sources) = (parent_id(), read_list()?);
    let settings = read_list()?.iter().map(|setting| setting.to_string_lossy().into_owned()).collect();
    let options = Storage { settings, ..arguments.storage.clone() }.options();
    let served = options
        .and_then(|options| tarfeed::internal::catalog(options, &sources))
        .map_err(Into::into)
        .and_then(|catalog| {
            arguments.serve(catalog, |mount| {
                let unmounter = mount.unmounter();
                std::thread::Builder::new().spawn(move || {
                    _ = io::copy(&mut io::stdin(), &mut io::sink());
                    unmounter.unmount();
                })?;
                // The parent's forked children keep the input open.
                let unmounter = mount.unmounter();
                std::thread::Builder::new().spawn(move || {
                    while parent_id() == parent {
                        std::thread::sleep(PARENT_POLL);
                    }
                    unmounter.unmount();
                })?;
                writeln!(out, "{}", json!({}))?;
                Ok(out.flush()?)
            })
        });
    let Some(error) = served.as_ref().err().and_then(|error| error.downcast_ref::<tarfeed::Error>()) else {
        return served;
    };
    let (kind, shard) = (format!("{:?}", error.kind()), error.shard().map(|shard| shard.to_string_lossy()));
    Ok(writeln!(out, "{}", json!({"error": error.to_string(), "kind": kind, "shard": shard}))?)
}

fn read_list() -> Result<Vec<PathBuf>> {
    let mut parts = io::stdin().lock().split(0);
    let count = String::from_utf8(parts.next().transpose()?.unwrap_or_default())?.parse()?;
    parts.take(count).map(|part| Ok(OsString::from_vec(part?).into())).collect()
}
