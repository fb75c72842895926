//! One indexed tar file, and checked access to its members' bytes.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::index::{Index, Origin, Stamp, Store};
use crate::io::{self, Storage};
use crate::tar::{self, Extent};

/// One tar file of a [`Dataset`](crate::Dataset).
pub struct Shard {
    name: PathBuf,
    /// Absolute, since the working directory may change.
    location: PathBuf,
    pub(crate) index: Index,
}

impl Shard {
    /// `advance` is told of the file's bytes as they are scanned, and may stop that by failing.
    pub(crate) fn open(name: &Path, store: &Store, advance: &dyn Fn(u64) -> Result<()>) -> Result<Self> {
        let open = || {
            let location = std::path::absolute(name).map_err(|error| Error::io("open it", &error))?;
            let (file, metadata) = open_file(&location)?;
            let (index, origin) = store.index(&location, &file, Stamp::of(&metadata), advance)?;
            if origin == Origin::Scan {
                tracing::info!("indexed {name:?}: {} samples", index.len());
            }
            if index.lacks_end_blocks() {
                tracing::warn!(
                    "shard {name:?} has no end-of-archive blocks, so it may have been cut short \
                     between two members; check that it should have {} samples",
                    index.len()
                );
            }
            Ok(Self { name: name.to_owned(), location, index })
        };
        open().map_err(|error: Error| error.in_shard(name))
    }

    /// The path as the source gave it.
    pub fn path(&self) -> &Path {
        &self.name
    }

    /// The number of samples.
    pub fn samples(&self) -> u64 {
        self.index.len() as u64
    }

    /// The file's size in bytes.
    pub fn size(&self) -> u64 {
        self.index.shard_size()
    }

    pub(crate) fn reopen(&self) -> Result<File> {
        let (file, metadata) = open_file(&self.location)?;
        if metadata.len() < self.size() { Err(truncated()) } else { Ok(file) }
    }

    /// Whether what the index has said so far can be trusted.
    pub(crate) fn check_index(&self) -> Result<()> {
        if self.index.is_intact() {
            return Ok(());
        }
        Err(Error::bad_shard("its index file was cut while in use", "open the data again")
            .in_shard(&self.name))
    }

    /// Names the place of a fault.
    pub(crate) fn locate(&self, error: Error, sample: usize, field: Option<&str>) -> Error {
        let error = error.in_shard(&self.name).in_sample(self.index.key(sample));
        self.check_index().err().unwrap_or_else(|| field.into_iter().fold(error, Error::in_field))
    }
}

fn open_file(path: &Path) -> Result<(File, std::fs::Metadata)> {
    io::open_regular(path).map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => {
            Error::bad_shard(error.to_string(), "save the data to a .tar file and name that")
        }
        _ => Error::io("open it", &error),
    })
}

fn truncated() -> Error {
    let cause = "it was truncated, or its disk failed, after it was opened";
    Error::bad_shard(cause, "restore the shard and open the data again")
}

/// Some of a shard's bytes, in memory.
#[derive(Clone)]
pub(crate) struct Excerpt {
    storage: Storage,
    /// Where in the shard `storage` begins.
    start: u64,
}

impl Excerpt {
    /// `storage` is a mapping of the whole shard, or a copy of `range`.
    pub(crate) fn new(storage: Storage, range: &Range<u64>) -> Self {
        let start = if matches!(storage, Storage::Mapped(_)) { 0 } else { range.start };
        Self { storage, start }
    }

    pub(crate) fn read(file: &File, range: &Range<u64>) -> Result<Self> {
        match io::read_range(file, range.clone()) {
            Ok(bytes) => Ok(Self::new(bytes.into(), range)),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(truncated()),
            Err(error) => Err(Error::io("read it", &error)),
        }
    }

    /// Lends out a member's bytes, and keeps the result only if they prove to be the indexed ones.
    pub(crate) fn with<T>(&self, extent: Extent, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let range = extent.with_header();
        let within = (range.start - self.start) as usize..(range.end - self.start) as usize;
        let member = self.storage.bytes().get(within).and_then(<[u8]>::split_first_chunk);
        let result = member.and_then(|(header, data)| {
            let matches = || tar::signature(std::hint::black_box(header)) == extent.signature;
            matches().then(|| read(data)).filter(|_| matches())
        });
        if !self.storage.is_intact() {
            return Err(truncated());
        }
        result.unwrap_or_else(|| {
            let remedy = "open the data again, after `tarfeed index` if the shard has a .tfi file beside it";
            Err(Error::bad_shard("it has changed since it was indexed", remedy))
        })
    }
}

/// The bytes of one field of one sample. They stay in the shard's mapping until they are copied out.
#[derive(Clone)]
pub struct Blob {
    pub(crate) shard: Arc<Shard>,
    pub(crate) sample: usize,
    pub(crate) extent: Extent,
    pub(crate) excerpt: Excerpt,
}

impl Blob {
    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.extent.size as usize
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The path of the shard that holds them.
    pub fn url(&self) -> &Path {
        self.shard.path()
    }

    /// Lends the bytes to `read`, and fails afterwards if the shard was cut or changed meanwhile.
    pub fn read<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.excerpt.with(self.extent, |bytes| Ok(read(bytes))).map_err(|error| {
            let field = self.shard.index.members(self.sample).find(|&(_, extent)| extent == self.extent);
            self.shard.locate(error, self.sample, field.map(|(name, _)| name))
        })
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        self.read(<[u8]>::to_vec)
    }
}

impl std::fmt::Debug for Blob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Blob({} bytes)", self.len())
    }
}
