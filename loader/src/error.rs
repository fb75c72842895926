//! The crate's one error type: where, what, and what to do next.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense.
    Usage,
    /// A source names nothing that exists.
    NotFound,
    /// The system could not read, write or allocate.
    Io,
    /// A shard is damaged, is no tar archive, or has changed.
    Shard,
    /// One sample lacks a field or cannot be decoded.
    Sample,
    /// A GPU is missing or has failed.
    Device,
    /// The caller asked to stop.
    Interrupted,
    /// A fault in tarfeed itself.
    Internal,
}

/// An error that names its place, its cause and a remedy.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    shard: Option<PathBuf>,
    key: Option<String>,
    field: Option<String>,
    cause: String,
    remedy: String,
}

impl Error {
    /// An error with no place. For implementers of [`BatchMemory`](crate::memory::BatchMemory).
    pub fn new(kind: ErrorKind, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        let (cause, remedy) = (cause.into(), remedy.into());
        Self(Box::new(Details { kind, shard: None, key: None, field: None, cause, remedy }))
    }

    pub(crate) fn usage(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, cause, remedy)
    }

    pub(crate) fn bad_shard(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Shard, cause, remedy)
    }

    pub(crate) fn bad_sample(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Sample, cause, remedy)
    }

    pub(crate) fn internal(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, cause, "this is a fault in tarfeed, please report it")
    }

    pub(crate) fn out_of_memory(bytes: usize) -> Self {
        let remedy = "use a smaller batch_size, image size or prefetch";
        Self::new(ErrorKind::Io, format!("cannot allocate {bytes} bytes"), remedy)
    }

    /// `action` completes "cannot ...".
    pub(crate) fn io(action: &str, error: &io::Error) -> Self {
        let (kind, remedy) = match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR) => (ErrorKind::NotFound, "check the path"),
            Some(libc::EACCES | libc::EPERM | libc::EROFS) => (ErrorKind::Io, "check its permissions"),
            Some(libc::EMFILE | libc::ENFILE) => (ErrorKind::Io, "raise `ulimit -n`"),
            Some(libc::ENOSPC | libc::EDQUOT) => (ErrorKind::Io, "free some disk space"),
            Some(libc::EAGAIN | libc::ENOMEM) => {
                (ErrorKind::Io, "use fewer threads, or raise the process's limits")
            }
            _ => (ErrorKind::Io, "check the storage and try again"),
        };
        Self::new(kind, format!("cannot {action}: {error}"), remedy)
    }

    pub(crate) fn in_shard(mut self, shard: &Path) -> Self {
        self.0.shard = Some(shard.to_owned());
        self
    }

    pub(crate) fn in_sample(mut self, key: &[u8]) -> Self {
        self.0.key = Some(String::from_utf8_lossy(key).into_owned());
        self
    }

    pub(crate) fn in_field(mut self, field: &str) -> Self {
        self.0.field = Some(field.to_owned());
        self
    }

    pub(crate) fn and_also(mut self, cause: &str) -> Self {
        self.0.cause += &format!(", and {cause}");
        self
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The shard at fault, if any.
    pub fn shard(&self) -> Option<&Path> {
        self.0.shard.as_deref()
    }

    /// The key of the sample at fault, if any.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// The field at fault, if any.
    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let places = [
            self.shard().map(|shard| format!("shard {shard:?}")),
            self.key().map(|key| format!("sample {key:?}")),
            self.field().map(|field| format!("field {field:?}")),
        ];
        let place = places.into_iter().flatten().collect::<Vec<_>>().join(", ");
        if !place.is_empty() {
            write!(f, "{place}: ")?;
        }
        write!(f, "{}; {}", self.0.cause, self.0.remedy)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// Bytes from a file, fit to show in a message: quoted, escaped and not too long.
pub(crate) fn quoted(bytes: &[u8]) -> String {
    const LONGEST: usize = 200;
    let ellipsis = if bytes.len() > LONGEST { "..." } else { "" };
    format!("{:?}{ellipsis}", String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]))
}
