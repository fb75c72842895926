//! `mount`: shows shards as folders until it is told to stop.

mod attached;
mod background;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use tarfeed::OpenOptions;
use tarfeed::rules::Catalog;
use tarfeed_fuse::{Mount, Options};

use crate::log;
use crate::source::Storage;
use crate::terminal::{count, escaped, parse_size, write_json};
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
    /// Where compressed shards are unpacked, and with this or --cache-size remote data is kept [default: in the user's cache folder]
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// The most bytes to keep there, such as 20G [default: half of the space that it could have]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    cache_size: Option<u64>,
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
    let catalog = arguments.catalog(&arguments.sources, &arguments.storage)?;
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
    fn catalog(&self, sources: &[PathBuf], storage: &Storage) -> tarfeed::Result<Catalog> {
        let options = self.cache_dir.iter().fold(storage.options()?, OpenOptions::cache_dir);
        Catalog::new(self.cache_size.into_iter().fold(options, OpenOptions::cache_size), sources)
    }

    fn serve(&self, catalog: Catalog, when_ready: impl FnOnce(&Mount) -> Result<()>) -> Result<()> {
        log::queued(|| {
            // Caught from before there is anything to leave behind.
            let mut signals = Signals::new([SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hang_up()))?;
            let options =
                Options { merge: self.merge, file_names: self.file_names, allow_other: self.allow_other };
            let in_home =
                self.dir.strip_prefix("~").ok().zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
            let mount = Mount::new(catalog, in_home.as_ref().unwrap_or(&self.dir), options)?;
            let unmounter = mount.unmounter();
            std::thread::Builder::new().spawn(move || signals.forever().for_each(|_| unmounter.unmount()))?;
            // Or the mount would keep its working folder's disk from being unmounted.
            std::env::set_current_dir("/")?;
            when_ready(&mount)?;
            Ok(mount.wait()?)
        })
    }
}

/// Unless `nohup` has had it ignored.
fn hang_up() -> Option<libc::c_int> {
    // SAFETY: a zeroed `sigaction` is valid, and the call only writes to it.
    let handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    (handler != libc::SIG_IGN).then_some(SIGHUP)
}
