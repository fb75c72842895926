//! The crate's one error type: where, what, and what to do next.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::escape::escaped;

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
    /// A stream has met links or scattered members, which only an indexed dataset can read.
    NeedsIndex,
    /// One sample lacks a field or cannot be decoded.
    Sample,
    /// The samples of a batch do not go together.
    Batch,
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
    source: Option<Cause>,
}

type Cause = std::sync::Arc<dyn std::error::Error + Send + Sync>;

impl Error {
    /// Returns an error with no place. In a stage, the kind [`ErrorKind::Sample`] marks the sample as bad.
    pub fn new(kind: ErrorKind, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        // Other people's words end up here: a library's, a server's, or those of the user's function.
        let cause = escaped(crate::redact::redacted(&cause.into()).as_bytes());
        let remedy = escaped(remedy.into().as_bytes());
        Self(Box::new(Details { kind, shard: None, key: None, field: None, cause, remedy, source: None }))
    }

    /// Keeps the error that led to this one.
    #[must_use]
    pub fn because_of(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(std::sync::Arc::new(source));
        self
    }

    /// Returns the error for an argument that makes no sense.
    #[doc(hidden)]
    pub fn usage(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, cause, remedy)
    }

    /// Returns the error for a shard that cannot be used.
    #[doc(hidden)]
    pub fn bad_shard(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Shard, cause, remedy)
    }

    /// Returns the error for a shard whose bytes are wrong.
    #[doc(hidden)]
    pub fn damaged(cause: impl Into<String>) -> Self {
        Self::bad_shard(cause, "fetch or write the shard again")
    }

    /// Returns the error for work that was cancelled.
    #[doc(hidden)]
    pub fn stopped() -> Self {
        Self::new(ErrorKind::Interrupted, "reading was stopped", "start it again")
    }

    /// Returns the error for one sample, which `on_error` may pass over.
    #[doc(hidden)]
    pub fn bad_sample(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(ErrorKind::Sample, cause, remedy)
    }

    /// Returns the error for a fault in tarfeed itself.
    #[doc(hidden)]
    pub fn internal(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Internal, cause, "this is a fault in tarfeed, please report it")
    }

    /// Returns the error for an allocation that failed, which nothing passes over.
    #[doc(hidden)]
    pub fn out_of_memory(bytes: usize) -> Self {
        let remedy =
            "give the process more memory, or use a smaller batch_size, image size, prefetch or threads";
        Self::new(ErrorKind::Io, format!("cannot allocate {bytes} bytes"), remedy)
    }

    /// Returns the error that one of our own readers has wrapped.
    #[doc(hidden)]
    pub fn inside(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }

    /// Returns the error for a failed I/O operation. `action` completes "cannot ...".
    #[doc(hidden)]
    pub fn io(action: &str, error: &io::Error) -> Self {
        if let Some(wrapped) = Self::inside(error) {
            return wrapped.clone();
        }
        let (kind, remedy) = match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENOTDIR) => (ErrorKind::NotFound, "check the path"),
            Some(libc::EACCES | libc::EPERM | libc::EROFS) => (ErrorKind::Io, "check its permissions"),
            Some(libc::EMFILE | libc::ENFILE) => (ErrorKind::Io, "raise `ulimit -n`"),
            Some(libc::ENOSPC | libc::EDQUOT) => (ErrorKind::Io, "free some disk space"),
            Some(libc::EFBIG) => (ErrorKind::Io, "write smaller shards, or raise `ulimit -f`"),
            Some(libc::EAGAIN | libc::ENOMEM) => {
                (ErrorKind::Io, "use fewer threads, or raise the process's limits")
            }
            _ if error.kind() == io::ErrorKind::OutOfMemory => {
                (ErrorKind::Io, "give the process more memory")
            }
            _ => (ErrorKind::Io, "check the storage and try again"),
        };
        Self::new(kind, format!("cannot {action}: {error}"), remedy)
    }

    /// Names the shard at fault.
    #[doc(hidden)]
    pub fn in_shard(mut self, shard: &Path) -> Self {
        self.0.shard = Some(shard.to_owned());
        self
    }

    /// Names the manifest at fault.
    #[doc(hidden)]
    pub fn in_manifest(mut self, manifest: &Path) -> Self {
        self.0.cause = format!("manifest {manifest:?}: {}", self.0.cause);
        self
    }

    /// Names the sample at fault.
    #[doc(hidden)]
    pub fn in_sample(mut self, key: &[u8]) -> Self {
        self.0.key = Some(String::from_utf8_lossy(key).into_owned());
        self
    }

    /// Names the field at fault.
    #[doc(hidden)]
    pub fn in_field(mut self, field: &str) -> Self {
        self.0.field = Some(field.to_owned());
        self
    }

    /// Begins the cause with what it is about.
    #[doc(hidden)]
    pub fn about(mut self, subject: &str) -> Self {
        self.0.cause = format!("in {subject}, {}", self.0.cause);
        self
    }

    /// Adds to the cause.
    #[doc(hidden)]
    pub fn and_also(mut self, cause: &str) -> Self {
        self.0.cause += &format!(", and {cause}");
        self
    }

    /// Returns the same fault, as one that fails its step and that no `on_error` passes over.
    #[doc(hidden)]
    pub fn of_batch(mut self) -> Self {
        self.0.kind = ErrorKind::Batch;
        self
    }

    /// Returns whether this is damage that `on_error="skip"` may pass over, as opposed to a failure to read.
    #[doc(hidden)]
    pub fn is_damage(&self) -> bool {
        self.kind() == ErrorKind::Shard
    }

    /// Returns what is wrong, without the place and the remedy.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// Returns what sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the shard at fault, if any.
    pub fn shard(&self) -> Option<&Path> {
        self.0.shard.as_deref()
    }

    /// Returns the key of the sample at fault, if any.
    pub fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// Returns the field at fault, if any.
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}

/// Refuses a setting that is not from 1 to `most`.
pub fn check_range(name: &str, value: usize, most: usize) -> Result<usize> {
    if (1..=most).contains(&value) {
        return Ok(value);
    }
    Err(Error::usage(format!("{name} is {value}"), format!("give a number from 1 to {most}")))
}

/// Runs `work`, and turns a panic into an error.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    caught(work).unwrap_or_else(|message| Err(Error::internal(format!("a worker panicked ({message})"))))
}

/// Runs a decoder. What makes it panic is the file, so that is a bad sample.
pub fn decoding<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    caught(work).unwrap_or_else(|message| Err(unreadable(format!("its decoder failed on it ({message})"))))
}

/// Returns the error for a sample whose bytes are at fault, so that no setting would help.
pub fn unreadable(cause: impl Into<String>) -> Error {
    Error::bad_sample(cause, "replace or remove the sample")
}

/// Returns the result of `work`, or the message of its panic.
fn caught<T>(work: impl FnOnce() -> T) -> std::result::Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message").into()
    })
}

/// Returns bytes from a file, fit to show in a message: quoted, escaped and not too long.
pub fn quoted(bytes: &[u8]) -> String {
    const LONGEST: usize = 200;
    let ellipsis = if bytes.len() > LONGEST { "..." } else { "" };
    format!("{:?}{ellipsis}", String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decoders_panic_is_a_bad_sample_and_any_other_is_our_fault() {
        let past_the_end = || Ok(std::hint::black_box(&[0_u8; 4][..])[20]);
        let error = guarded(|| decoding(past_the_end)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Sample && error.cause().contains("index out of bounds"),
            "{error}"
        );
        assert_eq!(guarded(past_the_end).unwrap_err().kind(), ErrorKind::Internal);
    }
}
