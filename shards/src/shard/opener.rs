//! Turns a path or a URL into a [`Shard`]: finds or makes its index, and unpacks it if that takes it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use tarfeed_remote::Object;

use super::byte_source::ByteSource;
use super::cache::Cache;
use super::member_cache::MemberCache;
use super::{Compressed, FileIdentity, ProgressFn, Remote, Shard, ShardLocation, open_file};
use crate::compression::Compression;
use crate::index::{self, FileVersion, Index, IndexOrigin, Scan, Store};
use crate::lines;
use crate::members::{DamagePolicy, Filter, warn_of_missing_end};
use crate::source::Location;
use crate::tar::{SNIFFED_BYTES, compression_of};
use tarfeed_base::error::{Error, ErrorKind, Result};

/// The size from which fetching a shard just to index it is worth a warning.
const LARGE_DOWNLOAD: u64 = 64 << 20;

/// The settings of one `open`.
#[derive(Default)]
pub struct Opener {
    /// The renaming and selection of members.
    pub filter: Filter,
    /// Whether damage is passed over.
    pub skips_damage: bool,
    /// Whether indexes are written beside their shards.
    pub writes_indexes: bool,
    /// Where copies are kept, if not in the user's cache.
    pub cache_dir: Option<PathBuf>,
    /// The most bytes that copies may take.
    pub cache_size: Option<u64>,
    pub(super) store: Store,
    cache: OnceBox<Arc<Cache>>,
    member_cache: OnceBox<Arc<MemberCache>>,
    has_warned_of_download: AtomicBool,
    has_warned_of_versions: AtomicBool,
}

impl Opener {
    /// Opens a shard, or what is left of it if damage is skipped. `location` is absolute.
    pub(crate) fn open(&self, name: &Arc<Path>, location: &Location, progress: ProgressFn) -> Result<Shard> {
        // What is left of a damaged shard is never stored, so that it cannot pass for the whole.
        let opened = self.attempt(name.clone(), location, false, progress).or_else(|error| {
            if self.skips_damage && error.is_damage() {
                self.attempt(name.clone(), location, true, progress)
            } else {
                Err(error)
            }
        });
        opened.map_err(|error| error.in_shard(name))
    }

    fn attempt(
        &self,
        name: Arc<Path>,
        location: &Location,
        is_salvage: bool,
        progress: ProgressFn,
    ) -> Result<Shard> {
        let (mut stored_at, file, file_version, compression) = match location {
            Location::File(path) => {
                let (file, metadata) = open_file(path)?;
                let compression = compression(&file)?;
                (
                    ShardLocation::File(path.clone()),
                    Some((file, FileIdentity::of(&metadata))),
                    FileVersion::of(&metadata),
                    compression,
                )
            }
            Location::Remote(object) => {
                let (remote, compression) = probe(object)?;
                if !remote.is_versioned() && !self.has_warned_of_versions.swap(true, Relaxed) {
                    tracing::warn!(
                        "the server of {name:?} sends no ETag or Last-Modified, so a replaced shard may go unnoticed, \
                         and no index or data is kept for later runs; use a server that sends one"
                    );
                }
                let file_version = remote.file_version;
                (ShardLocation::Remote(remote.into()), None, file_version, compression)
            }
        };
        let (file, identity) = file.unzip();
        let mut damage = DamagePolicy::new(name.clone(), is_salvage);
        let compressed_as =
            |kind| Ok(Compressed { cache: self.cache()?, kind, file_version, keeps_cut_data: is_salvage });
        let mut compressed = compression.map(compressed_as).transpose()?;

        let mut scan = || {
            let (is_unpacked, is_of_lines) = (compressed.is_some(), lines::is_shard_of_lines(&name));
            let scan = Scan {
                file_version,
                is_unpacked,
                is_of_lines,
                is_named_json: lines::is_named_json(&name),
                filter: &self.filter,
                progress,
            };
            match (
                compressed.as_ref().map(|compressed| compressed.unpack(&stored_at, progress)),
                &stored_at,
                &file,
            ) {
                (Some(Ok(unpacked)), ..) => scan.file(&unpacked, &mut damage),
                (Some(Err(error)), ..) => damage.pass_over(error, "a shard").and_then(|()| scan.nothing()),
                (None, ShardLocation::Remote(remote), _) => {
                    self.warn_of_download(&name, file_version);
                    scan.in_order(remote.download(), &mut damage)
                }
                (None, _, Some(file)) => scan.file(file, &mut damage),
                (None, _, None) => Err(Error::internal("a local shard has no file")),
            }
        };
        let (index, origin) = match (self.filter.identity().filter(|_| !is_salvage), &stored_at, &file) {
            (Some(variant), ShardLocation::File(path), Some(file)) => {
                self.store.index((path, file, file_version), &variant, self.writes_indexes, scan)?
            }
            (Some(variant), ShardLocation::Remote(remote), _) => self.store.remote_index(
                (&remote.object, file_version, &|range| remote.read(range)),
                &variant,
                self.writes_indexes,
                scan,
            )?,
            _ => (Index::of_new(scan()?)?, IndexOrigin::Scan),
        };
        if origin == IndexOrigin::Scan {
            tracing::info!("indexed {name:?}: {} samples", index.sample_count());
        }
        let mut faults = damage.into_faults();
        if is_salvage && faults.is_empty() {
            // The cut fell between two members or lines, so only the compression showed it.
            let mut damage = DamagePolicy::new(name.clone(), true);
            damage.give_up(Error::damaged("its compressed data is truncated"))?;
            faults = damage.into_faults();
        } else if index.lacks_end_blocks() {
            warn_of_missing_end(&name, index.sample_count() as u64);
        }
        compressed.take_if(|_| index.sample_count() == 0);
        if let ShardLocation::Remote(remote) = &mut stored_at
            && let Some(remote) = Arc::get_mut(remote)
            && compressed.is_none()
            && (self.cache_dir.is_some() || self.cache_size.is_some())
        {
            remote.cached = self.member_cache.get_or_init(Box::default).keep(self.cache(), remote, &index);
        }
        let remote_index = match (&stored_at, index.all_seek_points()) {
            (ShardLocation::Remote(remote), Some(_)) => {
                Some(Remote::of_any_version(index::object_beside(&remote.object)).into())
            }
            _ => None,
        };
        Ok(Shard { name, stored_at, index, remote_index, compressed, identity, faults })
    }

