//! Opens a source: lists its shards and indexes them in parallel.

use std::ffi::{OsStr, OsString};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;

use crate::dataset::Dataset;
use crate::error::{Error, ErrorKind, Result};
use crate::members::Selector;
use crate::shard::{Opener, Shard, Shards};
use crate::stream::Streams;
use crate::{source, threads};

const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// Opens local tar or JSON Lines shards: a path, a brace pattern, a glob, a folder, or several joined by `::`.
///
/// A shard without an index is scanned, and its index is kept in the user's cache folder.
pub fn open(source: impl AsRef<Path>) -> Result<Dataset> {
    OpenOptions::new().open([source])
}

/// Reads shards front to back, with no index and no use of the disk. It also takes `-` for standard
/// input, and `pipe:COMMAND` for a shell command's output.
pub fn stream(source: impl AsRef<Path>) -> Result<Dataset> {
    OpenOptions::new().stream([source])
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

/// [`open`] or [`stream`] for several sources, or with other settings.
#[derive(Default)]
#[must_use]
pub struct OpenOptions<'a> {
    pub(crate) opener: Opener,
    report: Option<Reporter<'a>>,
}

impl<'a> OpenOptions<'a> {
    /// The settings of [`open`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives each member another name, before it is selected and grouped.
    pub fn rename_files(
        mut self,
        rename: impl Fn(&OsStr) -> Result<OsString> + Send + Sync + 'static,
    ) -> Self {
        self.opener.filter.rename = Some(Arc::new(rename));
        self
    }

    /// Keeps only the members whose names match one of the globs, in any letter case.
    pub fn select_files(mut self, globs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        self.opener.filter.select = Some(Selector::globs(globs)?);
        Ok(self)
    }

    /// Keeps only the members whose names `select` accepts.
    pub fn select_files_by(
        mut self,
        select: impl Fn(&OsStr) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        self.opener.filter.select = Some(Selector::Function(Arc::new(select)));
        self
    }

    /// Passes over damaged shards, members and lines with a warning. A failure to read is still an error.
    pub fn skip_damage(mut self, skip: bool) -> Self {
        self.opener.skips_damage = skip;
        self
    }

    /// Where compressed shards are unpacked. By default in the user's cache folder.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.opener.cache_dir = Some(folder.into());
        self
    }

    /// The most bytes of unpacked shards to keep. By default half of the space that they could have.
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.opener.cache_size = Some(bytes);
        self
    }

    /// Also leaves each shard's index beside it, as `<shard>.tfi`, where every user and machine finds it.
    pub fn write_indexes(mut self, write: bool) -> Self {
        self.opener.writes_indexes = write;
        self
    }

    /// Calls `report` on the calling thread several times a second. It may break to stop the work.
    pub fn progress(mut self, report: impl FnMut(OpenProgress) -> ControlFlow<()> + 'a) -> Self {
        self.report = Some(Box::new(report));
        self
    }

    /// The sources as one stream. See [`stream`].
    pub fn stream(self, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Dataset> {
        let Opener { filter, skips_damage, .. } = self.opener;
        Streams::new(source::expand(sources)?, filter, skips_damage).map(Dataset::of_streams)
    }

    /// Opens the sources as one dataset. Of several bad shards, the error names the first.
    pub fn open(mut self, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Dataset> {
        let paths = source::files(sources)?;
        let work = Work {
            results: paths.iter().map(|_| OnceLock::new()).collect(),
            first_failure: AtomicUsize::new(usize::MAX),
            opener: self.opener,
            paths,
            next: AtomicUsize::new(0),
            done: AtomicUsize::new(0),
            scanned: AtomicU64::new(0),
            interrupted: AtomicBool::new(false),
        };
        let threads = threads::for_disk().min(work.paths.len());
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
        let shards = work.results.into_iter().map_while(OnceLock::into_inner).collect::<Result<_>>()?;
        Ok(Dataset::of_shards(Shards::new(shards)))
    }
}

struct Work {
    paths: Vec<PathBuf>,
    results: Vec<OnceLock<Result<Shard>>>,
    opener: Opener,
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
            let result = self.opener.open(path, &|bytes| {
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
