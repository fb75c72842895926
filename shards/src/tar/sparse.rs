//! Members whose runs of zeros were left out of the archive.

use std::ops::Range;

use super::header::{Header, Overrides, add_gnu_pieces, decimal};
use super::{BLOCK, Block, Input, Scanner, damaged, refusal, truncated};
use tarfeed_base::error::{Error, Result};

/// The most pieces of a sparse member, since each takes memory.
pub(super) const MAX_PIECES: usize = 1 << 20;

/// The map of a sparse member, which says where the stored bytes go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sparse {
    /// The member's size with the zeros.
    pub size: u64,
    /// The offset and length of each stored piece.
    pub(crate) pieces: Vec<[u64; 2]>,
}

impl Sparse {
    /// Returns whether the pieces are in order, lie within the size, and add up to what is stored.
    pub(crate) fn fits(&self, stored: u64) -> bool {
        let ends = self.pieces.iter().try_fold((0, 0), |(end, total), &[offset, len]| {
            Some((offset.checked_add(len).filter(|_| offset >= end)?, total + len))
        });
        ends.is_some_and(|(end, total)| end <= self.size && total == stored)
    }

    pub(crate) fn expand(&self, stored: &[u8]) -> Result<Vec<u8>> {
        self.expand_part(0..self.size, stored.len() as u64, |offset, piece| {
            piece.copy_from_slice(&stored[offset as usize..][..piece.len()]);
            Ok(())
        })
    }

    /// Returns a part of the member, with its zeros. `read` fills a buffer from an offset within the `stored` bytes.
    pub(crate) fn expand_part(
        &self,
        part: Range<u64>,
        stored: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Vec<u8>> {
        if !self.fits(stored) {
            return Err(Error::damaged("the map of a sparse member does not fit its data"));
        }
        let size = (part.end - part.start) as usize;
        let mut bytes: Vec<u8> =
            zerocopy::FromZeros::new_vec_zeroed(size).map_err(|_| Error::out_of_memory(size))?;
        let mut before = 0;
        for &[offset, len] in self.pieces.iter().take_while(|piece| piece[0] < part.end) {
            let (start, end) = (offset.max(part.start), (offset + len).min(part.end));
            if start < end {
                let within = (start - part.start) as usize..(end - part.start) as usize;
                read(before + start - offset, &mut bytes[within])?;
            }
            before += len;
        }
        Ok(bytes)
    }
}

impl<I: Input> Scanner<I> {
    /// Reads whichever of GNU's four kinds of map the member has, and leaves the last block read in `block`.
    pub(super) fn sparse_map(
        &mut self,
        header: &Header,
        overrides: Overrides,
        block: &mut Block,
    ) -> Result<Option<Sparse>> {
        let start = self.offset;
        let malformed = || damaged(start, "the map of a sparse member is malformed");
        let (size, mut numbers) = match overrides.sparse {
            _ if header.type_flag() == b'S' => (header.sparse_size().ok_or_else(malformed)?, Vec::new()),
            Some(found) => found,
            None if overrides.map_is_in_data => return Err(malformed()),
            None => return Ok(None),
        };
        let next_block = |scanner: &mut Self, numbers: usize| match scanner.next_block()? {
            Some(block) => scanner.check_pieces(numbers).map(|()| block),
            None => Err(truncated(scanner.offset, "inside the map of a sparse member")),
        };
        if header.type_flag() == b'S' {
            let mut has_more = add_gnu_pieces(header.sparse_area(), &mut numbers).ok_or_else(malformed)?;
            while has_more {
                *block = next_block(self, numbers.len() + (self.offset - start) as usize / BLOCK as usize)?;
                has_more = add_gnu_pieces(&block[..505], &mut numbers).ok_or_else(malformed)?;
            }
        } else if overrides.map_is_in_data {
            // A count of pieces and then their numbers, one a line.
            let (mut line, mut count) = (Vec::new(), None);
            while count != Some(numbers.len() as u64) {
                self.unread =
                    self.unread.checked_sub(BLOCK).filter(|_| line.len() < 32).ok_or_else(malformed)?;
                *block = next_block(self, numbers.len())?;
                for &byte in block.iter() {
                    match (byte, count) {
                        (_, Some(count)) if count == numbers.len() as u64 => break,
                        (b'\n', _) => {
                            let number = decimal(&std::mem::take(&mut line)).ok_or_else(malformed)?;
                            if count.is_some() {
                                numbers.push(number)
                            } else {
                                count = Some(number.saturating_mul(2))
                            }
                        }
                        _ => line.push(byte),
                    }
                }
            }
        }
        self.check_size(size)?;
        self.check_pieces(numbers.len())?;
        let sparse = Sparse { size, pieces: numbers.as_chunks().0.to_vec() };
        if sparse.fits(self.unread) { Ok(Some(sparse)) } else { Err(malformed()) }
    }

    /// Refuses a map of too many pieces. Each piece has two numbers.
    fn check_pieces(&self, numbers: usize) -> Result<()> {
        if numbers <= 2 * MAX_PIECES {
            return Ok(());
        }
        Err(refusal(
            &self.path,
            "is sparse in more than a million pieces",
            "pack the shard again without --sparse",
        ))
    }
}
