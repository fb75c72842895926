//! The arguments that say where shards are.

use std::ops::ControlFlow;
use std::path::PathBuf;

use tarfeed::{Dataset, Error, ErrorKind, OpenOptions, Result};

use crate::terminal::{parse_size, progress_bar, size};

#[derive(clap::Args)]
pub(crate) struct SourceArguments {
    /// Shards: paths, URLs, folders, globs, manifests, or patterns like 'train-{000..127}.tar'
    #[arg(required = true, value_name = "SOURCE")]
    pub(crate) sources: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) storage: Storage,
}

#[derive(clap::Args, Clone, Default)]
pub(crate) struct Storage {
    /// A setting for remote shards, such as anonymous=true or endpoint_url=URL. It may be repeated
    #[arg(long = "storage-option", value_name = "NAME=VALUE")]
    pub(crate) settings: Vec<String>,
    /// Where compressed shards are unpacked, and with this or --cache-size remote data is kept [default: in the user's cache folder]
    #[arg(long, value_name = "FOLDER")]
    pub(crate) cache_dir: Option<PathBuf>,
    /// The most bytes to keep there, such as 20G [default: half of the free space, counting what is kept there as free]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub(crate) cache_size: Option<u64>,
}

impl Storage {
    pub(crate) fn pairs(&self) -> Result<Vec<(&str, &str)>> {
        // Not left to clap, which would show a secret that lacks its name.
        let pairs = self.settings.iter().map(|setting| setting.split_once('=')).collect::<Option<Vec<_>>>();
        pairs.ok_or_else(|| Error::new(ErrorKind::Usage, "a --storage-option has no =", "write NAME=VALUE"))
    }

    pub(crate) fn options<'a>(&self) -> Result<OpenOptions<'a>> {
        let options = OpenOptions::new().storage_options(self.pairs()?)?;
        let options = self.cache_dir.iter().fold(options, OpenOptions::cache_dir);
        Ok(self.cache_size.into_iter().fold(options, OpenOptions::cache_size))
    }
}

impl SourceArguments {
    pub(crate) fn local(sources: Vec<PathBuf>) -> Self {
        Self { sources, storage: Storage::default() }
    }

    /// Opens the sources as a dataset, with every shard open.
    pub(crate) fn open(&self) -> Result<Dataset> {
        self.open_with(tarfeed::internal::eagerly)
    }

    pub(crate) fn open_with(
        &self,
        adjust: impl FnOnce(OpenOptions<'static>) -> OpenOptions<'static>,
    ) -> Result<Dataset> {
        let mut bar = None;
        let options = adjust(self.storage.options()?).progress(move |progress| {
            let bar = bar.get_or_insert_with(|| progress_bar("indexing", progress.shards as u64));
            bar.set_position(progress.shards_done as u64);
            bar.set_message(format!(
                "{} shards, {} scanned",
                progress.shards_done,
                size(progress.bytes_scanned)
            ));
            ControlFlow::Continue(())
        });
        options.open(&self.sources)
    }
}
