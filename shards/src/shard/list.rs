//! Indexed shards laid end to end, with their samples numbered from zero.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::excerpt::FetchedMember;
use super::remote::SampleReader;
use super::{MemberSelection, Opener, Piece, Shard, Slot, Span, open_all, unless_stopped};
use crate::io::OpenFiles;
use tarfeed_base::error::Result;
use tarfeed_base::value::{Blob, Entry, Progress, Sample, Value};

/// Stands in for the size of a sample whose shard is not open yet.
const UNKNOWN_BYTES: u64 = 64 << 10;
/// A copy that the cache has deleted takes up the disk for as long as it is open.
pub(super) const OPEN_WHEN_OVERFLOWING: usize = 4;

/// The shards of one `open`.
pub struct Shards {
    /// The shards, in order.
    pub list: Vec<Slot>,
    opener: Opener,
    /// The number of each shard's first sample, and then the total.
    pub starts: Arc<[u64]>,
    pub(super) files: OpenFiles,
    pub(super) index_files: OpenFiles,
    /// Whether the unpacked shards may not all fit in their cache.
    pub overflows: bool,
    /// The size of the open shards that are unpacked, as far as it has been added up.
    unpacked: AtomicU64,
    /// Whether any sample can be had as cheaply as the next. It does not change as shards are opened.
    pub are_plain: bool,
    /// Whether any of them is on a server.
    pub are_remote: bool,
}

/// Which sample of which shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// The shard's number in its list.
    pub shard: usize,
    /// The sample's number in its shard.
    pub sample: usize,
}

impl Shards {
    /// Each is open, or has a count.
    pub fn new(list: Vec<Slot>, opener: Opener) -> Self {
        let mut starts = vec![0];
        for slot in &list {
            starts.push(starts[starts.len() - 1] + slot.samples());
        }
        let packed = || list.iter().filter_map(Slot::get).filter(|shard| shard.packed.is_some());
        let unpacked: u64 = packed().map(|shard| shard.index.data_size()).sum();
        let overflows = packed().next().is_some_and(|shard| warn_if_overflowing(shard, 0..unpacked))
            || list.iter().any(|slot| slot.get().is_none() && slot.is_compressed());
        let are_remote = list.iter().any(|slot| slot.location.is_remote());
        Self {
            files: OpenFiles::new(if overflows { OPEN_WHEN_OVERFLOWING } else { list.len() }),
            index_files: OpenFiles::new(list.len()),
            are_plain: !are_remote && !list.iter().any(Slot::is_compressed),
            starts: starts.into(),
            unpacked: unpacked.into(),
            list,
            opener,
            overflows,
            are_remote,
        }
    }

    /// Opens it if need be.
    pub fn shard(&self, number: usize) -> Result<&Arc<Shard>> {
        let slot = &self.list[number];
        slot.get().map_or_else(
            || slot.open(&self.opener, &unless_stopped).inspect(|shard| self.count_in(number, shard)),
            Ok,
        )
    }

    /// Opens and unpacks it, so that its samples will not have to wait.
    pub fn prepare(&self, number: usize) -> Result<()> {
        if self.shard(number)?.packed.is_some() { self.file(number).map(drop) } else { Ok(()) }
    }

    /// Opens those that are not open yet.
    pub fn open_all(&self) -> Result<()> {
        let closed: Vec<_> = self.list.iter().filter(|slot| slot.get().is_none()).collect();
        open_all(&closed, &self.opener, |_| ControlFlow::Continue(()))
    }

    fn count_in(&self, number: usize, shard: &Shard) {
        if self.list[number].is_first_to_ask() {
            let size = shard.packed.as_ref().map_or(0, |_| shard.index.data_size());
            let before = self.unpacked.fetch_add(size, Relaxed);
            warn_if_overflowing(shard, before..before + size);
        }
    }

    pub(super) fn file(&self, number: usize) -> Result<Arc<File>> {
        self.files.get(number, || self.shard(number)?.reopen(&unless_stopped))
    }

    /// Returns the number of samples.
    pub fn sample_count(&self) -> u64 {
        self.starts[self.list.len()]
    }

    /// `number` must be below the length.
    pub fn place(&self, number: u64) -> Place {
        let shard = self.starts.partition_point(|&start| start <= number) - 1;
        Place { shard, sample: (number - self.starts[shard]) as usize }
    }

