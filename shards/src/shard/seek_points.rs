//! Finds the seek points of every JPEG in some shards, and stores them in the indexes beside those.

use std::ops::Range;
use std::sync::Arc;

use super::byte_source::ByteSource;
use super::{Shard, ShardBytes, ShardLocation};
use crate::index;
use crate::tar::Extent;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::threads;

/// What finds the seek points of one kind of file. Each thread has its own.
pub trait SeekPointFinder: Default {
    /// The bytes that such a file begins with.
    const MAGIC: &[u8];

    /// Returns whether a member is worth reading, or `None` if only its first bytes can tell.
    fn may_apply(field: &str, size: u64) -> Option<bool>;

    /// Returns the seek points of a file, if it can have any.
    fn find(&mut self, file: &[u8]) -> Option<Vec<u8>>;
}

/// How many pictures have seek points, and the bytes of those.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct SeekPointTotals {
    pub pictures: u64,
    pub bytes: u64,
}

impl SeekPointTotals {
    fn of(sizes: impl Iterator<Item = u64>) -> Self {
        let sizes = sizes.filter(|&size| size > 0);
        sizes.fold(Self::default(), |sum, size| Self { pictures: sum.pictures + 1, bytes: sum.bytes + size })
    }
}

/// Finds and stores a shard's seek points, unless it has sound ones, and returns their totals. `shard` was opened so
/// that its index is beside it. `progress` is told of each member's bytes, on any thread.
pub fn add_seek_points<F: SeekPointFinder>(
    shard: &Shard,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<SeekPointTotals> {
    let members = 0..shard.index.member_count();
    if shard.has_sound_seek_points() {
        let ranges = members.filter_map(|member| shard.index.seek_points(member));
        return Ok(SeekPointTotals::of(ranges.map(|range| range.end - range.start)));
    }
    let found = shard.find_seek_points::<F>(progress).map_err(|error| error.in_shard(&shard.name))?;
    let total = SeekPointTotals::of(found.iter().map(|points| points.len() as u64));
    if total.pictures > 0 {
        let bytes = shard.index.with_seek_points(&found);
        shard.check_index()?;
        let bytes = bytes.ok_or_else(|| Error::internal("an index in use is unreadable"))?;
        match &shard.stored_at {
            ShardLocation::File(path) => index::write_beside(path, &bytes)?,
            ShardLocation::Remote(remote) => index::upload_beside(&remote.object, bytes)?,
        }
    }
    Ok(total)
}

impl Shard {
    fn has_sound_seek_points(&self) -> bool {
        let bytes = self.index.all_seek_points().and_then(|range| match &self.stored_at {
            ShardLocation::File(_) => self.open_index().ok()?.read(range).ok(),
            ShardLocation::Remote(_) => self.remote_index()?.read(range).ok(),
        });
        bytes.is_some_and(|bytes| self.index.has_seek_points_like(&bytes))
    }

    /// Returns the seek points of each member, which are empty if it has none.
    fn find_seek_points<F: SeekPointFinder>(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<Vec<Vec<u8>>> {
        let source = once_cell::sync::OnceCell::<Arc<dyn ByteSource>>::new();
        let open = || {
            Ok::<_, Error>(match self.ranged() {
                Some(remote) => remote.clone() as Arc<dyn ByteSource>,
                None => Arc::new(self.reopen()?),
            })
        };
        let read = |range: &Range<u64>| ShardBytes::read(&**source.get_or_try_init(open)?, range);
        let work = |finder: &mut F, member| {
            let Some((name, extent)) = self.index.member(member) else { return Ok(Vec::new()) };
            let points = self.seek_points_of((name, extent), read, finder);
            progress(extent.size);
            points
                .map(Option::unwrap_or_default)
                .map_err(|error| self.locate(error, self.index.sample_of(member), Some(name)))
        };
        let threads = if self.ranged().is_some() { threads::FOR_NETWORK } else { threads::for_disk() };
        threads::map(self.index.member_count(), threads, work)
    }

    fn seek_points_of<F: SeekPointFinder>(
        &self,
        (name, extent): (&str, Extent),
        read: impl Fn(&Range<u64>) -> Result<ShardBytes>,
        finder: &mut F,
    ) -> Result<Option<Vec<u8>>> {
        let start = extent.offset..extent.offset + F::MAGIC.len() as u64;
        // A field of no known type may be a photo too, or a video that is not worth reading.
        let may_apply = self.index.sparse(extent).is_none()
            && match F::may_apply(name, extent.size) {
                Some(may_apply) => may_apply,
                None => read(&start)?.part(&start) == Some(F::MAGIC),
            };
        if !may_apply {
            return Ok(None);
        }
        read(&extent.with_header())?.with(extent, |file| finder.find(file))
    }
}
