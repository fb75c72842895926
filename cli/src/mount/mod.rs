//! `mount`: shows shards as folders until it is told to stop.

mod attached;
mod background;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use tarfeed::internal::{Catalog, in_home};
use tarfeed_fuse::{Mount, Options};

use crate::source::Storage;
use crate::terminal::{count, escaped, write_json};
use crate::{log, signals};
use background::Background;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Shards: paths, URLs, folders, globs, manifests, or patterns like 'train-{000..127}.tar'
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// An empty folder, or a new one. It will show DIR/<shard>/<key>/<field>
    dir: PathBuf,
    /// Show DIR/<key>/<field>, with the samples of all shards together
    #[arg(long)]
    merge: bool,
    /// Name files like 0001.jpg instead of jpg, for programs that go by extension
    #[arg(long)]
    file_names: bool,
    /// Return once the mount is ready, and serve it until it is unmounted
    #[arg(long)]
    background: bool,
    /// Let every user of this machine read the mount
    #[arg(long)]
    allow_other: bool,
    #[command(flatten)]
    storage: Storage,
    #[arg(long, hide = true, conflicts_with = "background")]
    attached: bool,
}

pub(crate) fn run(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    if arguments.attached {
        return attached::run(arguments, out);
    }
    // Listing a bucket starts threads, so the fork comes first.
    let background = arguments.background.then(Background::fork).transpose()?;
    let catalog = tarfeed::internal::catalog(arguments.storage.options()?, &arguments.sources)?;
    arguments.serve(catalog, |mount| {
        let log = background.as_ref().and_then(Background::log);
        if json {
            let (dir, log) = (mount.path().to_string_lossy(), log.map(Path::to_string_lossy));
            let process = std::process::id();
            write_json(out, &json!({"dir": dir, "shards": mount.shards(), "pid": process, "log": log}))?;
        } else {
            let (shards, dir) = (count(mount.shards() as u64), mount.path());
            let plural = if mount.shards() == 1 { "" } else { "s" };
            let end = match background {
                Some(_) => format!("`fusermount3 -u {dir:?}`"),
                None => "Ctrl-C".into(),
            };
            writeln!(out, "{shards} shard{plural} mounted on {dir:?}; {end} unmounts")?;
            if let Some(log) = log {
                writeln!(out, "faults are logged in {}", escaped(log.as_os_str().as_encoded_bytes()))?;
            }
        }
        out.flush()?;
        background.map_or(Ok(()), Background::release_caller)
    })
}

impl Arguments {
    fn serve(&self, catalog: Catalog, when_ready: impl FnOnce(&Mount) -> Result<()>) -> Result<()> {
        log::queued(|| {
            // Caught from before there is anything to leave behind.
            let mut signals = signals::catch_endings()?;
            let options =
                Options { merge: self.merge, file_names: self.file_names, allow_other: self.allow_other };
            let mount = Mount::new(catalog, &in_home(self.dir.clone()), options)?;
            let unmounter = mount.unmounter();
            std::thread::Builder::new().spawn(move || signals.forever().for_each(|_| unmounter.unmount()))?;
            // Or the mount would keep its working folder's disk from being unmounted.
            std::env::set_current_dir("/")?;
            when_ready(&mount)?;
            Ok(mount.wait()?)
        })
    }
}
