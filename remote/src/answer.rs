//! What every protocol is asked for, and what it answers.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::error::Result;

/// What tells one content of an object from another.
#[derive(Clone, PartialEq, Eq)]
pub struct Version {
    /// The size in bytes, if the server says.
    pub size: Option<u64>,
    /// The time of the last change, in seconds since 1970.
    pub modified: Option<i64>,
    /// The server's own name for the content.
    pub tag: Option<Box<str>>,
}

impl Version {
    pub(crate) fn new(size: Option<u64>, modified: Option<i64>, tag: Option<&str>) -> Self {
        Self { size, modified, tag: tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"').into()) }
    }

    /// Returns whether a new content of the same size would show.
    pub fn has_validator(&self) -> bool {
        self.tag.is_some() || self.modified.is_some()
    }

    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        let sizes_agree = self.size.zip(other.size).is_none_or(|(own, other)| own == other);
        // The caches of one server agree on tags, and not always on times.
        sizes_agree
            && self
                .tag
                .as_ref()
                .zip(other.tag.as_ref())
                .map_or(self.modified == other.modified, |(a, b)| a == b)
    }
}

/// A range of an object.
#[derive(Clone, Copy, Default)]
pub(crate) struct Part {
    pub(crate) start: u64,
    /// Where it ends, or `None` for the end of the object.
    pub(crate) end: Option<u64>,
}

impl Part {
    pub(crate) fn is_all(self) -> bool {
        self.start == 0 && self.end.is_none()
    }
}

/// The terms of one attempt.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    /// How long it may wait for the server at a stretch.
    pub(crate) timeout: Duration,
    /// The time before which no redirect is to be relied on, since attempts at it have failed.
    pub(crate) distrusts_before: Option<Instant>,
}

/// The start of a reply to a read.
pub(crate) struct Answer {
    pub(crate) version: Version,
    /// Where in the object the body begins, if it is a range.
    pub(crate) start: Option<u64>,
    pub(crate) body: BoxStream<'static, Result<Bytes>>,
}

/// Some of a listing: paths, and how to ask for more.
pub(crate) struct Page {
    pub(crate) files: Vec<String>,
    pub(crate) next: Option<String>,
}
