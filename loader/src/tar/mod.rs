//! Lists the members of a ustar, GNU or PAX archive.
//!
//! Invariant: memory is bounded whatever the input, and a member's data is passed over or read only if
//! it lies wholly within the archive. The `tar` crate gives neither, which is why this exists.

mod header;
mod input;
mod sniff;
mod sparse;
#[cfg(test)]
mod tests;

use std::io::Read;

pub(crate) use header::{BLOCK, Block, SIGNATURE_BITS, begins_with_header, signature, signature_of_line};
use header::{Header, Overrides, until_nul};
pub(crate) use input::{InOrder, Input, Window};
pub(crate) use sparse::Sparse;

use crate::error::{Error, Result, quoted};

pub(crate) const MAX_NAME: usize = 64 << 10;
const MAX_EXTENSION_HEADER: u64 = 16 << 20;
/// Tar programs pad an archive to a whole record, usually of 10 KiB.
const MOST_PADDING: u64 = 1 << 20;
/// For a member of a stream, and for a sparse one, whose sizes no file vouches for.
const MAX_UNVOUCHED_SIZE: u64 = 4 << 30;

/// Where a member's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) offset: u64,
    pub(crate) size: u64,
    /// Of the block before the bytes, which is their header; or, for a line, of the bytes themselves.
    pub(crate) signature: u32,
    pub(crate) is_line: bool,
}

impl Extent {
    /// The header, if there is one, and the data.
    pub(crate) fn with_header(self) -> std::ops::Range<u64> {
        self.offset.saturating_sub(if self.is_line { 0 } else { BLOCK })..self.offset + self.size
    }

    /// Whether `bytes` start with the header that this member was indexed with.
    pub(crate) fn has_header(self, bytes: &[u8]) -> bool {
        bytes.first_chunk().map(signature) == Some(self.signature)
    }
}

/// A member that has bytes of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) extent: Extent,
    pub(crate) sparse: Option<Box<Sparse>>,
    /// In nanoseconds since 1970. A line has none.
    pub(crate) modified: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    File(Stored),
    HardLink(Vec<u8>),
    Symlink(Vec<u8>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Member {
        path: Vec<u8>,
        content: Content,
    },
    /// An end-of-archive block. More may follow, since archives can be joined with `cat`.
    End,
}

pub(crate) struct Scanner<I> {
    input: I,
    offset: u64,
    at_end_block: bool,
    /// Where the latest end blocks begin.
    content_end: u64,
    /// The size of the last member's data, until that has been passed over or read.
    unread: u64,
    /// That member's path.
    path: Vec<u8>,
}

impl<I: Input> Scanner<I> {
    pub(crate) fn new(input: I) -> Self {
        Self { input, offset: 0, at_end_block: false, content_end: 0, unread: 0, path: Vec::new() }
    }

    /// How much has been scanned.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the last blocks were end-of-archive blocks, and not the zeros of an unfinished download.
    pub(crate) fn has_ended_well(&self) -> bool {
        self.at_end_block && self.offset - self.content_end <= MOST_PADDING
    }

    /// The next file, link or end block. Folders, devices and the like are passed over. A file's data
    /// is not known to be there until [`Scanner::pass_data`].
    pub(crate) fn next(&mut self) -> Result<Option<Entry>> {
        let mut extended: Option<Overrides> = None;
        loop {
            self.pass_data()?;
            let start = self.offset;
            let block = self.next_block()?;
            let Some(block) = block.filter(|block| *block != [0; BLOCK as usize]) else {
                if extended.is_some() {
                    return Err(truncated(start, "between a member's headers"));
                }
                if !self.at_end_block {
                    (self.at_end_block, self.content_end) = (block.is_some(), start);
                }
                return Ok(block.map(|_| Entry::End));
            };
            let header = Header::new(&block).ok_or_else(|| self.not_a_header(start, &block))?;
            let stated_size =
                header.size().ok_or_else(|| damaged(start, "a member's size is not a number"))?;
            self.at_end_block = false;

            match header.type_flag() {
                flag @ (b'x' | b'X' | b'L' | b'K') => {
                    let overrides = extended.get_or_insert_default();
                    let data = self.read_extension(stated_size)?;
                    match flag {
                        b'L' => overrides.path = Some(until_nul(data).to_vec()),
                        b'K' => overrides.link_target = Some(until_nul(data).to_vec()),
                        _ => overrides
                            .add_pax(data)
                            .ok_or_else(|| damaged(start, "a PAX record is malformed"))?,
                    }
                }
                b'g' => self.expect_data(stated_size, b"pax_global_header"),
                _ => {
                    if let Some(entry) =
                        self.member(&header, stated_size, extended.take().unwrap_or_default())?
                    {
                        return Ok(Some(entry));
                    }
                }
            }
        }
    }