    /// Adds the ranges of the members that are needed from a file, and returns their size.
    pub fn add_spans(
        self: &Arc<Self>,
        number: u64,
        needs: &impl MemberSelection,
        spans: &mut Vec<Span>,
    ) -> u64 {
        let place = self.place(number);
        let Some(shard) = self.list[place.shard].get() else { return UNKNOWN_BYTES };
        let mut bytes = 0;
        for (member, extent) in shard.needed(place.sample, needs) {
            bytes += extent.size;
            if shard.ranged().is_none() {
                self.span(place.shard, extent.with_header()).add_to(spans);
            }
            if let Some(range) = shard.seek_points(member, needs).filter(|_| shard.remote_index().is_none()) {
                Span { is_of_index: true, ..self.span(place.shard, range) }.add_to(spans);
            }
        }
        bytes
    }

    /// A sample with the members that are needed, from `spans` or `pieces` if they are there. Time that is
    /// spent waiting for them is added to `reading`.
    pub fn sample(
        self: &Arc<Self>,
        number: u64,
        (needs, pieces): (&impl MemberSelection, &[Arc<Piece>]),
        (spans, reading): (&mut [Span], &mut Duration),
    ) -> Result<Sample> {
        let place = self.place(number);
        let shard = match self.list[place.shard].get() {
            Some(shard) => shard,
            None => timed(reading, || self.shard(place.shard))?,
        };
        let mut remote = shard.ranged().map(|shard| SampleReader { shard, pieces, last: None });
        let mut sample = Sample::new(OsStr::from_bytes(shard.index.key(place.sample)));
        sample.url = Some(shard.name.clone());
        let members = shard.index.members(place.sample);
        let names = members.clone().map(|(name, _)| name);
        for (member, (name, extent)) in shard.index.member_numbers(place.sample).zip(members) {
            sample.entries.push(if needs.includes(name, names.clone()) {
                let excerpt = match &mut remote {
                    Some(remote) => timed(reading, || {
                        remote.read(
                            member,
                            extent,
                            shard.needed(place.sample, needs).map(|(_, extent)| extent),
                        )
                    }),
                    None => self.span(place.shard, extent.with_header()).excerpt(spans, reading),
                };
                // The pixels are the same without seek points, so a failure to get them is none of the sample's.
                let seek_points = shard.seek_points(member, needs).and_then(|range| {
                    let excerpt = match shard.remote_index() {
                        Some(index) => pieces.iter().find(|piece| piece.holds(index, &range))?.arrived()?,
                        None => {
                            let span = Span { is_of_index: true, ..self.span(place.shard, range.clone()) };
                            span.excerpt(spans, reading).ok()?
                        }
                    };
                    excerpt.part(&range).map(<[u8]>::to_vec)
                });
                let blob = excerpt.and_then(|excerpt| match shard.index.sparse(extent) {
                    Some(sparse) => excerpt.with(extent, |stored| sparse.expand(stored))?.map(Blob::from),
                    None => Ok(Blob::lent_by(FetchedMember {
                        shard: shard.clone(),
                        sample: place.sample,
                        extent,
                        excerpt,
                        seek_points,
                    })),
                });
                Entry::new(
                    name,
                    Value::Bytes(blob.map_err(|error| shard.locate(error, place.sample, Some(name)))?),
                )
            } else {
                Entry { progress: Progress::Unread, ..Entry::new(name, Value::Null) }
            });
        }
        shard.check_index().map(|()| sample)
    }

    fn span(self: &Arc<Self>, shard: usize, range: Range<u64>) -> Span {
        Span { shards: self.clone(), shard, is_of_index: false, range, fetched: None }
    }
}

pub(super) fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    *total += started.elapsed();
    result
}

/// Whether the unpacked shards have just grown past the limit of this one's cache.
fn warn_if_overflowing(shard: &Shard, growth: Range<u64>) -> bool {
    let limit = shard.packed.as_ref().map(|packed| packed.cache.limit).filter(|limit| growth.contains(limit));
    if let Some(limit) = limit {
        tracing::warn!(
            "unpacked, the shards take {} bytes, and the cache holds {limit}, so they will be unpacked \
             again and again, which is very slow when shuffling; raise cache_size, or use `stream`",
            growth.end
        );
    }
    limit.is_some()
}
