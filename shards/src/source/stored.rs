//! What a writer does with files, alike on a disk and in a bucket.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tarfeed_remote::Kind;

use super::Location;
use tarfeed_base::error::{Error, Result};

impl Location {
    /// Returns the path on its disk or in its bucket.
    pub(crate) fn path(&self) -> &[u8] {
        match self {
            Self::File(path) => path.as_os_str().as_bytes(),
            Self::Remote(object) => object.path().as_bytes(),
        }
    }

    /// Returns the place on the same disk or in the same bucket that has this [`path`](Self::path).
    pub(crate) fn with_path(&self, path: &[u8]) -> Self {
        match self {
            Self::File(_) => Self::File(OsStr::from_bytes(path).into()),
            Self::Remote(object) => Self::Remote(object.with_path(&String::from_utf8_lossy(path))),
        }
    }

    pub(crate) fn with_suffix(&self, suffix: &str) -> Self {
        self.with_path(&[self.path(), suffix.as_bytes()].concat())
    }

    /// Returns the files in its folder. A folder that does not exist has none.
    pub(crate) fn neighbours(&self) -> Result<Vec<Self>> {
        self.with_path(self.folder()).completions(false)
    }

    /// Returns the path of its folder, with the last slash.
    fn folder(&self) -> &[u8] {
        &self.path()[..self.path().iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1)]
    }

    /// Returns what has a path that begins with this one's. On a disk that is files and folders, without what is in
    /// those. In a bucket it is objects, which have no further slash unless `is_deep`.
    pub(crate) fn completions(&self, is_deep: bool) -> Result<Vec<Self>> {
        let Self::Remote(object) = self else {
            let entries = fs::read_dir(OsStr::from_bytes(self.folder())).and_then(|entries| {
                entries.map(|entry| Ok(Self::File(entry?.path()))).collect::<io::Result<Vec<_>>>()
            });
            let found = self.unless_missing("look for", entries)?.unwrap_or_default();
            return Ok(found.into_iter().filter(|entry| entry.path().starts_with(self.path())).collect());
        };
        let paths = object.list(object.path(), is_deep).map_err(|error| self.failure("look for", &error))?;
        Ok(paths.iter().map(|path| Self::Remote(object.with_path(path))).collect())
    }

    pub(crate) fn exists(&self) -> Result<bool> {
        match self {
            Self::File(path) => Ok(self.unless_missing("look for", path.symlink_metadata())?.is_some()),
            Self::Remote(_) => Ok(self.completions(false)?.iter().any(|found| found.path() == self.path())),
        }
    }

    /// Reads up to `len` bytes from its beginning.
    pub(crate) fn start(&self, len: u64) -> Result<Vec<u8>> {
        match self {
            Self::File(path) => {
                let mut bytes = Vec::new();
                let read = crate::io::open_regular(path)
                    .and_then(|(file, _)| file.take(len).read_to_end(&mut bytes));
                read.map(|_| bytes).map_err(|error| Error::io("read it", &error))
            }
            Self::Remote(object) => {
                Ok(object.start(len).map_err(|error| self.failure("read", &error))?.bytes)
            }
        }
    }

    /// Writes the file, and on a disk makes its folder too.
    pub(crate) fn write(&self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::File(path) => self.on_disk("write", in_new_folder(path, |path| fs::write(path, bytes))),
            Self::Remote(object) => object.write(bytes.into()).map_err(|error| self.failure("write", &error)),
        }
    }

    /// Deletes the file. It is no fault if there is no such file.
    pub(crate) fn delete(&self) -> Result<()> {
        match self {
            Self::File(path) => self.unless_missing("delete", fs::remove_file(path)).map(drop),
            Self::Remote(object) => object.delete().map_err(|error| self.failure("delete", &error)),
        }
    }

    /// Moves it to `target`, which is on the same disk or in the same bucket, and appears whole or not at all.
    pub(crate) fn rename_to(&self, target: &Self) -> Result<()> {
        match (self, target) {
            (Self::File(from), Self::File(to)) => {
                target.on_disk("write", in_new_folder(to, |to| fs::rename(from, to)))
            }
            (Self::Remote(from), Self::Remote(to)) => {
                from.copy_to(to).map_err(|error| target.failure("write", &error)).and_then(|()| self.delete())
            }
            _ => Err(Error::internal("a draft is not where its shard is")),
        }
    }

    fn on_disk<T>(&self, verb: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| Error::io(&format!("{verb} {:?}", self.name()), &error))
    }

    fn unless_missing<T>(&self, verb: &str, result: io::Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            other => self.on_disk(verb, other).map(Some),
        }
    }

    fn failure(&self, verb: &str, cause: &tarfeed_remote::Error) -> Error {
        let error = tarfeed_remote::failed_to(&format!("{verb} {:?}", self.name()), cause);
        let remedy = "check the credentials, which must allow a writer to list, write and delete";
        if cause.kind == Kind::Refused { Error::new(error.kind(), error.cause(), remedy) } else { error }
    }
}

/// Does `work` on `path`, once its folder exists.
pub(crate) fn in_new_folder<'a, T>(
    path: &'a Path,
    work: impl FnOnce(&'a Path) -> io::Result<T>,
) -> io::Result<T> {
    fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| work(path))
}
