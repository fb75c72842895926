//! Shards that are opened one by one as they are needed, for the mount.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::opener::probe;
use super::range_lru::RangeLru;
use super::{Archive, Opener, ShardSlot, Shards, open_file};
use crate::compression::Compression;
use crate::index::FileVersion;
use crate::source::{Listed, Location, Resolver};
use tarfeed_base::error::{Error, Result, guarded};

/// The shards of a source, none of which has been read.
pub struct Catalog {
    shards: Arc<Shards>,
    /// The version of each shard that is local. Asking a server for each would take too long.
    versions: Vec<Option<FileVersion>>,
    range_lru: Arc<RangeLru>,
    /// When the catalog was made, in nanoseconds since 1970.
    made: i64,
}

/// Returns a shard's slot, under a path that lasts, and its version if it is local.
fn find(location: &Location) -> Result<(ShardSlot, Option<FileVersion>)> {
    let slot = |location| ShardSlot::new(Listed { location, samples: None });
    let Location::File(name) = location else { return Ok((slot(location.clone())?, None)) };
    let path = lasting(name).map_err(|error| Error::io("open it", &error))?;
    let version = FileVersion::of(&open_file(&path)?.1);
    Ok((slot(Location::File(path))?, Some(version)))
}

impl Catalog {
    /// Lists the shards of some sources. It fails if a local shard, or the first remote one, is missing or is no file.
    pub fn new(
        mut opener: Opener,
        resolver: &Resolver,
        sources: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self> {
        let find =
            |Listed { location, .. }| find(&location).map_err(|error| error.in_shard(&location.name()));
        let (slots, versions): (Vec<_>, Vec<_>) =
            resolver.stored(sources)?.into_iter().map(find).collect::<Result<_>>()?;
        if let Some(ShardSlot { name, location: Location::Remote(object), .. }) =
            slots.iter().find(|it| it.location.is_remote())
        {
            probe(object).map_err(|error| error.in_shard(name))?;
        }
        opener.store.maps_all = true;
        opener.cache_dir = opener.cache_dir.map(|folder| lasting(&folder).unwrap_or(folder));
        let made = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        Ok(Self { shards: Shards::new(slots, opener).into(), versions, range_lru: Arc::default(), made })
    }

    /// Returns the folders that opening and reading may write to.
    pub fn cache_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.shards.opener.cache_dir.clone().into_iter().chain(crate::cache_folder::cache_root())
    }

    /// Returns how many shards there are.
    pub fn count(&self) -> usize {
        self.versions.len()
    }

    /// Returns the size of all those that are local.
    pub fn bytes(&self) -> u64 {
        self.versions.iter().flatten().map(|version| version.size()).sum()
    }

    /// Returns when a shard's file was last written, in nanoseconds since 1970. A remote one has the catalog's time.
    pub fn modified(&self, shard: usize) -> i64 {
        self.versions[shard].map_or(self.made, FileVersion::modified)
    }

    /// Returns a shard's file name, less that of its compression and one more extension. A number is no extension.
    pub fn stem(&self, shard: usize) -> &[u8] {
        let name = self.shards.list[shard].name.file_name().unwrap_or_default().as_encoded_bytes();
        let (_, content) = Compression::of_name(name);
        let dot = content.iter().rposition(|&byte| byte == b'.');
        let dot = dot.filter(|&dot| dot > 0 && content.get(dot + 1).is_some_and(u8::is_ascii_alphabetic));
        &name[..dot.unwrap_or(content.len()).min(name.len())]
    }

    /// Finds or makes a shard's index. It tries again however lately that has failed, and fails if the shard has
    /// changed since it was first opened.
    pub fn open(&self, number: usize) -> Result<Archive> {
        let shard = guarded(|| self.shards.lend(number))?;
        Ok(Archive { shards: self.shards.clone(), number, shard, range_lru: self.range_lru.clone() })
    }
}

/// Returns a path that depends neither on the working directory nor on this process's open files.
fn lasting(path: &Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    if ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start)) {
        return Ok(path.canonicalize().unwrap_or(path));
    }
    // Other links stay, since an index may be beside one.
    let Some(climb) = path.ancestors().find(|above| above.ends_with("..")) else { return Ok(path) };
    Ok(climb.canonicalize()?.join(path.strip_prefix(climb).unwrap_or(&path)))
}
