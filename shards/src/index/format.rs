//! The bytes of an index file, as docs/formats.md describes them.

use std::fs::Metadata;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use tarfeed_remote::Version;
use xxhash_rust::xxh3::xxh3_64;
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::tar::{Extent, SIGNATURE_BITS};

pub(super) const MAGIC: [u8; 8] = *b"TFINDEX\0";
const VERSION: u32 = 1;

pub(super) const LACKS_END_BLOCKS: u32 = 1;
pub(super) const HAS_SPARSE: u32 = 2;
pub(super) const IS_OF_LINES: u32 = 4;
pub(super) const IS_OF_UNPACKED: u32 = 8;
/// All flags that this version knows. A flag changes what the sections mean, so an index with another one cannot be
/// used.
const KNOWN_FLAGS: u32 = 15;

const FIELD_BITS: u32 = 20;
pub(super) const MAX_FIELDS: usize = 1 << FIELD_BITS;
pub(super) const MAX_SHARD_SIZE: u64 = 1 << (64 - SIGNATURE_BITS);

pub(super) type Tag = [u8; 8];
pub(super) const SAMPLES: Tag = *b"samples\0";
pub(super) const MEMBERS: Tag = *b"members\0";
pub(super) const KEYS: Tag = *b"keys\0\0\0\0";
pub(super) const FIELD_ENDS: Tag = *b"fieldend";
pub(super) const FIELD_NAMES: Tag = *b"fields\0\0";
pub(super) const TIMES: Tag = *b"times\0\0\0";
pub(super) const SPARSE: Tag = *b"sparse\0\0";
pub(super) const UNPACKED: Tag = *b"unpacked";
pub(super) const ZEROS: Tag = *b"zeros\0\0\0";
pub(super) const LINKS: Tag = *b"links\0\0\0";
pub(super) const SEEK_ENDS: Tag = *b"jpegend\0";
/// The section of JPEG seek points. It comes last, and is not loaded with the rest.
pub(super) const SEEK_POINTS: Tag = *b"jpeg\0\0\0\0";

/// How much of an index file is read first. It holds the table of sections of any index.
pub(super) const HEAD_BYTES: u64 = 4 << 10;

/// Which version of a shard an index was made from.
#[derive(Clone, Copy, PartialEq, Eq, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct FileVersion {
    size: U64,
    modified: I64,
    changed: I64,
}