    fn member(&mut self, header: &Header, size: u64, mut overrides: Overrides) -> Result<Option<Entry>> {
        let path = overrides.sparse_path.take().or(overrides.path.take()).unwrap_or_else(|| header.path());
        let mut target = || overrides.link_target.take().unwrap_or_else(|| header.link_target());
        if path.len() > MAX_NAME {
            return Err(refusal(
                &path,
                "has a name of more than 64 KiB",
                "write the shard with shorter names",
            ));
        }
        let content = match header.type_flag() {
            b'M' => {
                return Err(refusal(
                    &path,
                    "continues another volume",
                    "pack the shard again without --multi-volume",
                ));
            }
            b'1' => Content::HardLink(target()),
            b'2' => Content::Symlink(target()),
            // Devices, folders and pipes have no data, whatever size they state.
            b'3'..=b'6' => return Ok(None),
            flag => {
                self.expect_data(overrides.size.unwrap_or(size), &path);
                // GNU's folder listings and volume labels, and the oldest way to mark a folder.
                if matches!(flag, b'D' | b'V') || path.ends_with(b"/") {
                    return Ok(None);
                }
                let modified = Some(overrides.modified.unwrap_or_else(|| header.modified()));
                let mut before_data = *header.block();
                let sparse = self.sparse_map(header, overrides, &mut before_data)?;
                let (offset, size, signature) = (self.offset, self.unread, signature(&before_data));
                let extent = Extent { offset, size, signature, is_line: false };
                Content::File(Stored { extent, sparse: sparse.map(Box::new), modified })
            }
        };
        Ok(Some(Entry::Member { path, content }))
    }

    fn check_size(&self, size: u64) -> Result<()> {
        if size <= MAX_UNVOUCHED_SIZE {
            return Ok(());
        }
        let fault = format!("has {size} bytes, and the limit is 4 GiB in a stream or for a sparse member");
        Err(refusal(&self.path, &fault, "split it, or use `open` on a plain shard"))
    }

    /// `None` where the archive ends between blocks, or within its final zeros.
    fn next_block(&mut self) -> Result<Option<Block>> {
        let (start, at_end_block) = (self.offset, self.at_end_block);
        let bytes = self.input.read(BLOCK as usize).map_err(unreadable)?;
        self.offset += bytes.len() as u64;
        match bytes.try_into() {
            Ok(block) => Ok(Some(block)),
            Err(_) if start == 0 => Err(sniff::recognise(bytes).unwrap_or_else(|| {
                if bytes.contains(&0) {
                    truncated(bytes.len() as u64, "inside its first header")
                } else {
                    sniff::unknown(bytes)
                }
            })),
            Err(_) if bytes.iter().all(|&byte| byte == 0) => Ok(None),
            Err(_) if at_end_block => {
                Err(truncated(self.offset, "inside a header that follows the end blocks"))
            }
            Err(_) => Err(truncated(self.offset, "inside a header")),
        }
    }

    fn expect_data(&mut self, size: u64, path: &[u8]) {
        self.unread = size;
        path.clone_into(&mut self.path);
    }

    /// Goes past the last member's data, and fails if it is not all there.
    pub(crate) fn pass_data(&mut self) -> Result<()> {
        self.pass_rest(0)
    }

    fn pass_rest(&mut self, taken: u64) -> Result<()> {
        let size = std::mem::take(&mut self.unread);
        let rest = size.checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX) - taken;
        let passed = self.input.skip(rest).map_err(unreadable)?;
        self.offset += taken + passed;
        if passed < rest {
            return Err(truncated(
                self.offset,
                &format!("inside member {} of {size} bytes", quoted(&self.path)),
            ));
        }
        Ok(())
    }

    fn read_extension(&mut self, size: u64) -> Result<&[u8]> {
        if size > MAX_EXTENSION_HEADER {
            return Err(damaged(self.offset - BLOCK, "a long name or PAX header has more than 16 MiB"));
        }
        let padded = size.next_multiple_of(BLOCK) as usize;
        let bytes = self.input.read(padded).map_err(unreadable)?;
        self.offset += bytes.len() as u64;
        if bytes.len() < padded {
            return Err(truncated(self.offset, "inside a long name or PAX header"));
        }
        Ok(&bytes[..size as usize])
    }

    fn not_a_header(&self, offset: u64, block: &Block) -> Error {
        match offset {
            0 => sniff::recognise(block).unwrap_or_else(|| sniff::unknown(block)),
            _ if self.at_end_block => damaged(offset, "what follows the end blocks is not a tar header"),
            _ => damaged(offset, "a header's checksum is wrong"),
        }
    }
}

impl<R: Read> Scanner<InOrder<R>> {
    /// The last member's data, in place of [`Scanner::pass_data`].
    pub(crate) fn read_data(&mut self) -> Result<Vec<u8>> {
        self.check_size(self.unread)?;
        let data = self.input.read_owned(self.unread).map_err(unreadable)?;
        self.pass_rest(data.len() as u64).map(|()| data)
    }
}

fn unreadable(error: std::io::Error) -> Error {
    Error::io("read it", &error)
}

fn refusal(path: &[u8], fault: &str, remedy: &str) -> Error {
    Error::bad_shard(format!("member {} {fault}", quoted(path)), remedy)
}

fn truncated(offset: u64, place: &str) -> Error {
    Error::damaged(format!("it is truncated at byte {offset}, {place}"))
}

fn damaged(offset: u64, cause: &str) -> Error {
    Error::damaged(format!("it is damaged at byte {offset}: {cause}"))
}
