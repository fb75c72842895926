//! Whether an index that was copied along with its shard, and so has other times, is still that shard's.

use std::ops::Range;

use super::{Index, Stamp};
use crate::error::Result;
use crate::tar::BLOCK;

const LONGEST_TAIL: u64 = 64 << 10;

/// Compares the headers of `checks` samples, from the last one back. What this misses is caught when the member
/// is read, since every read compares its header too.
pub(super) fn looks_right(
    index: &Index,
    stamp: Stamp,
    checks: usize,
    read: impl Fn(Range<u64>) -> Result<Vec<u8>>,
) -> Result<bool> {
    // Only a plain tar has headers to compare.
    let is_comparable = !index.is_of_lines() && !index.is_of_unpacked() && index.shard_size() == stamp.size();
    let Some(last) = index.len().checked_sub(1).filter(|_| is_comparable) else { return Ok(false) };
    let checks = checks.min(last + 1);
    for (_, extent) in (0..checks).flat_map(|n| index.members(last - last * n / (checks - 1).max(1))) {
        let header = extent.with_header().start..extent.offset;
        if header.end > stamp.size() || !extent.has_header(&read(header)?) {
            return Ok(false);
        }
    }

    // Archives are padded to whole records, so a few more members may leave the size as it was.
    let ends = (0..index.len()).flat_map(|n| index.members(n)).map(|(_, extent)| extent.with_header().end);
    let end = ends.max().unwrap_or(0).next_multiple_of(BLOCK).min(stamp.size());
    let len = (stamp.size() - end).min(LONGEST_TAIL);
    read(end..end + len).map(|tail| tail.len() as u64 == len && tail.iter().all(|&byte| byte == 0))
}
