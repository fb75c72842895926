//! An index's JPEG seek points. They are 3% of the data, so they stay in the file, and are read picture by picture.

use std::ops::Range;

use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

use super::Index;
use super::format::{self, Contents};

/// The most that a damaged index can make a reader fetch for one picture. No picture has more.
const MAX_SEEK_BYTES: u64 = 1 << 20;

/// Where in an index its seek points are.
pub(super) struct SeekSections {
    ends: Range<usize>,
    points: Range<u64>,
}

impl SeekSections {
    pub(super) fn of(contents: &Contents) -> Option<Self> {
        Some(Self {
            ends: contents.section(format::SEEK_ENDS)?,
            points: contents.extent(format::SEEK_POINTS)?,
        })
    }
}

impl Index {
    /// Returns where in the index file all seek points are, if it was made with them.
    pub fn all_seek_points(&self) -> Option<Range<u64>> {
        self.seek.as_ref().map(|sections| sections.points.clone())
    }

    /// Returns where in the index file a member's seek points are. Their own checksum tells whether they are right.
    pub(crate) fn seek_points(&self, member: usize) -> Option<Range<u64>> {
        let SeekSections { ends, points } = self.seek.as_ref()?;
        let ends = self.records::<U64>(ends);
        let end = |member: usize| points.start.checked_add(ends.get(member)?.get());
        let range = member.checked_sub(1).map_or(Some(points.start), end)?..end(member)?;
        let sizes = 1..=MAX_SEEK_BYTES;
        Some(range)
            .filter(|range| sizes.contains(&range.end.wrapping_sub(range.start)) && range.end <= points.end)
    }

    /// Returns whether this index says all that `other` does, and has seek points.
    pub(super) fn adds_seek_points_to(&self, other: &Self) -> bool {
        let is_same = |tag| {
            let [own, other] = [self, other].map(|index| {
                let bytes = index.storage.bytes();
                Some(&bytes[Contents::read(bytes)?.section(tag)?])
            });
            own == other
        };
        let tags = || {
            Some(
                Contents::read(other.storage.bytes())?
                    .all_but(&[format::ZEROS, format::LINKS])?
                    .into_iter()
                    .map(|(tag, _)| tag),
            )
        };
        self.seek.is_some() && self.flags == other.flags && tags().is_some_and(|mut tags| tags.all(is_same))
    }

    pub(super) fn warn_of_replacement(&self, name: &impl std::fmt::Debug) {
        if self.seek.is_some() {
            tracing::warn!(
                "{name:?} is made anew, since its shard was changed or copied; it keeps seek points only with \
                 `tarfeed index --jpeg`"
            );
        }
    }

    /// Returns whether `bytes` are those that [`Self::all_seek_points`] had when they were written.
    pub(crate) fn has_seek_points_like(&self, bytes: &[u8]) -> bool {
        Contents::read(self.storage.bytes())
            .is_some_and(|contents| contents.vouches_for(format::SEEK_POINTS, bytes))
    }

    /// Returns the whole file of this index with other seek points: some bytes for each member, or no members. Returns
    /// `None` if its own file has been cut.
    pub(crate) fn with_seek_points(&self, members: &[Vec<u8>]) -> Option<Vec<u8>> {
        let contents = Contents::read(self.storage.bytes())?;
        let mut sections = contents.all_but(&[format::SEEK_ENDS, format::SEEK_POINTS])?;
        let (mut ends, mut points) = (Vec::new(), Vec::new());
        for member in members {
            points.extend(member);
            ends.push(U64::new(points.len() as u64));
        }
        if !points.is_empty() {
            sections.extend([(format::SEEK_ENDS, ends.as_bytes()), (format::SEEK_POINTS, &points)]);
        }
        Some(format::write(self.file_version, self.flags, &sections)).filter(|_| self.is_intact())
    }
}
