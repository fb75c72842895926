//! What went wrong with a request, and whether another may go better.

use std::fmt;
use std::time::Duration;

use http::StatusCode;

use tarfeed_base::redact::redacted;

/// A result whose error is [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A URL or an option makes no sense.
    Usage,
    /// There is no such object.
    NotFound,
    /// The server will not serve this request, however often it is made.
    Refused,
    /// The caller asked to stop.
    Stopped,
    /// Anything else, after all the attempts that are due.
    Failed,
}

/// What the code that made a request may do about its failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum RetryAction {
    None,
    /// Try again, after at least the pause that the server has asked for.
    Retry(Duration),
    /// The bucket may be in this region instead.
    Region(String),
    /// The credentials may have been replaced by newer ones.
    Renew,
    /// The range starts past the object's end.
    OutOfRange,
}

/// A failure, without the name of its object.
#[derive(Clone, Debug)]
pub struct Error {
    /// What sort it is.
    pub kind: Kind,
    /// What is wrong.
    pub cause: String,
    /// What to do next.
    pub remedy: &'static str,
    pub(crate) retry_action: RetryAction,
}

pub(crate) const CHECK_CREDENTIALS: &str =
    "check the credentials and the URL, or for public data set the storage option anonymous";

pub(crate) const SPARE_QUOTA: &str =
    "sign in for a larger quota, keep the data with cache_dir, or raise the storage option deadline";

impl Error {
    pub(crate) fn new(kind: Kind, cause: impl AsRef<str>, remedy: &'static str) -> Self {
        Self { kind, cause: redacted(cause.as_ref()).into_owned(), remedy, retry_action: RetryAction::None }
    }

    pub(crate) fn usage(cause: impl AsRef<str>, remedy: &'static str) -> Self {
        Self::new(Kind::Usage, cause, remedy)
    }

    pub(crate) fn transient(cause: impl AsRef<str>) -> Self {
        let remedy =
            "check the URL, the network and the server, or raise the storage options deadline and timeout";
        Self { retry_action: RetryAction::Retry(Duration::ZERO), ..Self::new(Kind::Failed, cause, remedy) }
    }

    pub(crate) fn changed() -> Self {
        let remedy = "do not replace shards that are in use; open the data again to read the new one";
        Self::new(Kind::Failed, "it was replaced on the server while it was being read", remedy)
    }

    /// Returns the error for an HTTP status. `code` is the server's own name for the fault.
    pub(crate) fn of_status(status: StatusCode, code: Option<&str>, pause: Duration) -> Self {
        let cause =
            format!("the server answered {status}{}", code.map_or(String::new(), |it| format!(" ({it})")));
        match status.as_u16() {
            400 | 403
                if matches!(
                    code,
                    Some("ExpiredToken" | "InvalidToken" | "TokenRefreshRequired" | "InvalidAccessKeyId")
                ) =>
            {
                let remedy = "check the credentials, or sign in again; those of a profile, unlike given keys, are renewed during a run";
                Self { retry_action: RetryAction::Renew, ..Self::new(Kind::Refused, cause, remedy) }
            }
            401 | 403 if code == Some("GatedRepo") => Self::new(
                Kind::Refused,
                cause,
                "ask for access on the data set's page, and sign in with `hf auth login`",
            ),
            429 => Self {
                retry_action: RetryAction::Retry(pause),
                ..Self::new(Kind::Failed, cause, SPARE_QUOTA)
            },
            404 | 410 => Self::new(Kind::NotFound, cause, "check the URL"),
            401 | 403 => Self::new(Kind::Refused, cause, CHECK_CREDENTIALS),
            416 => Self { retry_action: RetryAction::OutOfRange, ..Self::changed() },
            number
                if matches!(number, 408 | 425 | 500 | 502..=504 | 506..)
                    || matches!(
                        code,
                        Some(
                            "RequestTimeout"
                                | "Throttling"
                                | "ThrottlingException"
                                | "RequestLimitExceeded"
                                | "IDPCommunicationError"
                        )
                    ) =>
            {
                Self { retry_action: RetryAction::Retry(pause), ..Self::transient(cause) }
            }
            _ => Self::new(Kind::Refused, cause, "check the URL and the storage options"),
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.retry_action, RetryAction::Retry(_))
    }
}

/// Turns a failure into the error that users see. `action` completes "cannot ...".
pub fn failed_to(action: &str, error: &Error) -> tarfeed_base::error::Error {
    use tarfeed_base::error::{Error, ErrorKind};
    let kind = match error.kind {
        Kind::Usage => return Error::usage(&error.cause, error.remedy),
        Kind::Stopped => return Error::stopped(),
        Kind::NotFound => ErrorKind::NotFound,
        Kind::Refused | Kind::Failed => ErrorKind::Io,
    };
    Error::new(kind, format!("cannot {action}: {}", error.cause), error.remedy)
}

/// Returns an error and all that led to it.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.remedy)
    }
}

impl std::error::Error for Error {}

/// Turns the failure of a connection into an error.
pub(crate) fn broken(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let cause = causes(&error).last().map(ToString::to_string).unwrap_or_default();
    if error.is_builder() {
        Error::new(
            Kind::Refused,
            format!("it cannot be requested ({cause})"),
            "check the URL and the storage options",
        )
    } else if cause.contains("certificate") {
        let remedy = "install ca-certificates, or name the server's authority in SSL_CERT_FILE";
        Error::new(Kind::Refused, format!("the server is not trusted ({cause})"), remedy)
    } else {
        Error::transient(format!(
            "the connection {} ({cause})",
            if error.is_connect() { "failed" } else { "broke" }
        ))
    }
}
