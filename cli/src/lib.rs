//! The `tarfeed` command, as a library so that the Python wheel can install it too.
//!
//! - `inspect` (for `info` and `ls`), `cat`, `verify`, `index`, `pack`, `preview`, `mount`, `bench` and `demo` are
//!   the subcommands.
//! - `source` has the arguments that say where shards are, and `filter` those that choose samples.
//! - `seek_points` adds JPEG seek points to indexes.
//! - `terminal` has progress bars and readable numbers, `log` the log, and `signals` the handling of signals.
//!
//! Invariant: results go to standard output, and progress, the log and errors to standard error. The exit status
//! is 0 for success, 2 for bad usage or an unusable device, and 1 for bad data or any other failure.

mod bench;
mod cat;
mod demo;
mod filter;
mod index;
mod inspect;
mod log;
#[cfg(feature = "mount")]
mod mount;
mod pack;
mod preview;
mod seek_points;
mod signals;
mod source;
mod terminal;
mod verify;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};

use clap::{Parser, Subcommand};

const BAD_DATA: u8 = 1;
const BAD_USAGE: u8 = 2;
/// The display order that puts an option after a command's own in its help.
const SHOWN_LAST: usize = 100;

/// Reads WebDataset tar shards as they are and keeps GPUs fed
#[derive(Parser)]
#[command(name = "tarfeed", version, after_help = "Try `tarfeed demo` first.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Log what is being done
    #[arg(short, long, global = true, display_order = SHOWN_LAST)]
    verbose: bool,
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = SHOWN_LAST)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Count the shards, samples and fields of a source
    Info(source::SourceArguments),
    /// List samples, with the size of each field
    Ls(inspect::Listing),
    /// Write one field of one sample to standard output
    Cat(cat::Arguments),
    /// Decode everything, and list bad samples and missing fields
    Verify(source::SourceArguments),
    /// Write each shard's index beside it, and a manifest, so that nobody has to scan them again
    Index(index::Arguments),
    /// Make even shards of a folder of files, JSON Lines or other shards
    Pack(pack::Arguments),
    /// Draw a batch as the model would see it, with keys and labels
    Preview(preview::Arguments),
    /// Show shards as read-only folders, one for each sample
    #[cfg(feature = "mount")]
    Mount(mount::Arguments),
    /// Measure loading speed and name the bottleneck
    Bench(bench::Arguments),
    /// Make photo-like shards and benchmark them
    Demo(demo::Arguments),
}

/// Runs a command line, the program's name included, and returns its exit status.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Arguments { command, verbose, json } = match Arguments::try_parse_from(arguments) {
        Ok(arguments) => arguments,
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { BAD_USAGE } else { 0 };
        }
    };
    log::start(verbose);
    let out = &mut std::io::BufWriter::new(std::io::stdout().lock());
    let result = match command {
        Command::Info(source) => inspect::info(&source, json, out),
        Command::Ls(listing) => inspect::list(&listing, json, out),
        Command::Cat(arguments) => cat::run(&arguments, json, out),
        Command::Index(arguments) => index::run(&arguments, json, out),
        Command::Verify(source) => verify::run(&source, json, out),
        Command::Pack(arguments) => pack::run(&arguments, json, out),
        Command::Preview(arguments) => preview::run(&arguments, json, out),
        #[cfg(feature = "mount")]
        Command::Mount(arguments) => mount::run(&arguments, json, out),
        Command::Bench(arguments) => bench::run(&arguments, json, out),
        Command::Demo(arguments) => demo::run(&arguments, json, out),
    };
    let flushed = out.flush();
    match result.and_then(|()| Ok(flushed?)) {
        Ok(()) => 0,
        // The reader, `head` say, has seen enough.
        Err(error) if error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::BrokenPipe) => 0,
        Err(error) => {
            _ = writeln!(std::io::stderr(), "tarfeed: {error:#}");
            let kind = error.downcast_ref().map(tarfeed::Error::kind);
            if matches!(kind, Some(tarfeed::ErrorKind::Usage | tarfeed::ErrorKind::Device)) {
                BAD_USAGE
            } else {
                BAD_DATA
            }
        }
    }
}
