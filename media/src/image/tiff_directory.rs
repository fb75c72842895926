//! The first directory of tags in a TIFF file, which is also the form of EXIF data.

const ENTRY_BYTES: usize = 12;
/// Where in an entry its parts are. A value that is too long is replaced by its offset.
pub(super) const TYPE: usize = 2;
pub(super) const COUNT: usize = 4;
pub(super) const VALUE: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Directory<'a>(pub(super) &'a [u8]);

impl Directory<'_> {
    pub(super) fn is_big_endian(self) -> bool {
        self.0.starts_with(b"MM")
    }

    pub(super) fn number(self, at: usize, len: usize) -> Option<usize> {
        let (bytes, append) = (self.0.get(at..at + len)?.iter(), |sum, &byte| sum << 8 | usize::from(byte));
        Some(if self.is_big_endian() { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    }

    /// Returns where a tag's entry starts.
    pub(super) fn entry(self, tag: usize) -> Option<usize> {
        let start = self.number(4, 4)?;
        let mut entries = (0..self.number(start, 2)?).map(|number| start + 2 + number * ENTRY_BYTES);
        entries.find(|&at| self.number(at, 2) == Some(tag))
    }
}

/// Returns whether it begins as a TIFF or a BigTIFF does.
pub(super) fn is_tiff(data: &[u8]) -> bool {
    matches!(data, [b'I', b'I', 42 | 43, 0, ..] | [b'M', b'M', 0, 42 | 43, ..])
}
