//! The two ways in which an archive's bytes arrive: from a file that can be skipped through, or in order.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

const SMALLEST: usize = 4 << 10;
const LARGEST: usize = 512 << 10;
/// The gap below which reading through it costs less than another system call.
const NEAR: u64 = 8 << 10;
/// The most memory that is reserved ahead. A header may state any size, so more is taken only as the bytes arrive.
const MAX_RESERVED: u64 = 64 << 20;

/// A source of bytes from front to back. Each call gives less than it was asked for only at the end.
pub(crate) trait Input {
    fn read(&mut self, len: usize) -> io::Result<&[u8]>;

    /// Passes over up to `len` bytes, and returns how many there were.
    fn skip(&mut self, len: u64) -> io::Result<u64>;
}

/// An input from a file, which fetches little more than the headers between large members, and long runs of small
/// ones.
pub(crate) struct Window<'a> {
    file: &'a File,
    file_len: u64,
    position: u64,
    start: u64,
    buffer: Vec<u8>,
}

impl<'a> Window<'a> {
    pub(crate) fn new(file: &'a File, file_len: u64) -> Self {
        Self { file, file_len, position: 0, start: 0, buffer: Vec::new() }
    }
}

impl Input for Window<'_> {
    fn read(&mut self, len: usize) -> io::Result<&[u8]> {
        let (offset, len) = (self.position, self.skip(len as u64)? as usize);
        let end = self.start + self.buffer.len() as u64;
        if self.position > end {
            let size =
                if offset < end + NEAR { (self.buffer.len() * 2).clamp(SMALLEST, LARGEST) } else { SMALLEST };
            self.buffer.resize((self.file_len - offset).min(size.max(len) as u64) as usize, 0);
            self.start = offset;
            self.file.read_exact_at(&mut self.buffer, offset).inspect_err(|_| self.buffer.clear())?;
        }
        Ok(&self.buffer[(offset - self.start) as usize..][..len])
    }

    fn skip(&mut self, len: u64) -> io::Result<u64> {
        let len = len.min(self.file_len - self.position);
        self.position += len;
        Ok(len)
    }
}

/// An input from any buffered reader.
pub(crate) struct InOrder<R> {
    reader: R,
    scratch: Vec<u8>,
}

impl<R: Read> InOrder<R> {
    pub(crate) fn new(reader: R) -> Self {
        Self { reader, scratch: Vec::new() }
    }

    pub(super) fn read_owned(&mut self, len: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len.min(MAX_RESERVED) as usize)?;
        self.reader.by_ref().take(len).read_to_end(&mut bytes).map(|_| bytes)
    }
}

impl<R: Read> Input for InOrder<R> {
    fn read(&mut self, len: usize) -> io::Result<&[u8]> {
        self.scratch.resize(self.scratch.len().max(len), 0);
        let mut filled = 0;
        while filled < len {
            match self.reader.read(&mut self.scratch[filled..len])? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(&self.scratch[..filled])
    }

    fn skip(&mut self, len: u64) -> io::Result<u64> {
        let mut left = len;
        while left > 0 {
            match self.read(left.min(LARGEST as u64) as usize)?.len() {
                0 => break,
                count => left -= count as u64,
            }
        }
        Ok(len - left)
    }
}
