//! Opens a source: lists its shards and indexes them in parallel.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;

use crate::dataset::Dataset;
use crate::error::{Error, ErrorKind, Result};
use crate::index::Store;
use crate::shard::Shard;
use crate::source;

const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// Opens local tar shards: a path, a brace pattern, a glob, a folder, or several joined by `::`.
///
/// A shard without an index is scanned, and its index is kept in the user's cache folder.
pub fn open(source: impl AsRef<Path>) -> Result<Dataset> {
    OpenOptions::new().open([source])
}

/// How far opening has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct OpenProgress {
    /// Shards that are ready.
    pub shards_done: usize,
    /// Shards in all.
    pub shards: usize,
    /// Bytes of the shards that had to be scanned, so far.
    pub bytes_scanned: u64,
}

type Reporter<'a> = Box<dyn FnMut(OpenProgress) -> ControlFlow<()> + 'a>;

/// [`open`] for several sources, or with other settings.
#[derive(Default)]
#[must_use]
pub struct OpenOptions<'a> {
    write_indexes: bool,
    report: Option<Reporter<'a>>,
}

impl<'a> OpenOptions<'a> {
    /// The settings of [`open`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Also leaves each shard's index beside it, as `<shard>.tfi`, where every user and machine finds it.
    pub fn write_indexes(mut self, write: bool) -> Self {
        self.write_indexes = write;
        self
    }

    /// Calls `report` on the calling thread several times a second. It may break to stop the work.
    pub fn progress(mut self, report: impl FnMut(OpenProgress) -> ControlFlow<()> + 'a) -> Self {
        self.report = Some(Box::new(report));
        self
    }

    /// Opens the sources as one dataset. Of several bad shards, the error names the first.
    pub fn open(mut self, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Dataset> {
        let paths = source::expand(sources)?;
        let work = Work {
            results: paths.iter().map(|_| OnceLock::new()).collect(),
            first_failure: AtomicUsize::new(usize::MAX),
            store: Store::new(self.write_indexes),
            paths,
            next: AtomicUsize::new(0),
            done: AtomicUsize::new(0),
            scanned: AtomicU64::new(0),
            interrupted: AtomicBool::new(false),
        };
        // Scanning mostly waits for the disk, so it pays to have more threads than CPUs.
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = (cpus * 2).clamp(8, 32).min(work.paths.len());
        std::thread::scope(|scope| {
            let (running, finished) = crossbeam_channel::bounded::<()>(0);
            for started in 0..threads {
                let (work, running) = (&work, running.clone());
                let spawned =
                    std::thread::Builder::new().name("tarfeed-index".into()).spawn_scoped(scope, move || {
                        work.run();
                        drop(running);
                    });
                if let (Err(error), 0) = (spawned, started) {
                    return Err(Error::io("start a thread", &error));
                }
            }
            drop(running);
            while finished.recv_timeout(REPORT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if self.report.as_mut().is_some_and(|report| report(work.progress()).is_break()) {
                    work.interrupted.store(true, Relaxed);
                    return Err(interrupted());
                }
            }
            Ok(())
        })?;
        work.results.into_iter().map_while(OnceLock::into_inner).collect::<Result<_>>().map(Dataset::new)
    }
}

struct Work {
    paths: Vec<PathBuf>,
    results: Vec<OnceLock<Result<Shard>>>,
    store: Store,
    next: AtomicUsize,
    done: AtomicUsize,
    scanned: AtomicU64,
    /// Later shards are given up, and earlier ones finished in case they fail too.
    first_failure: AtomicUsize,
    interrupted: AtomicBool,
}

impl Work {
    fn run(&self) {
        loop {
            let number = self.next.fetch_add(1, Relaxed);
            let is_wanted = || !self.interrupted.load(Relaxed) && number < self.first_failure.load(Relaxed);
            let Some(path) = self.paths.get(number).filter(|_| is_wanted()) else { return };
            let result = Shard::open(path, &self.store, &|bytes| {
                self.scanned.fetch_add(bytes, Relaxed);
                if is_wanted() { Ok(()) } else { Err(interrupted()) }
            });
            if result.is_err() {
                self.first_failure.fetch_min(number, Relaxed);
            }
            _ = self.results[number].set(result);
            self.done.fetch_add(1, Relaxed);
        }
    }

    fn progress(&self) -> OpenProgress {
        let (shards_done, bytes_scanned) = (self.done.load(Relaxed), self.scanned.load(Relaxed));
        OpenProgress { shards_done, shards: self.paths.len(), bytes_scanned }
    }
}

fn interrupted() -> Error {
    Error::new(
        ErrorKind::Interrupted,
        "indexing was stopped",
        "open the data again to go on where it left off",
    )
}
