//! A shard's index: each sample's key, and the byte range of each of its fields.
//!
//! The stored bytes are used as they are. They are checked once, when loaded; after that no lookup
//! panics, even if a mapped index is cut short underneath.

mod build;
mod fit;
mod format;
mod group;
mod remote;
mod seek;
mod store;
mod tables;

use std::collections::HashMap;
use std::hint::black_box;
use std::ops::Range;

pub(crate) use build::Scan;

pub(crate) use format::FileVersion;
use format::MAGIC as INDEX_MAGIC;
use format::{Contents, MemberRecord, SampleRecord};
pub(crate) use remote::{object_beside, upload_beside};
use seek::SeekSections;
pub use store::path_beside;
pub(crate) use store::{INDEX_SUFFIX, IndexOrigin, Store, write_beside};
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::io::Storage;
use crate::tar::{BLOCK, Extent, LongName, Sparse};
use tarfeed_base::error::{Error, Result};

/// The keys of one shard's samples, and where their members are.
pub struct Index {
    storage: Storage,
    file_version: FileVersion,
    flags: u32,
    /// The size of the file that the offsets are in.
    data_size: u64,
    /// The maps of sparse members, by the offset of their stored bytes.
    sparse: HashMap<u64, Sparse>,
    samples: Range<usize>,
    members: Range<usize>,
    keys: Range<usize>,
    times: Range<usize>,
    fields: Vec<Box<str>>,
    seek: Option<SeekSections>,
    /// The section that lists the zeros which end archives. The first release's indexes lack it, and were made without
    /// looking for holes.
    zeros: Option<Range<usize>>,
    has_links: bool,
    /// Whether only some headers have shown it to be its shard's, so that each read checks long names too.
    is_copied: bool,
}

impl Index {
    pub(crate) fn of_new(bytes: Vec<u8>) -> Result<Self> {
        Self::new(bytes.into()).ok_or_else(|| Error::internal("a new index is unreadable"))
    }

    /// Reads an index, or returns `None` if the bytes are damaged or of another version.
    fn new(storage: Storage) -> Option<Self> {
        let bytes = storage.bytes();
        let contents = Contents::read(bytes)?;
        let names = std::str::from_utf8(&bytes[contents.section(format::FIELD_NAMES)?]).ok()?;
        let ends = <[U32]>::ref_from_bytes(&bytes[contents.section(format::FIELD_ENDS)?]).ok()?;
        let mut start = 0;
        let fields = ends.iter().map(|end| {
            let end = end.get() as usize;
            names.get(std::mem::replace(&mut start, end)..end).map(Box::from)
        });
        let numbers = |flag, tag| match contents.flags() & flag {
            0 => Some(&[][..]),
            _ => <[U64]>::ref_from_bytes(&bytes[contents.section(tag)?]).ok(),
        };
        let unpacked_size = numbers(format::IS_OF_UNPACKED, format::UNPACKED)?.first();
        let index = Self {
            file_version: contents.file_version(),
            flags: contents.flags(),
            data_size: unpacked_size.map_or(contents.file_version().size(), |size| size.get()),
            sparse: sparse_maps(numbers(format::HAS_SPARSE, format::SPARSE)?)?,
            samples: contents.section(format::SAMPLES)?,
            members: contents.section(format::MEMBERS)?,
            keys: contents.section(format::KEYS)?,
            times: contents.section(format::TIMES)?,
            fields: fields.collect::<Option<_>>()?,
            seek: SeekSections::of(&contents),
            zeros: contents
                .extent(format::ZEROS)
                .map_or(Some(None), |_| contents.section(format::ZEROS).map(Some))?,
            has_links: contents.section(format::LINKS).is_some(),
            is_copied: false,
            storage,
        };
        Some(index)
    }

    #[inline]
    fn records<T: FromBytes + KnownLayout + Immutable>(&self, section: &Range<usize>) -> &[T] {
        <[T]>::ref_from_bytes(&self.storage.bytes()[section.clone()]).unwrap_or_default()
    }

