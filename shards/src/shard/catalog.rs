//! Shards that are opened one by one as they are needed, for the mount.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::archive::version_now;
use super::list::OPEN_WHEN_OVERFLOWING;
use super::opener::probe;
use super::range_lru::RangeLru;
use super::{Archive, Opener, ShardLocation, open_file};
use crate::compression::Compression;
use crate::index::{self, FileVersion};
use crate::io::OpenFiles;
use crate::source::{Listed, Location, Resolver};
use tarfeed_base::error::{Error, Result, guarded};

/// The shards of a source, none of which has been read.
pub struct Catalog {
    opener: Opener,
    shards: Vec<CatalogEntry>,
    plain: Arc<OpenFiles>,
    /// The open unpacked copies. Which copies the cache will delete is not known ahead, so only a few are kept open.
    unpacked: Arc<OpenFiles>,
    range_lru: Arc<RangeLru>,
    /// When the catalog was made, in nanoseconds since 1970.
    made: i64,
}

struct CatalogEntry {
    name: Arc<Path>,
    /// Where it is, as an absolute path or a URL, since the working directory may change.
    location: Location,
    /// The file version, if it is local. Asking a server for each would take too long.
    file_version: Option<FileVersion>,
}

impl CatalogEntry {
    fn find(location: &Location) -> Result<Self> {
        let Location::File(name) = location else {
            return Ok(Self { name: location.name().into(), location: location.clone(), file_version: None });
        };
        let path = lasting(name).map_err(|error| Error::io("open it", &error))?;
        let file_version = Some(FileVersion::of(&open_file(&path)?.1));
        Ok(Self { name: path.as_path().into(), location: Location::File(path), file_version })
    }
}

impl Catalog {
    /// Lists the shards of some sources. It fails if a local shard, or the first remote one, is missing or is no file.
    pub fn new(
        mut opener: Opener,
        resolver: &Resolver,
        sources: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self> {
        let find = |Listed { location, .. }| {
            CatalogEntry::find(&location).map_err(|error| error.in_shard(&location.name()))
        };
        let shards: Vec<_> = resolver.stored(sources)?.into_iter().map(find).collect::<Result<_>>()?;
        if let Some(CatalogEntry { name, location: Location::Remote(object), .. }) =
            shards.iter().find(|it| it.location.is_remote())
        {
            probe(object).map_err(|error| error.in_shard(name))?;
        }
        opener.store.maps_all = true;
        opener.cache_dir = opener.cache_dir.map(|folder| lasting(&folder).unwrap_or(folder));
        let [plain, unpacked] = [shards.len(); 2].map(OpenFiles::new).map(Arc::new);
        unpacked.limit_to(OPEN_WHEN_OVERFLOWING);
        let made = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        Ok(Self { opener, shards, plain, unpacked, range_lru: Arc::default(), made })
    }

    /// Returns the folders that opening and reading may write to.
    pub fn cache_folders(&self) -> impl Iterator<Item = PathBuf> {
        self.opener.cache_dir.clone().into_iter().chain(index::cache_root())
    }

    /// Returns how many shards there are.
    pub fn count(&self) -> usize {
        self.shards.len()
    }

    /// Returns the size of all those that are local.
    pub fn bytes(&self) -> u64 {
        self.shards.iter().filter_map(|shard| shard.file_version).map(FileVersion::size).sum()
    }

    /// Returns when a shard's file was last written, in nanoseconds since 1970. A remote one has the catalog's time.
    pub fn modified(&self, shard: usize) -> i64 {
        self.shards[shard].file_version.map_or(self.made, FileVersion::modified)
    }

    /// Returns a shard's file name, less that of its compression and one more extension. A number is no extension.
    pub fn stem(&self, shard: usize) -> &[u8] {
        let name = self.shards[shard].name.file_name().unwrap_or_default().as_encoded_bytes();
        let (_, content) = Compression::of_name(name);
        let dot = content.iter().rposition(|&byte| byte == b'.');
        let dot = dot.filter(|&dot| dot > 0 && content.get(dot + 1).is_some_and(u8::is_ascii_alphabetic));
        &name[..dot.unwrap_or(content.len()).min(name.len())]
    }

    /// Finds or makes a shard's index.
    pub fn open(&self, number: usize) -> Result<Archive> {
        let CatalogEntry { name, location, file_version } = &self.shards[number];
        let before =
            file_version.map(|_| version_now(name).map_err(|error| error.in_shard(name))).transpose()?;
        let shard = guarded(|| self.opener.open(name, location, &drop))?;
        let file_version = if let ShardLocation::Remote(remote) = &shard.stored_at {
            remote.file_version
        } else {
            before.unwrap_or_default()
        };
        let files = if shard.compressed.is_some() { &self.unpacked } else { &self.plain }.clone();
        Ok(Archive { shard, number, file_version, files, range_lru: self.range_lru.clone() })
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
