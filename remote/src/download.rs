//! Reads part of an object through any number of broken connections.
//!
//! Invariant: all bytes of a download are of one version of the object.

use std::io::{self, Read};
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;

use crate::answer::{Answer, Attempt, Part, Version};
use crate::error::{Error, Kind, Result, RetryAction};
use crate::object::Object;
use crate::retry::{Retry, within};
use crate::runtime::{block_on, check_cancelled};

/// The lowest rate of a connection, in bytes a second. One that is slower for as long as the timeout is made anew.
const SLOWEST: f64 = 1024.0;

/// The beginning of an object, and what its server can do.
pub struct Start {
    /// The first bytes. They are fewer than were asked for only if the object has no more.
    pub bytes: Vec<u8>,
    /// The object's version.
    pub version: Version,
    /// Whether [`Object::read`] will work.
    pub has_ranges: bool,
}

impl Object {
    /// Reads up to `len` bytes from its beginning.
    pub fn start(&self, len: u64) -> Result<Start> {
        check_cancelled()?;
        block_on(Download::start(self, len))
    }

    /// Reads exactly `range`, of just this version if one is given.
    pub fn read(&self, range: Range<u64>, version: Option<&Version>) -> Result<Vec<u8>> {
        check_cancelled()?;
        block_on(Download::range(self, range, version, Vec::new()))
    }

    /// Returns a reader of all of this version, or else of the one that is there at the first read.
    pub fn reader(&self, version: Option<&Version>) -> Reader {
        Reader::new(Download::new(self, Part::default(), version))
    }
}

/// One read of an object, which goes on where a connection broke.
pub(crate) struct Download {
    object: Object,
    retry: Retry,
    progress: Progress,
}

#[derive(Default)]
struct Progress {
    /// What is still to come.
    left: Part,
    version: Option<Version>,
    /// The open reply, with where in the object its next byte is.
    body: Option<(BoxStream<'static, Result<Bytes>>, u64)>,
    has_ranges: bool,
    has_delivered: bool,
    pace: Pace,
}

/// How fast a body comes, counting only the time that is spent waiting for it.
#[derive(Default)]
struct Pace {
    waited: Duration,
    bytes: u64,
    /// For how long it has been too slow.
    slow_for: Duration,
}

impl Pace {
    /// Counts a chunk, and returns whether that ends a `period` which was too slow.
    fn drips(&mut self, bytes: u64, waited: Duration, period: Duration) -> bool {
        (self.waited, self.bytes) = (self.waited + waited, self.bytes + bytes);
        if self.waited < period {
            return false;
        }
        let is_slow = (self.bytes as f64) < SLOWEST * self.waited.as_secs_f64();
        *self = Self {
            slow_for: if is_slow { self.slow_for + self.waited } else { Duration::ZERO },
            ..Self::default()
        };
        is_slow
    }
}

impl Download {
    pub(crate) fn new(object: &Object, left: Part, version: Option<&Version>) -> Self {
        let progress = Progress { left, version: version.cloned(), ..Progress::default() };
        Self { object: object.clone(), retry: Retry::default(), progress }
    }

    /// Returns the next chunk, or `None` at the end.
    async fn next(&mut self) -> Result<Option<Bytes>> {
        let Self { object, retry, progress } = self;
        loop {
            if let Some(chunk) = retry.attempt(object, |attempt| progress.advance(object, attempt)).await? {
                return Ok(chunk);
            }
        }
    }

    async fn collect(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let Part { start, end } = self.progress.left;
        let len = end.map_or(0, |end| end - start) as usize;
        bytes.try_reserve_exact(len).map_err(|_| {
            Error::new(Kind::Failed, format!("cannot allocate {len} bytes"), "free some memory")
        })?;
        while let Some(chunk) = self.next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    /// Reads exactly these bytes into `buffer`, which is empty.
    pub(crate) async fn range(
        object: &Object,
        range: Range<u64>,
        version: Option<&Version>,
        buffer: Vec<u8>,
    ) -> Result<Vec<u8>> {
        let bytes = Self::new(object, Part { start: range.start, end: Some(range.end) }, version)
            .collect(buffer)
            .await?;
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(Error::changed()) }
    }