    /// Returns a sample's share of the section whose ends `end` reads.
    #[inline]
    fn share(&self, sample: usize, end: impl Fn(&SampleRecord) -> U32) -> Range<usize> {
        let records = self.records::<SampleRecord>(&self.samples);
        let end_of = |sample| records.get(sample).map_or(0, |record| end(record).get() as usize);
        sample.checked_sub(1).map_or(0, end_of)..end_of(sample)
    }

    /// Returns the number of samples.
    pub fn sample_count(&self) -> usize {
        self.samples.len() / size_of::<SampleRecord>()
    }

    /// Returns the bytes that the index itself takes.
    pub(crate) fn own_size(&self) -> u64 {
        self.storage.bytes().len() as u64
    }

    /// Returns a hash of the members' places and the signatures of their headers.
    pub(crate) fn members_hash(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.storage.bytes()[self.members.clone()])
    }

    pub(crate) fn shard_size(&self) -> u64 {
        self.file_version.size()
    }

    pub(crate) fn lacks_end_blocks(&self) -> bool {
        self.flags & format::LACKS_END_BLOCKS != 0
    }

    pub(crate) fn is_of_unpacked(&self) -> bool {
        self.flags & format::IS_OF_UNPACKED != 0
    }

    pub(crate) fn is_of_lines(&self) -> bool {
        self.flags & format::IS_OF_LINES != 0
    }

    /// Returns the size of the file that the offsets are in.
    pub fn data_size(&self) -> u64 {
        self.data_size
    }

    pub(crate) fn sparse(&self, member: Extent) -> Option<&Sparse> {
        self.sparse.get(&member.offset)
    }

    /// Returns a member's size, with the zeros if it is sparse.
    pub(crate) fn size(&self, member: Extent) -> u64 {
        self.sparse(member).map_or(member.size, |sparse| sparse.size)
    }

    /// Returns false once the file of a mapped index has been cut, after which lookups find nothing.
    pub(crate) fn is_intact(&self) -> bool {
        self.storage.is_intact()
    }

    /// Brings what some indexes say of these samples into the CPU's cache. In a shuffle each look-up misses it
    /// twice in a row, and only loops this short let the CPU wait for many of those misses at once.
    pub fn warm(samples: &[(&Self, usize)], with_keys: bool) {
        for (index, sample) in samples {
            black_box(index.member_numbers(*sample));
        }
        for (index, sample) in samples {
            let first =
                index.records::<MemberRecord>(&index.members).get(index.member_numbers(*sample).start);
            black_box((
                first.map(MemberRecord::field),
                with_keys.then(|| index.key(*sample).first().copied()),
            ));
        }
    }

    /// Returns the name of every field that some sample has.
    pub fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(AsRef::as_ref)
    }

    /// Returns a sample's key.
    #[inline]
    pub fn key(&self, sample: usize) -> &[u8] {
        self.storage.bytes()[self.keys.clone()].get(self.share(sample, |it| it.key_end)).unwrap_or_default()
    }

    /// Returns a sample's fields, in the order of the shard.
    #[inline]
    pub(crate) fn members(&self, sample: usize) -> impl Iterator<Item = (&str, Extent)> + Clone {
        let (all, numbers) = (self.records::<MemberRecord>(&self.members), self.member_numbers(sample));
        let own = all.get(numbers.clone()).unwrap_or_default();
        numbers.zip(own).filter_map(|(number, record)| self.field_and_extent(number, record))
    }

    /// Returns the numbers of a sample's members. They are numbered through the whole shard, sample by sample.
    #[inline]
    pub(crate) fn member_numbers(&self, sample: usize) -> Range<usize> {
        self.share(sample, |it| it.members_end)
    }

    pub(crate) fn member_count(&self) -> usize {
        self.members.len() / size_of::<MemberRecord>()
    }

    pub(crate) fn member(&self, number: usize) -> Option<(&str, Extent)> {
        self.field_and_extent(number, self.records(&self.members).get(number)?)
    }

    #[inline(always)]
    fn field_and_extent(&self, number: usize, record: &MemberRecord) -> Option<(&str, Extent)> {
        let (field, extent) = (self.fields.get(record.field())?, record.extent(self.is_of_lines()));
        let long_name = self.is_copied.then(|| self.long_name(number, field, extent)).flatten();
        Some((field, Extent { long_name, ..extent }))
    }

    #[cold]
    fn long_name(&self, member: usize, field: &str, extent: Extent) -> Option<LongName> {
        let header = extent.with_header().start;
        let before =
            member.checked_sub(1).and_then(|before| self.records::<MemberRecord>(&self.members).get(before));
        let end_before =
            before.map_or(0, |record| record.extent(false).with_header().end.next_multiple_of(BLOCK));
        let key = self.key(self.sample_of(member));
        // The block before a sparse member's data may be its map, which has no name at all.
        (LongName::is_needed(key, field) || self.sparse(extent).is_some())
            .then(|| LongName::new(key, field, header.checked_sub(end_before).unwrap_or(header)))
    }

    pub(crate) fn sample_of(&self, member: usize) -> usize {
        self.records(&self.samples)
            .partition_point(|it: &SampleRecord| it.members_end.get() as usize <= member)
    }

    /// Returns a member's time, in nanoseconds since 1970. Lines have none.
    pub(crate) fn modified(&self, member: usize) -> Option<i64> {
        let times = self.records::<I64>(&self.times);
        times.get(member).or(times.last()).map(|time| time.get())
    }
}

