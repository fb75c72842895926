//! Shards that are opened one by one as they are needed, and whose members are read in parts.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::list::OPEN_WHEN_OVERFLOWING;
use super::{Advance, Opener, Shard, changed, open_file, unreadable};
use crate::compression::Compression;
use crate::error::{Error, Result, guarded};
use crate::index::{self, Stamp};
use crate::io::{self, OpenFiles};
use crate::tar::{self, BLOCK, Extent};
use crate::{OpenOptions, source};

/// The shards of a source, none of which has been read.
pub struct Catalog {
    opener: Opener,
    /// With absolute paths, since the working directory may change.
    shards: Vec<(PathBuf, Stamp)>,
    plain: Arc<OpenFiles>,
    /// Which copies the cache will delete is not known ahead, so only a few are kept open.
    unpacked: Arc<OpenFiles>,
}

impl Catalog {
    /// Fails if a shard is missing or is no file.
    pub fn new(options: OpenOptions, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let find = |name: &Path| {
            let path = lasting(name).map_err(|error| Error::io("open it", &error))?;
            open_file(&path).map(|(_, metadata)| (path, Stamp::of(&metadata)))
        };
        let shards: Vec<_> = (source::files(sources)?.iter())
            .map(|name| find(name).map_err(|error| error.in_shard(name)))
            .collect::<Result<_>>()?;
        let mut opener = options.opener;
        opener.store.maps_all = true;
        opener.cache_dir = opener.cache_dir.map(|folder| lasting(&folder).unwrap_or(folder));
        let [plain, unpacked] = [shards.len(), OPEN_WHEN_OVERFLOWING].map(OpenFiles::new).map(Arc::new);
        Ok(Self { opener, shards, plain, unpacked })
    }

    /// The folders that opening and reading may write to.
    pub fn cache_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.opener.cache_dir.clone().into_iter().chain(index::cache_root())
    }

    /// How many shards there are.
    pub fn count(&self) -> usize {
        self.shards.len()
    }

    /// The size of all their files.
    pub fn bytes(&self) -> u64 {
        self.shards.iter().map(|(_, stamp)| stamp.size()).sum()
    }

    /// When a shard's file was last written, in nanoseconds since 1970.
    pub fn modified(&self, shard: usize) -> i64 {
        self.shards[shard].1.modified()
    }

    /// A shard's file name, less that of its compression and one more extension. A number is no extension.
    pub fn stem(&self, shard: usize) -> &[u8] {
        let name = self.shards[shard].0.file_name().unwrap_or_default().as_encoded_bytes();
        let (_, content) = Compression::of_name(name);
        let dot = content.iter().rposition(|&byte| byte == b'.');
        let dot = dot.filter(|&dot| dot > 0 && content.get(dot + 1).is_some_and(u8::is_ascii_alphabetic));
        &name[..dot.unwrap_or(content.len()).min(name.len())]
    }

    /// Finds or makes a shard's index, unless `stop` is set meanwhile.
    pub fn open(&self, number: usize, stop: &AtomicBool) -> Result<Archive> {
        let path = &self.shards[number].0;
        let stamp = stamp_now(path).map_err(|error| error.in_shard(path))?;
        let shard = guarded(|| self.opener.open(path, &until(stop)))?;
        let files = if shard.packed.is_some() { &self.unpacked } else { &self.plain }.clone();
        Ok(Archive { shard, number, stamp, files })
    }
}

/// A path that depends neither on the working directory nor on this process's open files.
fn lasting(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    if ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start)) {
        return Ok(path.canonicalize().unwrap_or(path));
    }
    // Other links stay, since an index may be beside one.
    let Some(climb) = path.ancestors().find(|above| above.ends_with("..")) else { return Ok(path) };
    Ok(climb.canonicalize()?.join(path.strip_prefix(climb).unwrap_or(&path)))
}

fn until(stop: &AtomicBool) -> impl Fn(u64) -> Result<()> {
    |_| if stop.load(Relaxed) { Err(Error::stopped()) } else { Ok(()) }
}

fn stamp_now(path: &Path) -> Result<Stamp> {
    path.metadata().map(|metadata| Stamp::of(&metadata)).map_err(|error| Error::io("find it", &error))
}

/// An opened shard of a [`Catalog`]. Its members are numbered from zero, sample by sample.
pub struct Archive {
    shard: Shard,
    number: usize,
    /// From before it was indexed.
    stamp: Stamp,
    files: Arc<OpenFiles>,
}