impl FileVersion {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        let nanos = |seconds: i64, nanos| seconds.wrapping_mul(1_000_000_000).wrapping_add(nanos).into();
        Self {
            size: metadata.len().into(),
            modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanos(metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Returns the version of a remote shard. The server's tag stands in for the time of the last change. Without one
    /// or a time, it matches no other.
    pub(crate) fn of_object(version: &Version) -> Self {
        let tag = match &version.tag {
            _ if !version.has_validator() => RandomState::new().hash_one(()),
            tag => xxh3_64(tag.as_deref().unwrap_or_default().as_bytes()),
        };
        Self {
            size: version.size.unwrap_or(0).into(),
            modified: version.modified.unwrap_or(0).saturating_mul(1_000_000_000).into(),
            changed: (tag as i64).into(),
        }
    }

    /// Returns whether the two are equal but for changes of owner, permissions or name.
    pub(crate) fn has_content_of(self, other: Self) -> bool {
        (self.size, self.modified) == (other.size, other.modified)
    }

    pub(crate) fn size(self) -> u64 {
        self.size.get()
    }

    /// Returns the time of the last write, in nanoseconds since 1970.
    pub(crate) fn modified(self) -> i64 {
        self.modified.get()
    }
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    flags: U32,
    file_version: FileVersion,
    section_count: U64,
}

/// An entry in the table of sections. Each section has its own checksum, so that a large optional one costs nothing
/// until it is used.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
struct Section {
    tag: Tag,
    offset: U64,
    len: U64,
    checksum: U64,
}

/// Where a sample's key and members end. They start where those of the one before it end.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct SampleRecord {
    pub(super) key_end: U32,
    pub(super) members_end: U32,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct MemberRecord {
    offset_and_field: U64,
    size_and_signature: U64,
}

impl MemberRecord {
    /// Packs a member's record. `field` must be below [`MAX_FIELDS`], and the extent within [`MAX_SHARD_SIZE`].
    pub(super) fn new(field: u32, extent: Extent) -> Self {
        Self {
            offset_and_field: (extent.offset << FIELD_BITS | u64::from(field)).into(),
            size_and_signature: (extent.size << SIGNATURE_BITS | u64::from(extent.signature)).into(),
        }
    }

    #[inline]
    pub(super) fn field(&self) -> usize {
        self.offset_and_field.get() as usize % MAX_FIELDS
    }

    #[inline]
    pub(super) fn extent(&self, is_line: bool) -> Extent {
        Extent {
            is_line,
            long_name: None,
            offset: self.offset_and_field.get() >> FIELD_BITS,
            size: self.size_and_signature.get() >> SIGNATURE_BITS,
            signature: self.size_and_signature.get() as u32 % (1 << SIGNATURE_BITS),
        }
    }
}

pub(super) fn write(file_version: FileVersion, flags: u32, sections: &[(Tag, &[u8])]) -> Vec<u8> {
    let section_count = (sections.len() as u64).into();
    let header =
        Header { magic: MAGIC, version: VERSION.into(), flags: flags.into(), file_version, section_count };
    let mut bytes = header.as_bytes().to_vec();
    let mut offset = size_of::<Header>() + sections.len() * size_of::<Section>() + size_of::<U64>();
    for &(tag, body) in sections {
        let [start, len, checksum] = [offset as u64, body.len() as u64, xxh3_64(body)].map(U64::new);
        bytes.extend(Section { tag, offset: start, len, checksum }.as_bytes());
        offset += body.len().next_multiple_of(8);
    }
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes.reserve_exact(offset - bytes.len());
    for (_, body) in sections {
        bytes.extend(*body);
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }
    bytes
}

/// The header and section table of a file in which both are sound.
pub(super) struct Contents<'a> {
    bytes: &'a [u8],
    header: &'a Header,
    sections: &'a [Section],
}

impl<'a> Contents<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
        let count = header.section_count.get().try_into().ok()?;
        let (sections, rest) = <[Section]>::ref_from_prefix_with_elems(rest, count).ok()?;
        let (checksum, _) = U64::ref_from_prefix(rest).ok()?;
        let sound = checksum.get() == xxh3_64(&bytes[..bytes.len() - rest.len()]);
        let is_known = header.version == VERSION && header.flags.get() & !KNOWN_FLAGS == 0;
        (sound && header.magic == MAGIC && is_known).then_some(Self { bytes, header, sections })
    }

    pub(super) fn file_version(&self) -> FileVersion {
        self.header.file_version
    }

    pub(super) fn flags(&self) -> u32 {
        self.header.flags.get()
    }

    fn entry(&self, tag: Tag) -> Option<&Section> {
        self.sections.iter().find(|section| section.tag == tag)
    }

    /// Returns where a section is said to be.
    #[inline]
    pub(super) fn extent(&self, tag: Tag) -> Option<Range<u64>> {
        let section = self.entry(tag)?;
        Some(section.offset.get()..section.offset.get().checked_add(section.len.get())?)
    }

    pub(super) fn vouches_for(&self, tag: Tag, body: &[u8]) -> bool {
        self.entry(tag).is_some_and(|section| section.checksum.get() == xxh3_64(body))
    }

    /// Returns where a section is, if it is present and sound.
    pub(super) fn section(&self, tag: Tag) -> Option<Range<usize>> {
        let extent = self.extent(tag)?;
        let range = extent.start.try_into().ok()?..extent.end.try_into().ok()?;
        self.vouches_for(tag, self.bytes.get(range.clone())?).then_some(range)
    }

    /// Returns all sections but those `left_out`, or `None` if one of them is unsound.
    pub(super) fn all_but(&self, left_out: &[Tag]) -> Option<Vec<(Tag, &'a [u8])>> {
        let tags = self.sections.iter().map(|section| section.tag).filter(|tag| !left_out.contains(tag));
        tags.map(|tag| Some((tag, &self.bytes[self.section(tag)?]))).collect()
    }
}

/// Returns how much of an index file that begins with `head` has to be loaded.
pub(super) fn loaded_len(head: &[u8]) -> u64 {
    Contents::read(head)
        .and_then(|contents| contents.extent(SEEK_POINTS))
        .map_or(u64::MAX, |points| points.start)
}
