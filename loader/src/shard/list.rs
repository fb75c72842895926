//! Indexed shards laid end to end, with their samples numbered from zero.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Excerpt, Shard};
use crate::error::Result;
use crate::io::OpenFiles;
use crate::stages::Needs;
use crate::tar::Extent;
use crate::value::{Blob, Entry, Progress, Sample, Value};

/// Ranges this close are fetched as one. It spans the padding and PAX header between two members.
const LARGEST_GAP: u64 = 4 << 10;
/// A copy that the cache has deleted takes up the disk for as long as it is open.
pub(super) const OPEN_WHEN_OVERFLOWING: usize = 4;

pub(crate) struct Shards {
    pub(crate) list: Vec<Arc<Shard>>,
    /// The number of each shard's first sample, and then the total.
    pub(crate) starts: Arc<[u64]>,
    files: OpenFiles,
    /// Whether the unpacked shards do not all fit in their cache.
    pub(crate) overflows: bool,
}

/// Which sample of which shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) shard: usize,
    pub(crate) sample: usize,
}

/// A range of a shard that some samples need. If it has not been fetched ahead, it is read on first use.
pub(crate) struct Span {
    pub(crate) shards: Arc<Shards>,
    pub(crate) shard: usize,
    pub(crate) range: Range<u64>,
    pub(crate) fetched: Option<Excerpt>,
}

impl Span {
    pub(crate) fn file(&self) -> Result<Arc<File>> {
        self.shards.files.get(self.shard, || self.shards.list[self.shard].reopen(&|_| Ok(())))
    }

    /// Whether every shard can stay open, so that reading costs no more than a mapping.
    pub(crate) fn is_kept_open(&self) -> bool {
        self.shards.files.capacity() >= self.shards.list.len()
    }

    fn is_in(&self, shards: &Arc<Shards>, shard: usize) -> bool {
        self.shard == shard && Arc::ptr_eq(&self.shards, shards)
    }
}

impl Shards {
    pub(crate) fn new(shards: Vec<Shard>) -> Self {
        let mut starts = vec![0];
        for shard in &shards {
            starts.push(starts[starts.len() - 1] + shard.samples());
        }
        let packed =
            || shards.iter().filter_map(|shard| Some((shard.packed.as_ref()?, shard.index.data_size())));
        let unpacked: u64 = packed().map(|(_, size)| size).sum();
        let limit = packed().next().map(|(packed, _)| packed.cache.limit).filter(|&limit| limit < unpacked);
        if let Some(limit) = limit {
            tracing::warn!(
                "unpacked, the shards take {unpacked} bytes, and the cache holds {limit}, so they will be unpacked \
                 again and again, which is very slow when shuffling; raise cache_size, or use `stream`"
            );
        }
        let files = OpenFiles::new(if limit.is_some() { OPEN_WHEN_OVERFLOWING } else { shards.len() });
        let list = shards.into_iter().map(Arc::new).collect();
        Self { list, starts: starts.into(), files, overflows: limit.is_some() }
    }

    pub(crate) fn len(&self) -> u64 {
        self.starts[self.list.len()]
    }

    pub(crate) fn are_plain(&self) -> bool {
        self.list.iter().all(|shard| !shard.index.is_of_unpacked())
    }

    /// `number` must be below the length.
    pub(crate) fn place(&self, number: u64) -> Place {
        let shard = self.starts.partition_point(|&start| start <= number) - 1;
        Place { shard, sample: (number - self.starts[shard]) as usize }
    }

    /// Adds the ranges of the members that are needed, and returns their size.
    pub(crate) fn add_spans(self: &Arc<Self>, number: u64, needs: &Needs, spans: &mut Vec<Span>) -> u64 {
        let place = self.place(number);
        let members = self.list[place.shard].index.members(place.sample);
        let names = members.clone().map(|(name, _)| name);
        let mut bytes = 0;
        for (_, extent) in members.filter(|(name, _)| needs.includes(name, names.clone())) {
            let range = extent.with_header();
            bytes += extent.size;
            match spans.last_mut() {
                Some(last)
                    if last.is_in(self, place.shard)
                        && range.start <= last.range.end + LARGEST_GAP
                        && last.range.start <= range.end + LARGEST_GAP =>
                {
                    last.range = last.range.start.min(range.start)..last.range.end.max(range.end);
                }
                _ => spans.push(Span { shards: self.clone(), shard: place.shard, range, fetched: None }),
            }
        }
        bytes
    }

    /// A sample with the members that are needed, from `spans` if they are there. Time that is spent
    /// in plain reads is added to `reading`.
    pub(crate) fn sample(
        self: &Arc<Self>,
        number: u64,
        needs: &Needs,
        (spans, reading): (&mut [Span], &mut Duration),
    ) -> Result<Sample> {
        let place = self.place(number);
        let shard = &self.list[place.shard];
        let mut sample = Sample::new(OsStr::from_bytes(shard.index.key(place.sample)));
        sample.url = Some(shard.name.clone());
        let members = shard.index.members(place.sample);
        let names = members.clone().map(|(name, _)| name);
        for (name, extent) in members {
            sample.entries.push(if needs.includes(name, names.clone()) {
                let blob = self.member(place, extent, spans, reading);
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

    fn member(
        self: &Arc<Self>,
        place: Place,
        extent: Extent,
        spans: &mut [Span],
        reading: &mut Duration,
    ) -> Result<Blob> {
        let (shard, range, mut own) = (&self.list[place.shard], extent.with_header(), None);
        let holds = |span: &&mut Span| {
            span.range.start <= range.start && range.end <= span.range.end && span.is_in(self, place.shard)
        };
        let span = match spans.iter_mut().find(holds) {
            Some(span) => span,
            None => own.insert(Span { shards: self.clone(), shard: place.shard, range, fetched: None }),
        };
        let excerpt = match &span.fetched {
            Some(excerpt) => excerpt,
            None => {
                let started = Instant::now();
                let read = span.file().and_then(|file| Excerpt::read(&file, &span.range));
                *reading += started.elapsed();
                span.fetched.insert(read?)
            }
        };
        match shard.index.sparse(extent) {
            Some(sparse) => excerpt.with(extent, |stored| sparse.expand(stored))?.map(Blob::from),
            None => Ok(Blob::member(shard, place.sample, extent, excerpt.clone())),
        }
    }
}
