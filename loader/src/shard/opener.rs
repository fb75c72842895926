//! Turns a path into a [`Shard`]: finds or makes its index, and unpacks it if that takes it.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use zerocopy::IntoBytes;

use super::unpacked::{Advance, Cache};
use super::{Shard, changed, open_file};
use crate::compression::{Compression, Decompressor, SNIFFED_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::index::{self, Index, Origin, Scan, Stamp, Store};
use crate::lines;
use crate::members::{Damage, Filter, warn_of_missing_end};

/// The settings of one `open`.
#[derive(Default)]
pub(crate) struct Opener {
    pub(crate) filter: Filter,
    pub(crate) skips_damage: bool,
    pub(crate) writes_indexes: bool,
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) cache_size: Option<u64>,
    pub(super) store: Store,
    cache: OnceLock<Arc<Cache>>,
}

impl Opener {
    pub(crate) fn open(&self, name: &Path, advance: Advance) -> Result<Shard> {
        // What is left of a damaged shard is never stored, so that it cannot pass for the whole.
        let opened = self.attempt(name.into(), false, advance).or_else(|error| {
            if self.skips_damage && error.is_damage() {
                self.attempt(name.into(), true, advance)
            } else {
                Err(error)
            }
        });
        opened.map_err(|error| error.in_shard(name))
    }

    fn attempt(&self, name: Arc<Path>, is_salvage: bool, advance: Advance) -> Result<Shard> {
        let location = std::path::absolute(&name).map_err(|error| Error::io("open it", &error))?;
        let (file, metadata) = open_file(&location)?;
        let (stamp, mut damage) = (Stamp::of(&metadata), Damage::new(name.clone(), is_salvage));
        let packed_as = |kind| Ok(Packed { cache: self.cache()?, kind, stamp, keeps_cut_data: is_salvage });
        let mut packed = compression(&file)?.map(packed_as).transpose()?;

        let mut scan = || {
            let unpacked = packed.as_ref().map(|packed| packed.unpack(&location, advance)).transpose();
            let scan = Scan { stamp, is_unpacked: packed.is_some(), filter: &self.filter, advance };
            match unpacked {
                Ok(unpacked) if lines::is_named_so(&name) => {
                    scan.lines(unpacked.as_ref().unwrap_or(&file), &mut damage)
                }
                Ok(unpacked) => scan.tar(unpacked.as_ref().unwrap_or(&file), &mut damage),
                Err(error) => damage.pass_over(error, "a shard").and_then(|()| scan.nothing()),
            }
        };
        let (index, origin) = match self.filter.identity().filter(|_| !is_salvage) {
            Some(variant) => {
                self.store.index((&location, &file, stamp), &variant, self.writes_indexes, scan)?
            }
            None => (Index::of_new(scan()?)?, Origin::Scan),
        };
        if origin == Origin::Scan {
            tracing::info!("indexed {name:?}: {} samples", index.len());
        }
        let mut faults = damage.into_faults();
        if is_salvage && faults.is_empty() {
            // The cut fell between two members or lines, so only the compression showed it.
            let mut damage = Damage::new(name.clone(), true);
            damage.give_up(Error::damaged("its compressed data is truncated"))?;
            faults = damage.into_faults();
        } else if index.lacks_end_blocks() {
            warn_of_missing_end(&name, index.len() as u64);
        }
        packed.take_if(|_| index.len() == 0);
        Ok(Shard { name, location, index, packed, faults })
    }

    fn cache(&self) -> Result<Arc<Cache>> {
        let make = || {
            let folder = self.cache_dir.clone().or_else(|| Some(index::cache_root()?.join("shards")));
            let folder = folder.ok_or_else(|| {
                Error::new(ErrorKind::Io, "there is no home folder to unpack it in", "name a cache_dir")
            })?;
            Cache::new(&folder, self.cache_size).map(Arc::new)
        };
        // A failure is not kept, since a mount tries again.
        let cache = self.cache.get().cloned().map_or_else(make, Ok)?;
        Ok(self.cache.get_or_init(|| cache).clone())
    }
}

fn compression(file: &File) -> Result<Option<Compression>> {
    let mut start = [0; SNIFFED_BYTES];
    let len = file.read_at(&mut start, 0).map_err(|error| Error::io("read it", &error))?;
    Ok(Compression::of_content(&start[..len]))
}

/// How to get at the content of a compressed shard.
pub(super) struct Packed {
    pub(super) cache: Arc<Cache>,
    kind: Compression,
    stamp: Stamp,
    /// Whether a cut ends the data instead of failing. Other damage may have spoilt any byte.
    keeps_cut_data: bool,
}

impl Packed {
    fn name_in_cache(&self, location: &Path) -> u128 {
        let path = location.canonicalize().unwrap_or_else(|_| location.to_owned());
        let identity =
            [path.as_os_str().as_encoded_bytes(), self.stamp.as_bytes(), self.keeps_cut_data.as_bytes()];
        xxhash_rust::xxh3::xxh3_128(&identity.concat())
    }

    pub(super) fn existing_copy(&self, location: &Path) -> Option<File> {
        self.cache.existing(self.name_in_cache(location))
    }

    pub(super) fn unpack(&self, location: &Path, advance: Advance) -> Result<File> {
        let source = || {
            let (file, metadata) = open_file(location)?;
            if !Stamp::of(&metadata).has_content_of(self.stamp) {
                return Err(changed());
            }
            let reader = Decompressor::new(self.kind, BufReader::with_capacity(256 << 10, file))?;
            Ok(UpToCut { reader, is_lenient: self.keeps_cut_data })
        };
        self.cache.copy(self.name_in_cache(location), source, advance)
    }
}

struct UpToCut<R> {
    reader: R,
    is_lenient: bool,
}

impl<R: Read> Read for UpToCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.reader.read(buffer) {
            Err(error) if self.is_lenient && error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            other => other,
        }
    }
}
