//! Members whose runs of zeros were left out of the archive.

use crate::error::{Error, Result};

/// Each takes memory.
pub(super) const MOST_PIECES: usize = 1 << 20;

/// Where the stored bytes go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sparse {
    /// With the zeros.
    pub(crate) size: u64,
    /// The offset and length of each stored piece.
    pub(crate) pieces: Vec<[u64; 2]>,
}

impl Sparse {
    /// Whether the pieces are in order, lie within the size, and add up to what is stored.
    pub(crate) fn fits(&self, stored: u64) -> bool {
        let ends = self.pieces.iter().try_fold((0, 0), |(end, total), &[offset, len]| {
            Some((offset.checked_add(len).filter(|_| offset >= end)?, total + len))
        });
        ends.is_some_and(|(end, total)| end <= self.size && total == stored)
    }

    pub(crate) fn expand(&self, mut stored: &[u8]) -> Result<Vec<u8>> {
        if !self.fits(stored.len() as u64) {
            return Err(Error::damaged("the map of a sparse member does not fit its data"));
        }
        let bytes = zerocopy::FromZeros::new_vec_zeroed(self.size as usize);
        let mut bytes: Vec<u8> = bytes.map_err(|_| Error::out_of_memory(self.size as usize))?;
        for &[offset, len] in &self.pieces {
            let piece;
            (piece, stored) = stored.split_at(len as usize);
            bytes[offset as usize..][..piece.len()].copy_from_slice(piece);
        }
        Ok(bytes)
    }
}
