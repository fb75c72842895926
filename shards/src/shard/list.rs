//! Indexed shards laid end to end, with their samples numbered from zero.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use super::compressed::Compressed;
use super::index_budget::{INDEX_BUDGET, IndexAccount};
use super::learned::LearnedPoints;
use super::remote::SampleReader;
use super::shard_bytes::FetchedMember;
use super::{FileKind, LocalRead, MemberSelection, Opener, RangeRequest, Shard, ShardSlot, open_all};
use crate::io::OpenFiles;
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_base::value::{Blob, Progress, Sample, SampleField, Value};

/// The size that is assumed for a sample whose shard is not open yet.
const UNKNOWN_BYTES: u64 = 64 << 10;
/// The most files that stay open once the cache overflows. A copy that the cache has deleted takes up the disk for as
/// long as it is open.
const OPEN_WHEN_OVERFLOWING: usize = 4;
/// How often one pass may download a compressed shard again, besides once ahead of need.
const MAX_DOWNLOADS: u8 = 2;

/// The shards of one `open`.
pub struct Shards {
    /// The shards, in order.
    pub list: Vec<ShardSlot>,
    pub(super) opener: Opener,
    /// The number of each shard's first sample, and then the total.
    pub starts: Arc<[u64]>,
    pub(super) files: OpenFiles,
    pub(super) index_files: OpenFiles,
    pub(super) learned: Option<LearnedPoints>,
    indexes: IndexAccount,
    /// How many passes over the list have begun.
    passes: AtomicU64,
    overflows: AtomicBool,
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
    /// Lays shards end to end. Each is open, or has a count.
    pub fn new(list: Vec<ShardSlot>, opener: Opener) -> Self {
        let mut starts = vec![0];
        for slot in &list {
            starts.push(starts[starts.len() - 1] + slot.samples());
        }
        let are_remote = list.iter().any(|slot| slot.location.is_remote());
        let shards = Self {
            files: OpenFiles::new(list.len()),
            index_files: OpenFiles::new(list.len()),
            learned: LearnedPoints::new(list.len()),
            indexes: IndexAccount::new(&INDEX_BUDGET),
            passes: 0.into(),
            are_plain: !are_remote && !list.iter().any(ShardSlot::is_compressed),
            starts: starts.into(),
            unpacked: 0.into(),
            overflows: false.into(),
            list,
            opener,
            are_remote,
        };
        shards.count_in_pinned();
        shards
    }

