//! A shard on a server, and ranges of it that are on their way.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use tarfeed_remote::{Fetch, Lane, Object, Version};

use super::kept::Kept;
use super::{Excerpt, changed};
use crate::coalesce::Coalescing;
use crate::index::Stamp;
use crate::io::Storage;
use crate::source::Download;
use crate::tar::Extent;
use tarfeed_base::error::Result;
use tarfeed_base::sync::Unpoisoned;

/// One version of an object. No byte of another is ever read.
pub struct Remote {
    pub(crate) object: Object,
    pub(crate) stamp: Stamp,
    /// `None` if any will do, for bytes that have checksums of their own.
    version: Option<Version>,
    pub(super) kept: Option<Kept>,
}

impl Remote {
    pub(super) fn new(object: &Object, version: Version) -> Self {
        Self { object: object.clone(), stamp: Stamp::of_object(&version), version: Some(version), kept: None }
    }

    pub(super) fn of_any_version(object: Object) -> Self {
        Self { object, stamp: Stamp::default(), version: None, kept: None }
    }

    /// Whether another content of the same size would be noticed.
    pub(super) fn is_versioned(&self) -> bool {
        self.version.as_ref().is_some_and(Version::is_telling) || self.stamp.size() == 0
    }

    pub(crate) fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.object
            .read(range, self.version.as_ref())
            .map_err(|error| tarfeed_remote::failed_to("read it", &error))
    }

    pub(super) fn download(&self) -> Download {
        Download::new(&self.object, self.version.as_ref())
    }

    /// Whether a member need not be fetched.
    pub fn has_kept(&self, member: usize, extent: Extent) -> bool {
        self.kept.as_ref().is_some_and(|kept| kept.announce(member, extent))
    }

    /// A member from the cache, or else from `fetch` and into the cache.
    pub(super) fn member(
        &self,
        number: usize,
        extent: Extent,
        fetch: impl FnOnce() -> Result<Excerpt>,
    ) -> Result<Excerpt> {
        if let Some(excerpt) = self.kept.as_ref().and_then(|kept| kept.read(number, extent)) {
            return Ok(excerpt);
        }
        let excerpt = fetch()?.narrowed(&extent.with_header());
        self.kept.iter().for_each(|kept| kept.write(number, extent, &excerpt));
        Ok(excerpt)
    }
}

/// A range that has been asked for. Dropping it ends the request.
pub struct Piece {
    shard: Arc<Remote>,
    pub(crate) range: Range<u64>,
    fetch: Mutex<Arc<Fetch>>,
}

impl Piece {
    /// Asks for a range, without waiting for it.
    pub fn start(lane: &Lane, shard: &Arc<Remote>, range: Range<u64>) -> Arc<Self> {
        let fetch = Mutex::new(lane.fetch(&shard.object, range.clone(), shard.version.as_ref()).into());
        Arc::new(Self { shard: shard.clone(), range, fetch })
    }

    pub(crate) fn is_of(&self, shard: &Arc<Remote>) -> bool {
        Arc::ptr_eq(&self.shard, shard)
    }

    /// Returns whether it has all of a range of this shard.
    pub fn holds(&self, shard: &Arc<Remote>, range: &Range<u64>) -> bool {
        self.is_of(shard) && self.range.start <= range.start && range.end <= self.range.end
    }

    pub(super) fn arrived(&self) -> Option<Excerpt> {
        let bytes = self.fetch.lock().unpoisoned().arrived()?;
        Some(Excerpt::new(Storage::Owned(bytes), &self.range))
    }

    pub(super) fn wait(&self) -> Result<Excerpt> {
        let first = self.fetch.lock().unpoisoned().clone();
        let bytes = match first.wait().or_else(|| self.fetch_after(&first).wait()) {
            Some(fetched) => fetched.map_err(|error| tarfeed_remote::failed_to("read it", &error))?,
            None => self.shard.read(self.range.clone())?.into(),
        };
        Ok(Excerpt::new(Storage::Owned(bytes), &self.range))
    }

    /// One new request serves all the samples of the piece.
    fn fetch_after(&self, failed: &Arc<Fetch>) -> Arc<Fetch> {
        let mut fetch = self.fetch.lock().unpoisoned();
        if Arc::ptr_eq(&fetch, failed) {
            *fetch = Lane::default()
                .fetch(&self.shard.object, self.range.clone(), self.shard.version.as_ref())
                .into();
        }
        fetch.clone()
    }
}

/// Gives the members of one sample, from pieces that were asked for ahead or by as few requests as will do.
pub(super) struct SampleReader<'a> {
    pub(super) shard: &'a Arc<Remote>,
    pub(super) pieces: &'a [Arc<Piece>],
    pub(super) last: Option<Excerpt>,
}

impl SampleReader<'_> {
    /// `later` are the members that will be asked for after this one.
    pub(super) fn read(
        &mut self,
        number: usize,
        extent: Extent,
        later: impl Iterator<Item = Extent>,
    ) -> Result<Excerpt> {
        let mut range = extent.with_header();
        if range.end > self.shard.stamp.size() {
            return Err(changed());
        }
        self.shard.member(number, extent, || {
            if let Some(piece) = self.pieces.iter().find(|piece| piece.holds(self.shard, &range)) {
                return piece.wait();
            }
            if let Some(last) = self.last.as_ref().filter(|last| last.part(&range).is_some()) {
                return Ok(last.clone());
            }
            for next in later.map(Extent::with_header).filter(|next| next.start >= extent.offset) {
                Coalescing::REMOTE.join(&mut range, &next);
            }
            Ok(self.last.insert(Excerpt::new(self.shard.read(range.clone())?.into(), &range)).clone())
        })
    }
}
