//! Tells the zeros that end an archive from those of an unfinished download.
//!
//! A tar program writes two zero blocks and pads the archive to whole records. Records other than the usual ones
//! are believed only if they explain every archive in the file, because a hole often ends on a round number too.
//! Nearly any length has some divisor, so a record that people hardly use also needs zeros that begin where no
//! hole would.

use std::ops::Range;

use super::BLOCK;

const END_BLOCKS: u64 = 2 * BLOCK;
const USUAL_RECORD: u64 = 20 * BLOCK;
const MAX_RECORD: u64 = 4 << 20;
/// The size in multiples of which downloads are written.
const PAGE: u64 = 4 << 10;
/// The most zeros that end an archive of the usual records.
pub(crate) const MAX_USUAL_ZEROS: u64 = USUAL_RECORD + BLOCK;
/// The longest run of zeros that can be explained.
pub(super) const MAX_ZEROS: u64 = MAX_RECORD + BLOCK;

/// A run of zeros where a header should be.
#[derive(Clone)]
pub(super) struct Zeros {
    pub(super) range: Range<u64>,
    /// How many members come before it in the file.
    pub(super) members: usize,
    /// Whether the byte before it, padding aside, is not zero.
    pub(super) follows_data: bool,
}

impl Zeros {
    pub(super) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// What the archives of a file have shown so far.
#[derive(Default)]
pub(super) struct Padding {
    archive_start: u64,
    /// The greatest common divisor of their lengths.
    common_len: u64,
    /// The first run that takes an unusual record, and the most zeros that such a run has.
    unusual: Option<(Zeros, u64)>,
    /// Whether such a run may have begun inside a member, or on a page's edge.
    looks_like_hole: bool,
}

impl Padding {
    /// Takes `zeros` for the end of an archive, or gives back a run that no tar program wrote.
    pub(super) fn end_archive(&mut self, zeros: Zeros, ends_file: bool) -> Result<(), Zeros> {
        let start = std::mem::replace(&mut self.archive_start, zeros.range.end);
        let (content, len) = (zeros.range.start - start, zeros.range.end - start);
        let usual_len = (content + END_BLOCKS).next_multiple_of(USUAL_RECORD);
        let is_usual = match content {
            0 => len == USUAL_RECORD || ends_file && len == END_BLOCKS,
            // An empty archive may be joined to it.
            _ => zeros.len() == END_BLOCKS || len == usual_len || len == usual_len + USUAL_RECORD,
        };
        // A download that is made in place has its full length, so such a file was only cut within its padding.
        let is_cut =
            content > 0 && ends_file && len < usual_len && (zeros.len() < END_BLOCKS || len % BLOCK != 0);
        if !(is_usual || is_cut) {
            if content == 0 || zeros.len() < END_BLOCKS {
                return Err(zeros);
            }
            let (_, most) = self.unusual.get_or_insert((zeros.clone(), 0));
            *most = zeros.len().max(*most);
            self.looks_like_hole |= !zeros.follows_data || zeros.range.start.is_multiple_of(PAGE);
        }
        self.common_len = greatest_common_divisor(self.common_len, len);
        let Some((first, most)) = &self.unusual else { return Ok(()) };
        let mut records = ((most - BLOCK).next_multiple_of(BLOCK)..=MAX_RECORD).step_by(BLOCK as usize);
        if records.any(|record| {
            self.common_len.is_multiple_of(record) && (is_common(record) || !self.looks_like_hole)
        }) {
            Ok(())
        } else {
            Err(first.clone())
        }
    }

    /// Gives back the first run that takes an unusual record, for a file whose last archive has no end and so confirms
    /// none.
    pub(super) fn end_abruptly(&self) -> Result<(), Zeros> {
        self.unusual.as_ref().map_or(Ok(()), |(first, _)| Err(first.clone()))
    }
}

/// Returns whether people give tar this record: one no larger than the usual, a power of two, or the most that old
/// tapes took.
fn is_common(record: u64) -> bool {
    record <= USUAL_RECORD || record.is_power_of_two() || record == 126 * BLOCK
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