    /// Returns the shard of this number, which is opened if need be.
    pub fn shard(&self, number: usize) -> Result<Cow<'_, Arc<Shard>>> {
        let slot = &self.list[number];
        if let Some(shard) = slot.get() {
            return Ok(shard);
        }
        let will_evict =
            |shard: &Shard| self.indexes.admit(number, shard.index.own_size(), |old| self.list[old].evict());
        let shard = slot.open(&self.opener, self.passes(), will_evict)?;
        self.count_in(slot, &shard);
        Ok(Cow::Owned(shard))
    }

    /// Says that the samples will be read anew, so that coming back to a shard is no reason to pin its index.
    pub fn begin_pass(&self) {
        self.passes.fetch_add(1, Relaxed);
    }

    /// Returns how often [`Shards::begin_pass`] has been called.
    pub fn passes(&self) -> u64 {
        self.passes.load(Relaxed)
    }

    /// Returns whether the compressed shards that have been opened are too large for their cache together.
    pub fn overflows(&self) -> bool {
        self.overflows.load(Relaxed)
    }

    /// Opens and unpacks it, so that its samples will not have to wait.
    pub fn prepare(&self, number: usize) -> Result<()> {
        let shard = self.shard(number)?;
        if shard.compressed.is_some() { self.files.get(number, || shard.reopen()).map(drop) } else { Ok(()) }
    }

    /// Opens all shards for good.
    pub fn open_all(&self) -> Result<()> {
        let closed: Vec<_> = self.list.iter().filter(|slot| slot.pinned().is_none()).collect();
        open_all(&closed, &self.opener, |_| ControlFlow::Continue(())).inspect(|()| self.count_in_pinned())
    }

    /// Opens one shard, which stays open only while the caller has it.
    pub(super) fn lend(&self, number: usize) -> Result<Arc<Shard>> {
        let slot = &self.list[number];
        slot.lend(&self.opener).inspect(|shard| self.count_in(slot, shard))
    }

    fn count_in_pinned(&self) {
        for (slot, shard) in self.list.iter().filter_map(|slot| Some((slot, slot.pinned()?))) {
            self.count_in(slot, shard);
        }
    }

    /// Adds a compressed shard's size to the total, once, and notices when that outgrows the cache.
    fn count_in(&self, slot: &ShardSlot, shard: &Shard) {
        let Some(limit) = shard.compressed.as_ref().map(|compressed| compressed.cache.limit) else { return };
        let size = if slot.is_first_to_ask() { shard.index.data_size() } else { 0 };
        if self.unpacked.fetch_add(size, Relaxed) + size > limit && !self.overflows.swap(true, Relaxed) {
            self.files.limit_to(OPEN_WHEN_OVERFLOWING);
            tracing::warn!(
                "unpacked, the shards take more than the {limit} bytes that the cache holds, so they will be unpacked \
                 again and again, which is very slow when shuffling; raise cache_size, or use `stream`"
            );
        }
    }

    pub(super) fn file(&self, number: usize) -> Result<Arc<File>> {
        self.files.get(number, || {
            let shard = self.shard(number)?;
            let is_download = |it: &Compressed| {
                self.list[number].location.is_remote() && it.existing_copy(&shard.stored_at).is_none()
            };
            if self.overflows()
                && shard.compressed.as_ref().is_some_and(is_download)
                && self.list[number].count_download(self.passes()) > MAX_DOWNLOADS
            {
                return Err(Error::new(
                    ErrorKind::Io,
                    "unpacked, the shards do not fit the cache, so this order downloads them over and over",
                    "raise cache_size, use `stream`, or store them uncompressed with `tarfeed pack`",
                ));
            }
            shard.reopen()
        })
    }

    /// Returns the number of samples.
    pub fn sample_count(&self) -> u64 {
        self.starts[self.list.len()]
    }

    /// Returns the place of a sample. `number` must be below the length.
    pub fn place(&self, number: u64) -> Place {
        let shard = self.starts.partition_point(|&start| start <= number) - 1;
        Place { shard, sample: (number - self.starts[shard]) as usize }
    }

    /// Adds the ranges of the members that are needed from a file, and returns their size.
    pub fn add_reads(
        self: &Arc<Self>,
        number: u64,
        selection: &impl MemberSelection,
        reads: &mut Vec<LocalRead>,
    ) -> u64 {
        let place = self.place(number);
        let Some(shard) = self.list[place.shard].get() else { return UNKNOWN_BYTES };
        let mut bytes = 0;
        for (member, extent) in shard.needed(place.sample, selection) {
            bytes += extent.size;
            if shard.ranged().is_none() {
                self.local_read(place.shard, extent.with_header()).add_to(reads);
            }
            if let Some(read) = self.read_of_seek_points((place.shard, &shard), member, selection) {
                read.add_to(reads);
            }
        }
        bytes
    }

    /// Returns a sample with the members that are needed, from `reads` or `requests` if they are there. Time that is
    /// spent waiting for them is added to `reading`.
    pub fn sample(
        self: &Arc<Self>,
        number: u64,
        (selection, requests): (&impl MemberSelection, &[Arc<RangeRequest>]),
        (reads, reading): (&mut [LocalRead], &mut Duration),
    ) -> Result<Sample> {
        let place = self.place(number);
        let shard = match self.list[place.shard].get() {
            Some(shard) => shard,
            None => timed(reading, || self.shard(place.shard))?,
        };
        let shard = &*shard;
        let mut remote = shard.ranged().map(|shard| SampleReader { shard, requests, last: None });
        let mut sample = Sample::new(OsStr::from_bytes(shard.index.key(place.sample)));
        sample.url = Some(shard.name.clone());
        let members = shard.index.members(place.sample);
        let names = members.clone().map(|(name, _)| name);
        for (member, (name, extent)) in shard.index.member_numbers(place.sample).zip(members) {
            sample.entries.push(if selection.includes(name, names.clone()) {
                let extent = shard.wanted_part(extent, selection);
                let shard_bytes = match &mut remote {
                    Some(remote) => timed(reading, || {
                        remote.read(
                            member,
                            extent,
                            shard.needed(place.sample, selection).map(|(_, extent)| extent),
                        )
                    }),
                    None => self.local_read(place.shard, extent.with_header()).shard_bytes(reads, reading),
                };
                let seek_points =
                    self.seek_points((place.shard, shard), member, (selection, requests), (reads, reading));
                let blob = shard_bytes.and_then(|shard_bytes| match shard.index.sparse(extent) {
                    Some(sparse) => shard_bytes.with(extent, |stored| sparse.expand(stored))?.map(Blob::from),
                    None => Ok(Blob::lent_by(FetchedMember {
                        shard: shard.clone(),
                        sample: place.sample,
                        extent,
                        shard_bytes,
                        seek_points,
                    })),
                });
                SampleField::new(
                    name,
                    Value::Bytes(blob.map_err(|error| shard.locate(error, place.sample, Some(name)))?),
                )
            } else {
                SampleField { progress: Progress::Unread, ..SampleField::new(name, Value::Null) }
            });
        }
        shard.check_index().map(|()| sample)
    }

    pub(super) fn local_read(self: &Arc<Self>, shard: usize, range: Range<u64>) -> LocalRead {
        LocalRead { shards: self.clone(), shard, kind: FileKind::Shard, range, fetched: None }
    }
}

pub(super) fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    *total += started.elapsed();
    result
}
