//! Opens a source: lists its shards and indexes them in parallel.

use std::ffi::{OsStr, OsString};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::dataset::Dataset;
use tarfeed_base::error::Result;
use tarfeed_shards::members::Selector;
use tarfeed_shards::shard::{self, OpenProgress, Opener, ShardSlot, Shards};
use tarfeed_shards::source::{self, Listed, Resolver};
use tarfeed_shards::stream::Streams;

/// How many remote shards, each opened with requests of its own, take long enough to warn of.
const MANY_SHARDS: usize = 64;

/// Opens tar or JSON Lines shards: a path or a URL, a brace pattern, a glob, a folder, a manifest, or several
/// joined by `::`.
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

type Reporter<'a> = Box<dyn FnMut(OpenProgress) -> ControlFlow<()> + 'a>;

/// The settings of [`open`] or [`stream`], for several sources or other than the defaults.
#[derive(Default)]
#[must_use]
pub struct OpenOptions<'a> {
    pub(crate) opener: Opener,
    pub(crate) resolver: Resolver,
    /// Whether shards are opened at once even if their counts are known.
    pub(crate) is_eager: bool,
    /// Whether a manifest's counts are ignored, for the sake of a new one.
    pub(crate) recounts: bool,
    report: Option<Reporter<'a>>,
}

impl<'a> OpenOptions<'a> {
    /// Returns the default settings of [`open`].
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

    /// Sets where compressed shards are unpacked, by default in the user's cache folder. With this or
    /// [`cache_size`](Self::cache_size), what is fetched of remote shards is kept there too.
    pub fn cache_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.opener.cache_dir = Some(tarfeed_base::home::in_home(folder));
        self
    }

    /// Sets the most bytes to keep in the cache. By default half of the space that it could have.
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.opener.cache_size = Some(bytes);
        self
    }

    /// Sets credentials and other settings for remote shards, as docs/remote.md lists them.
    pub fn storage_options(
        mut self,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        self.resolver.storage = source::storage(options)?;
        Ok(self)
    }

    /// Sets whether each shard's index is also left beside it, as `<shard>.tfi`, where every user and machine finds
    /// it.
    #[doc(hidden)]
    pub fn write_indexes(mut self, write: bool) -> Self {
        self.opener.writes_indexes = write;
        self
    }

    /// Calls `report` on the calling thread several times a second. It may break to stop the work.
    pub fn progress(mut self, report: impl FnMut(OpenProgress) -> ControlFlow<()> + 'a) -> Self {
        self.report = Some(Box::new(report));
        self
    }

    /// Opens the sources as one stream. See [`stream`].
    pub fn stream(self, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Dataset> {
        let Opener { filter, skips_damage, .. } = self.opener;
        Streams::new(self.resolver.expand(sources)?, filter, skips_damage).map(Dataset::of_streams)
    }

    /// Opens the sources as one dataset. Of several bad shards, the error names the first. Those that a manifest
    /// counts are opened only when they are needed.
    pub fn open(self, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Dataset> {
        let Self { opener, resolver, is_eager, recounts, mut report } = self;
        let recounts = recounts || opener.writes_indexes;
        // A manifest counts all of a shard's samples, as they were when it was written.
        let keeps_all = opener.filter.keeps_all();
        let slot = |listed: Listed| match resolver.counts {
            Some(_) if !recounts => ShardSlot::new(listed),
            _ if recounts || !keeps_all => ShardSlot::new(Listed { samples: None, ..listed }),
            _ if opener.skips_damage => ShardSlot::new(listed).map(ShardSlot::doubting_count),
            _ => ShardSlot::new(listed),
        };
        let slots: Vec<_> = resolver.stored(sources)?.into_iter().map(slot).collect::<Result<_>>()?;

        // No order reaches a shard that is said to be empty, so that claim is checked now.
        let wanted: Vec<_> = slots.iter().filter(|slot| is_eager || slot.samples() == 0).collect();
        let uncounted = wanted.iter().filter(|slot| slot.location.is_remote() && !slot.is_counted()).count();
        if uncounted >= MANY_SHARDS && !recounts {
            let remedy = match keeps_all && !opener.skips_damage {
                true => "run `tarfeed index` on them once, and open the manifest that it writes",
                false => {
                    "the manifest of `tarfeed index` avoids that, unless members are selected, renamed or skipped"
                }
            };
            tracing::warn!(
                "each of {uncounted} remote shards has to be opened to count its samples; {remedy}"
            );
        }
        shard::open_all(&wanted, &opener, |progress| {
            report.as_mut().map_or(ControlFlow::Continue(()), |report| report(progress))
        })?;
        Ok(Dataset::of_shards(Shards::new(slots, opener)))
    }
}
