//! Where a shard or a manifest is stored.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use tarfeed_remote::{Object, Storage, Version, is_scheme, is_url};

use super::{PIPE, STDIN};
use tarfeed_base::error::{Error, Result};

/// Where a shard or a manifest is stored: in a local file or on a server.
#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Remote(Object),
}

impl Location {
    /// Parses one path or URL, with nothing in it expanded.
    pub(crate) fn of(name: &Path, storage: &Storage) -> Result<Self> {
        let Some(url) = name.to_str().filter(|text| is_url(text)) else {
            return check_no_lost_slash(name).map(|()| Self::File(name.into()));
        };
        match url.strip_prefix("file://") {
            Some(path) => Ok(Self::File(path_of_file_url(path))),
            None => storage
                .object(url)
                .map(Self::Remote)
                .map_err(|error| tarfeed_remote::failed_to("use the URL", &error)),
        }
    }

    /// Returns its name without credentials, and so fit to show.
    pub(crate) fn name(&self) -> PathBuf {
        match self {
            Self::File(_) => self.secret_name(),
            Self::Remote(object) => object.name().into(),
        }
    }

    /// Returns a name that, given as a source, names the same place again.
    pub fn secret_name(&self) -> PathBuf {
        let is_misread = |text: &str| text == STDIN || text.starts_with(PIPE) || is_url(text);
        match self {
            Self::File(path) if is_misread(&path.to_string_lossy()) => Path::new(".").join(path),
            Self::File(path) => path.clone(),
            Self::Remote(object) => object.secret_url().into(),
        }
    }

    /// Returns the same place in a form that holds wherever the working directory is moved to.
    pub(crate) fn absolute(&self) -> Result<Self> {
        match self {
            Self::File(path) => {
                std::path::absolute(path).map(Self::File).map_err(|error| Error::io("open it", &error))
            }
            Self::Remote(_) => Ok(self.clone()),
        }
    }

    /// Returns what a path leads to from this one's folder.
    pub(crate) fn beside(&self, name: &str) -> Self {
        match self {
            Self::File(path) => Self::File(path.parent().unwrap_or(path).join(name)),
            Self::Remote(object) => Self::Remote(object.beside(name)),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::Remote(_))
    }
}

/// Returns the path of a `file://` URL, with escapes decoded unless it exists as written. `Path.as_uri` writes a space
/// as `%20`, and people who put `file://` before a path do not.
fn path_of_file_url(rest: &str) -> PathBuf {
    let written = rest.strip_prefix("localhost").filter(|path| path.starts_with('/')).unwrap_or(rest);
    // What follows the last part with an escape may be a pattern, which does not exist either way.
    let has_escape =
        |path: &&Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'%'));
    if Path::new(written).ancestors().find(has_escape).is_none_or(Path::exists) {
        return written.into();
    }
    OsString::from_vec(percent_encoding::percent_decode_str(written).collect()).into()
}

/// Refuses a URL that has lost a slash. A path type makes `s3://a` into `s3:/a`. The rest is not shown, since it may
/// hold credentials.
fn check_no_lost_slash(path: &Path) -> Result<()> {
    let scheme_of = |folder: &Path| {
        let name = folder.file_name()?.to_str()?.strip_suffix(':')?;
        (is_scheme(name) && !folder.exists()).then(|| name.to_owned())
    };
    path.ancestors().skip(1).find_map(scheme_of).map_or(Ok(()), |scheme| {
        let cause = format!("a URL has only one slash after \"{scheme}:\"");
        Err(Error::usage(cause, "write two, and give a URL as a string, since a Path drops one"))
    })
}

/// A reader of an object from front to back. Its errors wrap our own.
pub(crate) struct Download(tarfeed_remote::Reader);

impl Download {
    pub(crate) fn new(object: &Object, version: Option<&Version>) -> Self {
        Self(object.reader(version))
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(inner) => io::Error::other(tarfeed_remote::failed_to("read it", inner)),
            None => error,
        })
    }
}

/// Parses the user's storage options, as `open`, `stream` and the writer take them.
pub fn storage(options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Result<Storage> {
    Storage::new(options.into_iter().map(|(name, value)| (name.into(), value.into())))
        .map_err(|error| tarfeed_remote::failed_to("use the storage options", &error))
}
