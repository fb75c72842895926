//! A shard on a server, and ranges of it that are on their way.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use tarfeed_remote::{Fetch, Object, RequestLimiter, Version};

use super::byte_source::ByteSource;
use super::member_cache::CachedMembers;
use super::{ShardBytes, changed};
use crate::coalesce::Coalescing;
use crate::index::FileVersion;
use crate::io::Storage;
use crate::source::Download;
use crate::tar::Extent;
use tarfeed_base::error::Result;
use tarfeed_base::sync::Unpoisoned;

/// One version of an object. No byte of another is ever read.
pub struct Remote {
    pub(crate) object: Object,
    pub(crate) file_version: FileVersion,
    /// The version that reads insist on, or `None` if any will do, for bytes that have checksums of their own.
    version: Option<Version>,
    pub(super) cached: Option<CachedMembers>,
}

impl ByteSource for Remote {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.object
            .read(range, self.version.as_ref())
            .map_err(|error| tarfeed_remote::failed_to("read it", &error))
    }
}

impl Remote {
    pub(super) fn new(object: &Object, version: Version) -> Self {
        Self {
            object: object.clone(),
            file_version: FileVersion::of_object(&version),
            version: Some(version),
            cached: None,
        }
    }

    pub(super) fn of_any_version(object: Object) -> Self {
        Self { object, file_version: FileVersion::default(), version: None, cached: None }
    }

    /// Returns whether another content of the same size would be noticed.
    pub(super) fn is_versioned(&self) -> bool {
        self.version.as_ref().is_some_and(Version::has_validator) || self.file_version.size() == 0
    }

    pub(super) fn download(&self) -> Download {
        Download::new(&self.object, self.version.as_ref())
    }

    /// Returns whether a member need not be fetched.
    pub fn has_cached(&self, member: usize, extent: Extent) -> bool {
        self.cached.as_ref().is_some_and(|cached| cached.announce(member, extent))
    }

    /// Returns a member from the cache, or else from `fetch` and into the cache.
    pub(super) fn member(
        &self,
        number: usize,
        extent: Extent,
        fetch: impl FnOnce() -> Result<ShardBytes>,
    ) -> Result<ShardBytes> {
        if let Some(shard_bytes) = self.cached.as_ref().and_then(|cached| cached.read(number, extent)) {
            return Ok(shard_bytes);
        }
        let shard_bytes = fetch()?.narrowed(&extent.with_header());
        self.cached.iter().for_each(|cached| cached.write(number, extent, &shard_bytes));
        Ok(shard_bytes)
    }
}

/// A range that has been asked for. Dropping it ends the request.
pub struct RangeRequest {
    shard: Arc<Remote>,
    pub(crate) range: Range<u64>,
    fetch: Mutex<Arc<Fetch>>,
}

impl RangeRequest {
    /// Asks for a range, without waiting for it.
    pub fn start(limiter: &RequestLimiter, shard: &Arc<Remote>, range: Range<u64>) -> Arc<Self> {
        let fetch = Mutex::new(limiter.fetch(&shard.object, range.clone(), shard.version.as_ref()).into());
        Arc::new(Self { shard: shard.clone(), range, fetch })
    }

    pub(crate) fn is_of(&self, shard: &Arc<Remote>) -> bool {
        Arc::ptr_eq(&self.shard, shard)
    }

    /// Returns whether it has all of a range of this shard.
    pub fn holds(&self, shard: &Arc<Remote>, range: &Range<u64>) -> bool {
        self.is_of(shard) && self.range.start <= range.start && range.end <= self.range.end
    }

    pub(super) fn arrived(&self) -> Option<ShardBytes> {
        let bytes = self.fetch.lock().unpoisoned().arrived()?;
        Some(ShardBytes::new(Storage::Owned(bytes), &self.range))
    }

    pub(super) fn wait(&self) -> Result<ShardBytes> {
        let first = self.fetch.lock().unpoisoned().clone();
        let bytes = match first.wait().or_else(|| self.fetch_after(&first).wait()) {
            Some(fetched) => fetched.map_err(|error| tarfeed_remote::failed_to("read it", &error))?,
            None => self.shard.read(self.range.clone())?.into(),
        };
        Ok(ShardBytes::new(Storage::Owned(bytes), &self.range))
    }

    /// Returns the fetch that replaces a failed one. One new fetch serves all the samples of the range request.
    fn fetch_after(&self, failed: &Arc<Fetch>) -> Arc<Fetch> {
        let mut fetch = self.fetch.lock().unpoisoned();
        if Arc::ptr_eq(&fetch, failed) {
            *fetch = RequestLimiter::default()
                .fetch(&self.shard.object, self.range.clone(), self.shard.version.as_ref())
                .into();
        }
        fetch.clone()
    }
}

/// A reader of one sample's members, from range requests that were made ahead or by as few new ones as will do.
pub(super) struct SampleReader<'a> {
    pub(super) shard: &'a Arc<Remote>,
    pub(super) requests: &'a [Arc<RangeRequest>],
    pub(super) last: Option<ShardBytes>,
}

impl SampleReader<'_> {
    /// Returns a member's bytes. `later` are the members that will be asked for after this one.
    pub(super) fn read(
        &mut self,
        number: usize,
        extent: Extent,
        later: impl Iterator<Item = Extent>,
    ) -> Result<ShardBytes> {
        let mut range = extent.with_header();
        if range.end > self.shard.file_version.size() {
            return Err(changed());
        }
        self.shard.member(number, extent, || {
            if let Some(request) = self.requests.iter().find(|request| request.holds(self.shard, &range)) {
                return request.wait();
            }
            if let Some(last) = self.last.as_ref().filter(|last| last.part(&range).is_some()) {
                return Ok(last.clone());
            }
            for next in later.map(Extent::with_header).filter(|next| next.start >= extent.offset) {
                Coalescing::REMOTE.join(&mut range, &next);
            }
            Ok(self.last.insert(ShardBytes::read(&**self.shard, &range)?).clone())
        })
    }
}
