//! Reads a file front to back through a buffer that adapts to how far apart the reads are.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const SMALLEST: usize = 4 << 10;
const LARGEST: usize = 512 << 10;
/// Reading through a shorter gap costs less than another system call.
const NEAR: u64 = 8 << 10;

/// Bytes of a known length that can be read anywhere.
pub(crate) trait Archive {
    fn len(&self) -> u64;

    /// The range must lie within [`Archive::len`].
    fn read(&mut self, offset: u64, len: usize) -> io::Result<&[u8]>;
}

/// Fetches little more than the headers between large members, and long runs of small ones.
pub(crate) struct Window<'a> {
    file: &'a File,
    file_len: u64,
    start: u64,
    buffer: Vec<u8>,
}

impl<'a> Window<'a> {
    pub(crate) fn new(file: &'a File, file_len: u64) -> Self {
        Self { file, file_len, start: 0, buffer: Vec::new() }
    }
}

impl Archive for Window<'_> {
    fn len(&self) -> u64 {
        self.file_len
    }

    fn read(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        let end = self.start + self.buffer.len() as u64;
        if offset < self.start || offset + len as u64 > end {
            let size =
                if offset < end + NEAR { (self.buffer.len() * 2).clamp(SMALLEST, LARGEST) } else { SMALLEST };
            self.buffer.resize((self.file_len - offset).min(size.max(len) as u64) as usize, 0);
            self.start = offset;
            self.file.read_exact_at(&mut self.buffer, offset).inspect_err(|_| self.buffer.clear())?;
        }
        Ok(&self.buffer[(offset - self.start) as usize..][..len])
    }
}

#[cfg(test)]
impl Archive for &[u8] {
    fn len(&self) -> u64 {
        <[u8]>::len(self) as u64
    }

    fn read(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        Ok(&self[offset as usize..][..len])
    }
}