    pub(crate) async fn start(object: &Object, len: u64) -> Result<Start> {
        let mut download = Self::new(object, Part { start: 0, end: Some(len) }, None);
        let (bytes, empty) = match download.collect(Vec::new()).await {
            Err(error) if error.retry_action == RetryAction::OutOfRange => (Vec::new(), true),
            other => (other?, false),
        };
        let Progress { version, has_ranges, .. } = download.progress;
        let version = version.filter(|_| !empty).unwrap_or(Version::new(Some(0), None, None));
        Ok(Start { has_ranges: has_ranges && version.size.is_some() || bytes.is_empty(), bytes, version })
    }
}

impl Progress {
    /// Returns at least a byte, or `None` at the end.
    async fn advance(&mut self, object: &Object, attempt: Attempt) -> Result<Option<Bytes>> {
        let (Attempt { timeout, .. }, options) = (attempt, object.options());
        let size = self.version.as_ref().and_then(|version| version.size);
        if self.left.end.into_iter().chain(size).min().is_some_and(|end| self.left.start >= end) {
            return Ok(None);
        }
        if self.pace.slow_for > options.deadline {
            let cause = format!(
                "the server has sent less than 1 KiB a second for {:.0} s",
                self.pace.slow_for.as_secs_f32()
            );
            return Err(Error { retry_action: RetryAction::None, ..Error::transient(cause) });
        }
        // If this fails or is dropped, the next attempt makes a new request.
        let (mut body, mut at) = match self.body.take() {
            Some(open) => open,
            None => within(timeout, self.connect(object, attempt)).await?,
        };
        let (started, began_at) = (Instant::now(), at);
        while let Some(mut chunk) = within(timeout, async { body.next().await.transpose() }).await? {
            let (start, len) = (at, chunk.len() as u64);
            at += len;
            chunk.truncate(self.left.end.map_or(len, |end| end.saturating_sub(start).min(len)) as usize);
            chunk.advance(self.left.start.saturating_sub(start).min(chunk.len() as u64) as usize);
            if !chunk.is_empty() {
                self.left.start += chunk.len() as u64;
                let can_resume = self.version.as_ref().is_some_and(Version::has_validator);
                let is_given_up =
                    self.pace.drips(at - began_at, started.elapsed(), options.timeout) && can_resume;
                (self.body, self.has_delivered) = (Some((body, at)).filter(|_| !is_given_up), true);
                return Ok(Some(chunk));
            }
        }
        let size = self.version.as_ref().and_then(|version| version.size);
        if at < self.left.start || size.is_some_and(|size| at < size) {
            return Err(Error::transient("the server's answer ended early"));
        }
        self.left.end = Some(self.left.start);
        Ok(None)
    }

    async fn connect(
        &mut self,
        object: &Object,
        attempt: Attempt,
    ) -> Result<(BoxStream<'static, Result<Bytes>>, u64)> {
        if self.has_delivered && self.version.as_ref().is_some_and(|version| !version.has_validator()) {
            let cause =
                "the connection broke, and the server does not say which version of it the rest would be of";
            return Err(Error::new(Kind::Failed, cause, "use a server that sends ETag or Last-Modified"));
        }
        let Answer { version, start, body } = object.get(self.left, attempt).await?;
        if !self.version.get_or_insert_with(|| version.clone()).agrees_with(&version) {
            return Err(Error::changed());
        }
        self.has_ranges = start.is_some();
        match start.unwrap_or(0) {
            start if start > self.left.start => {
                Err(Error::transient("the server sent another range than was asked for"))
            }
            start => Ok((body, start)),
        }
    }
}

/// A reader of all of an object, from front to back. Its errors wrap an [`Error`].
pub struct Reader {
    download: Download,
    chunk: Bytes,
}

impl Reader {
    pub(crate) fn new(download: Download) -> Self {
        Self { download, chunk: Bytes::new() }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            self.chunk = block_on(self.download.next()).map_err(io::Error::other)?.unwrap_or_default();
        }
        let count = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