    /// Returns whether opening the shard again would find its index, and not have to scan it.
    pub(super) fn has_stored_index_of(&self, shard: &Shard) -> bool {
        let is_versioned =
            !matches!(&shard.stored_at, ShardLocation::Remote(remote) if !remote.is_versioned());
        is_versioned && shard.faults.is_empty() && self.filter.identity().is_some()
    }

    fn warn_of_download(&self, name: &Path, file_version: FileVersion) {
        if file_version.size() >= LARGE_DOWNLOAD
            && !self.writes_indexes
            && !self.has_warned_of_download.swap(true, Relaxed)
        {
            let why = match self.filter.keeps_all() {
                true => "it has no .tfi file that fits it, which `tarfeed index` writes",
                false => "select_files and rename_files cannot use a .tfi file; Loader's fields can",
            };
            tracing::warn!(
                "all of shard {name:?} is being fetched just to index it, and so may others be: {why}"
            );
        }
    }

    fn cache(&self) -> Result<Arc<Cache>> {
        let make = || {
            let folder =
                self.cache_dir.clone().or_else(|| Some(crate::cache_folder::cache_root()?.join("shards")));
            let folder = folder.ok_or_else(|| {
                Error::new(ErrorKind::Io, "there is no home folder to unpack it in", "name a cache_dir")
            })?;
            Cache::new(&folder, self.cache_size).map(|cache| Box::new(Arc::new(cache)))
        };
        // A failure is not kept, since a mount tries again.
        self.cache.get_or_try_init(make).cloned()
    }
}

fn compression(file: &File) -> Result<Option<Compression>> {
    let mut start = [0; SNIFFED_BYTES];
    let len = file.read_at(&mut start, 0).map_err(|error| Error::io("read it", &error))?;
    Ok(compression_of(&start[..len]))
}

/// Finds out with one request an object's version, its compression, and whether its server has ranges.
pub(super) fn probe(object: &Object) -> Result<(Remote, Option<Compression>)> {
    let start =
        object.start(SNIFFED_BYTES as u64).map_err(|error| tarfeed_remote::failed_to("open it", &error))?;
    match compression_of(&start.bytes) {
        None if !start.has_ranges => Err(Error::new(
            ErrorKind::Io,
            "its server does not answer range requests, so single samples cannot be fetched",
            "read it with `stream`, or copy it to a disk",
        )),
        compression => Ok((Remote::new(object, start.version), compression)),
    }
}
