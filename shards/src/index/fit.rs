//! Whether a stored index describes the bytes that its shard has now.
//!
//! An index that does not is made again, which is slow but always right.

use std::cmp::Reverse;
use std::ops::Range;

use zerocopy::little_endian::U64;

use super::format::MemberRecord;
use super::{FileVersion, Index};
use crate::names;
use crate::tar::{BLOCK, Entry, InOrder, MAX_USUAL_ZEROS, Scanner};
use tarfeed_base::error::Result;

/// The longest gap between members that is taken to hold extension headers. No download has so small a hole.
const MAX_PLAIN_GAP: u64 = 3 << 10;
const MAX_GAPS_READ: usize = 8;
const MAX_GAP_READ: u64 = 64 << 10;
const MAX_ENDS_READ: usize = 64;
const MAX_SPARSE_READ: usize = 64;

/// A function that reads a range of the shard.
pub(crate) type ReadRange<'a> = &'a dyn Fn(Range<u64>) -> Result<Vec<u8>>;

impl Index {
    /// Returns whether it was made from this very version of the shard, and passed over no hole.
    pub(super) fn is_current(&self, file_version: FileVersion, read: ReadRange) -> Result<bool> {
        Ok(self.file_version == file_version
            && (self.zeros.is_some() || self.is_of_lines() || self.hides_no_hole(read)?))
    }

    /// Returns the index, if it fits a shard whose times have changed, as when both were copied.
    ///
    /// This compares the archives' ends and the headers of `checks` samples, from the last one back. What it
    /// misses is caught when the member is read, since every read compares the headers too.
    pub(super) fn into_copied(
        mut self,
        file_version: FileVersion,
        checks: usize,
        read: ReadRange,
    ) -> Result<Option<Self>> {
        // Only a plain tar has headers to compare, and a read does not see those of a link.
        let is_comparable = !(self.is_of_lines() || self.is_of_unpacked() || self.has_links)
            && self.sparse.len() <= MAX_SPARSE_READ
            && self.shard_size() == file_version.size();
        let Some(last) = self.sample_count().checked_sub(1).filter(|_| is_comparable) else {
            return Ok(None);
        };
        self.is_copied = true;
        let checks = checks.min(last + 1);
        let spots = (0..checks).flat_map(|n| self.members(last - last * n / (checks - 1).max(1)));
        // A sparse member's map may be too long for a read to find its name, which has to show now.
        let all =
            (0..if self.sparse.is_empty() { 0 } else { self.member_count() }).filter_map(|n| self.member(n));
        for (_, extent) in spots.chain(all.filter(|&(_, extent)| self.sparse(extent).is_some())) {
            let headers = extent.with_header().start..extent.offset;
            if headers.end > file_version.size() || !extent.has_header(&read(headers)?) {
                return Ok(None);
            }
        }
        Ok(self.has_same_ends(read)?.then_some(self))
    }

    /// Returns whether the zeros that end its archives are still there. Members may have come where there were zeros:
    /// by a download, or by adding a few within the padding.
    fn has_same_ends(&self, read: ReadRange) -> Result<bool> {
        let runs: Vec<Range<u64>> = match &self.zeros {
            Some(zeros) => {
                self.records::<[U64; 2]>(zeros).iter().map(|[start, end]| start.get()..end.get()).collect()
            }
            None => match self.gaps() {
                Some(mut gaps) if self.hides_no_hole(read)? => Vec::from_iter(gaps.pop()),
                _ => return Ok(false),
            },
        };
        if runs.len() > MAX_ENDS_READ || runs.iter().any(|run| run.end > self.data_size) {
            return Ok(false);
        }
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            if read(run)?.iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns whether the gaps between members hide no hole, for an index that does not list the zeros. Most leave no
    /// room for a hole, and then nothing is read.
    fn hides_no_hole(&self, read: ReadRange) -> Result<bool> {
        // With links, a current index has no gaps to tell by, and a scan decides.
        let Some(mut gaps) = self.gaps() else { return Ok(false) };
        let len = |gap: &Range<u64>| gap.end - gap.start;
        if gaps.pop().is_some_and(|tail| len(&tail) > MAX_USUAL_ZEROS) {
            return Ok(false);
        }
        gaps.sort_by_key(|gap| Reverse(len(gap)));
        for gap in gaps.into_iter().take(MAX_GAPS_READ) {
            if self.is_of_unpacked() || len(&gap) > MAX_GAP_READ || !holds_no_sample(&read(gap)?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns the long stretches between members and last the one after them, or `None` if members share bytes, as
    /// links do.
    fn gaps(&self) -> Option<Vec<Range<u64>>> {
        let records = self.records::<MemberRecord>(&self.members);
        let mut members: Vec<_> = records.iter().map(|record| record.extent(false).with_header()).collect();
        members.sort_by_key(|member| member.start);
        let (mut gaps, mut end) = (Vec::new(), 0);
        for member in members {
            if member.start.checked_sub(end)? > MAX_PLAIN_GAP {
                gaps.push(end..member.start);
            }
            end = member.end.next_multiple_of(BLOCK);
        }
        gaps.push(end..self.data_size);
        (end <= self.data_size).then_some(gaps)
    }
}

/// Returns whether a gap has only folders, system files and the extension headers of the next member.
fn holds_no_sample(gap: &[u8]) -> bool {
    let mut scanner = Scanner::new(InOrder::new(gap));
    loop {
        match scanner.next() {
            Ok(Some(Entry::Member { path, .. })) if names::split(&path).is_none() => {}
            Ok(Some(_)) => return false,
            Ok(None) => return true,
            Err(_) => return scanner.offset() == gap.len() as u64 && scanner.members_before_hole().is_none(),
        }
    }
}