/// What the index says of a member.
#[derive(Clone, Copy, Default)]
pub struct Member<'a> {
    /// In lower case.
    pub field: &'a str,
    /// In bytes, with the zeros if it is sparse.
    pub size: u64,
    /// In nanoseconds since 1970. A line has the time of its file.
    pub modified: i64,
}

impl Archive {
    /// Its number in the catalog.
    pub fn number(&self) -> usize {
        self.number
    }

    /// How many samples there are.
    pub fn samples(&self) -> usize {
        self.shard.index.len()
    }

    /// A sample's key.
    pub fn key(&self, sample: usize) -> &[u8] {
        self.shard.index.key(sample)
    }

    /// The numbers of a sample's members.
    pub fn members(&self, sample: usize) -> Range<usize> {
        self.shard.index.member_numbers(sample)
    }

    /// The member of this number.
    pub fn member(&self, number: usize) -> Member<'_> {
        let index = &self.shard.index;
        index.member(number).map_or_else(Member::default, |(field, extent)| Member {
            field,
            size: index.size(extent),
            modified: index.modified(number).unwrap_or(self.stamp.modified()),
        })
    }

    /// Fails if the index file has been cut, after which keys and members are empty.
    pub fn check_index(&self) -> Result<()> {
        self.shard.check_index()
    }

    /// Whether reading would first have to unpack the shard.
    pub fn needs_unpacking(&self) -> bool {
        self.shard.packed.as_ref().is_some_and(|packed| {
            self.files.get(self.number, || packed.existing_copy(&self.shard.location).ok_or(())).is_err()
        })
    }

    /// Unpacks the shard again, unless `stop` is set meanwhile.
    pub fn unpack(&self, stop: &AtomicBool) -> Result<()> {
        self.file(&until(stop)).map(drop).map_err(|error| error.in_shard(&self.shard.name))
    }

    fn file(&self, advance: Advance) -> Result<Arc<File>> {
        self.files.get(self.number, || self.check_file().and_then(|()| self.shard.reopen(advance)))
    }

    /// Lends out as much of `part` as the member has, if the shard is still the one that was indexed.
    pub fn read(&self, member: usize, part: Range<u64>) -> Result<impl AsRef<[u8]>> {
        let index = &self.shard.index;
        let (field, extent) = index.member(member).unzip();
        let read = || {
            let extent = extent.ok_or_else(changed)?;
            let file = self.file(&|_| Ok(()))?;
            let size = index.size(extent);
            let bytes = self.read_part(&file, extent, part.start.min(size)..part.end.min(size));
            self.check_file().and(bytes)
        };
        let bytes = read().map_err(|error| self.shard.locate(error, index.sample_of(member), field))?;
        self.check_index().map(|()| bytes)
    }

    /// Goes by the path, so that a replaced shard fails whether or not the old one is still open.
    fn check_file(&self) -> Result<()> {
        if stamp_now(&self.shard.location)?.has_content_of(self.stamp) { Ok(()) } else { Err(changed()) }
    }

    fn read_part(&self, file: &File, extent: Extent, part: Range<u64>) -> Result<Suffix> {
        let read = |range| io::read_range(file, range).map_err(unreadable);
        let (header, stored) =
            (extent.with_header().start, extent.offset + part.start..extent.offset + part.end);
        let is_indexed = |block: &[u8]| block.first_chunk().map(tar::signature) == Some(extent.signature);
        let (bytes, skipped, is_right) = match self.shard.index.sparse(extent) {
            Some(sparse) => {
                let read_piece =
                    |at, piece: &mut _| file.read_exact_at(piece, extent.offset + at).map_err(unreadable);
                let bytes = sparse.expand_part(part, extent.size, read_piece)?;
                (bytes, 0, is_indexed(&read(header..extent.offset)?))
            }
            // The index of lines is used only for the very file that it was made from, so the stamp is enough.
            None if extent.is_line => (read(stored)?, 0, true),
            None if part.start == 0 => {
                let bytes = read(header..stored.end)?;
                let is_right = is_indexed(&bytes);
                (bytes, BLOCK as usize, is_right)
            }
            None => (read(stored)?, 0, is_indexed(&read(header..extent.offset)?)),
        };
        if is_right { Ok(Suffix { bytes, skipped }) } else { Err(changed()) }
    }
}

struct Suffix {
    bytes: Vec<u8>,
    skipped: usize,
}

impl AsRef<[u8]> for Suffix {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[self.skipped..]
    }
}
