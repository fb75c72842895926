//! Finds the index of a remote shard in the user's cache or beside it, or makes one.

use std::io::Read;
use std::path::PathBuf;

use tarfeed_remote::{Kind, Object};

use super::fit::ReadRange;
use super::{FileVersion, INDEX_MAGIC, INDEX_SUFFIX, Index, IndexOrigin, Store, format};
use tarfeed_base::error::{Error, Result};

impl Store {
    /// Does what [`Store::index`] does, for a remote shard.
    pub(crate) fn remote_index(
        &self,
        (shard, file_version, read): (&Object, FileVersion, ReadRange),
        variant: &str,
        write_beside: bool,
        scan: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<(Index, IndexOrigin)> {
        let write_beside = write_beside && variant.is_empty();
        let beside = object_beside(shard);
        let cached = self.cache.path(shard.identity().as_bytes(), variant);
        let from_cache = || match cached.as_ref().and_then(|path| self.load(path)) {
            Some(index) if index.is_current(file_version, read)? => Ok::<_, Error>(Some(index)),
            _ => Ok(None),
        };
        if write_beside {
            beside.check_writable().map_err(|error| unwritten(&beside, &error))?;
        } else if let Some(index) = from_cache()? {
            return Ok((index, IndexOrigin::Cache));
        }
        match variant.is_empty().then(|| fetch(&beside)).transpose()?.flatten() {
            Some(index) if index.is_current(file_version, read)? => {
                return Ok((self.kept_as(cached, index), IndexOrigin::Beside));
            }
            Some(stale) if write_beside => stale.warn_of_replacement(&beside.name()),
            Some(index) => {
                if let Some(index) = index.into_copied(file_version, 1, read)? {
                    // Not under the shard's name, or a wrong one would outlast its correction.
                    let by_content = self.cache.path(index.storage.bytes(), "");
                    return Ok((
                        Index { is_copied: true, ..self.kept_as(by_content, index) },
                        IndexOrigin::Beside,
                    ));
                }
            }
            None => {}
        }
        let (index, origin) = match from_cache()? {
            Some(index) => (index, IndexOrigin::Cache),
            None => (self.kept_as(cached, Index::of_new(scan()?)?), IndexOrigin::Scan),
        };
        if write_beside {
            // A cached index may list seek points, and does not hold them.
            let plain =
                index.with_seek_points(&[]).ok_or_else(|| Error::internal("a new index is unreadable"))?;
            upload_beside(shard, plain)?;
        }
        Ok((index, origin))
    }

    /// Saves an index in the cache and returns that copy, if it can. Mapped from the cache, an index is shared by the
    /// ranks of a machine and can be paged out.
    fn kept_as(&self, path: Option<PathBuf>, index: Index) -> Index {
        let Some(path) = path else { return index };
        let same = || self.load(&path).filter(|kept| kept.storage.bytes() == index.storage.bytes());
        same().or_else(|| self.save(&path, index.storage.bytes()).then(same)?).unwrap_or(index)
    }
}

pub(crate) fn upload_beside(shard: &Object, index: Vec<u8>) -> Result<()> {
    let beside = object_beside(shard);
    beside.write(index).map_err(|error| unwritten(&beside, &error))?;
    // The cache is asked first, and its copy may lack seek points.
    _ = Store::default().cache.path(shard.identity().as_bytes(), "").map(std::fs::remove_file);
    Ok(())
}

fn unwritten(index: &Object, cause: &tarfeed_remote::Error) -> Error {
    let error = tarfeed_remote::failed_to(&format!("write {:?}", index.name()), cause);
    let remedy = "if you can only read these shards, give --manifest FILE.json --only-manifest";
    match cause.kind {
        Kind::Usage | Kind::Refused => Error::new(error.kind(), error.cause(), remedy),
        _ => error,
    }
}

pub(crate) fn object_beside(shard: &Object) -> Object {
    shard.with_path(&format!("{}{INDEX_SUFFIX}", shard.path()))
}

/// Fetches an index, or returns `None` if it is missing, refused or unsound. A bucket that may not be listed, or a URL
/// that was signed for the shard alone, refuses what is not there.
fn fetch(index: &Object) -> Result<Option<Index>> {
    let (mut reader, mut bytes) = (index.reader(None), Vec::new());
    // Some servers give a page, or the shard itself, for any name.
    let read = reader.by_ref().take(format::HEAD_BYTES).read_to_end(&mut bytes).and_then(|head| {
        let len = if bytes.starts_with(&INDEX_MAGIC) { format::loaded_len(&bytes) } else { 0 };
        bytes.truncate(len.min(head as u64) as usize);
        reader.take(len.saturating_sub(head as u64)).read_to_end(&mut bytes)
    });
    let Err(error) = read else { return Ok(Index::new(bytes.into())) };
    let action = format!("read {:?}", index.name());
    match error.get_ref().and_then(|inner| inner.downcast_ref::<tarfeed_remote::Error>()) {
        Some(error) if matches!(error.kind, Kind::NotFound | Kind::Refused) => Ok(None),
        Some(error) => Err(tarfeed_remote::failed_to(&action, error)),
        None => Err(Error::io(&action, &error)),
    }
}
