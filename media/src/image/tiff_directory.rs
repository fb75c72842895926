//! The first directory of tags in a TIFF or BigTIFF file, which is also the form of EXIF data.

const LONG: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Directory<'a>(pub(super) &'a [u8]);

impl Directory<'_> {
    pub(super) fn is_big_endian(self) -> bool {
        self.0.starts_with(b"MM")
    }

    fn number(self, at: usize, len: usize) -> Option<usize> {
        let (bytes, append) =
            (self.0.get(at..)?.get(..len)?.iter(), |sum, &byte| sum << 8 | usize::from(byte));
        Some(if self.is_big_endian() { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    }

    /// Returns the place and the length of a tag's value, which must be a single short or long integer.
    pub(super) fn place(self, tag: u16) -> Option<(usize, usize)> {
        let (count_len, offset_len) = if self.number(2, 2)? == 43 { (8, 8) } else { (2, 4) };
        let start = self.number(offset_len, offset_len)?;
        let count = self.number(start, count_len)?;
        let mut entries = (start + count_len..self.0.len()).step_by(4 + 2 * offset_len).take(count);
        let entry = entries.find(|&at| self.number(at, 2) == Some(tag.into()))?;
        Some((entry + 4 + offset_len, if self.number(entry + 2, 2)? == LONG { 4 } else { 2 }))
    }

    /// Returns the value of such a tag.
    pub(super) fn value(self, tag: u16) -> Option<usize> {
        self.place(tag).and_then(|(at, len)| self.number(at, len))
    }
}

/// Returns whether it begins as a TIFF or a BigTIFF does.
pub(super) fn is_tiff(data: &[u8]) -> bool {
    matches!(data, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}