fn sparse_maps(mut numbers: &[U64]) -> Option<HashMap<u64, Sparse>> {
    let mut maps = HashMap::new();
    while let Some(([offset, size, count], rest)) = numbers.split_first_chunk() {
        let pieces;
        (pieces, numbers) = rest.split_at_checked(usize::try_from(count.get()).ok()?.checked_mul(2)?)?;
        let pieces = pieces.as_chunks().0.iter().map(|piece| piece.map(U64::get)).collect();
        maps.insert(offset.get(), Sparse { size: size.get(), pieces });
    }
    Some(maps)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index_bytes() -> Vec<u8> {
        let mut builder = ::tar::Builder::new(Vec::new());
        for path in ["a.jpg", "a.cls", "b.jpg"] {
            let mut header = ::tar::Header::new_gnu();
            header.set_size(2);
            builder.append_data(&mut header, path, &b"xy"[..]).unwrap();
        }
        let (archive, filter) = (builder.into_inner().unwrap(), Default::default());
        let scan = Scan {
            is_named_json: false,
            file_version: FileVersion::default(),
            is_unpacked: true,
            is_of_lines: false,
            filter: &filter,
            progress: &drop,
        };
        let mut damage = crate::members::DamagePolicy::new(std::path::Path::new("").into(), false);
        scan.archive(crate::tar::InOrder::new(&archive[..]), archive.len() as u64, &mut damage).unwrap()
    }

    fn load(bytes: Vec<u8>) -> Option<Vec<String>> {
        let index = Index::new(Storage::from(bytes))?;
        let describe = |n| format!("{:?} {:?}", index.key(n), index.members(n).collect::<Vec<_>>());
        Some((0..index.sample_count()).map(describe).collect())
    }

    #[test]
    fn no_damage_changes_what_an_index_says() {
        let good = index_bytes();
        let expected = load(good.clone()).unwrap();
        assert_eq!(expected.len(), 2);
        for at in 0..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 0x10;
            for damaged in [flipped, good[..at].to_vec()] {
                // Only padding may change unnoticed.
                assert!(load(damaged).is_none_or(|samples| good[at] == 0 && samples == expected), "{at}");
            }
        }
    }

    #[test]
    fn unknown_sections_are_passed_over() {
        let good = index_bytes();
        let contents = Contents::read(&good).unwrap();
        let known = [
            format::SAMPLES,
            format::MEMBERS,
            format::KEYS,
            format::FIELD_ENDS,
            format::FIELD_NAMES,
            format::TIMES,
        ];
        let mut sections = vec![(*b"unknown\0", &b"anything"[..])];
        sections.extend(known.map(|tag| (tag, &good[contents.section(tag).unwrap()])));
        assert_eq!(
            load(format::write(FileVersion::default(), 0, &sections)).unwrap(),
            load(good.clone()).unwrap()
        );
    }
}
