//! Lists the members of a ustar, GNU or PAX archive.
//!
//! Invariant: memory is bounded whatever the input, and every member listed lies wholly within the
//! archive. The `tar` crate gives neither, which is why this exists.

mod header;
mod sniff;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use header::{BLOCK, Block, SIGNATURE_BITS, signature};
use header::{Header, Overrides, until_nul};
pub(crate) use window::{Archive, Window};

use crate::error::{Error, Result, quoted};

const MAX_NAME: usize = 64 << 10;
const MAX_EXTENSION_HEADER: u64 = 16 << 20;
const FETCH_AGAIN: &str = "fetch or write the shard again";

/// Where a member's bytes are. Its header is the block before them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) offset: u64,
    pub(crate) size: u64,
    pub(crate) signature: u32,
}

impl Extent {
    /// The header and the data.
    pub(crate) fn with_header(self) -> std::ops::Range<u64> {
        self.offset.saturating_sub(BLOCK)..self.offset + self.size
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Content {
    File(Extent),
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

pub(crate) struct Scanner<A> {
    archive: A,
    offset: u64,
    at_end_block: bool,
}

impl<A: Archive> Scanner<A> {
    pub(crate) fn new(archive: A) -> Self {
        Self { archive, offset: 0, at_end_block: false }
    }

    /// How much has been scanned.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the last block scanned was an end-of-archive block.
    pub(crate) fn at_end_block(&self) -> bool {
        self.at_end_block
    }

    /// The next file, link or end block. Folders, devices and the like are passed over.
    pub(crate) fn next(&mut self) -> Result<Option<Entry>> {
        let mut extended: Option<Overrides> = None;
        loop {
            let start = self.offset;
            let block = self.next_block()?;
            let Some(block) = block.filter(|block| *block != [0; BLOCK as usize]) else {
                if extended.is_some() {
                    return Err(truncated(start, "between a member's headers"));
                }
                self.at_end_block |= block.is_some();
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
                b'g' => _ = self.skip_data(stated_size, b"pax_global_header")?,
                _ => {
                    let overrides = extended.take().unwrap_or_default();
                    if let Some(entry) = self.member(&header, signature(&block), stated_size, overrides)? {
                        return Ok(Some(entry));
                    }
                }
            }
        }
    }

    fn member(
        &mut self,
        header: &Header,
        signature: u32,
        size: u64,
        overrides: Overrides,
    ) -> Result<Option<Entry>> {
        let path = overrides.path.unwrap_or_else(|| header.path());
        let size = overrides.size.unwrap_or(size);
        let target = || overrides.link_target.unwrap_or_else(|| header.link_target());
        let refuse =
            |what: &str, remedy| Err(Error::bad_shard(format!("member {} {what}", quoted(&path)), remedy));
        if path.len() > MAX_NAME {
            return refuse("has a name of more than 64 KiB", "write the shard with shorter names");
        }
        let content = match header.type_flag() {
            flag if flag == b'S' || overrides.sparse => {
                return refuse("is sparse, which is not supported", "pack the shard again without --sparse");
            }
            b'M' => return refuse("continues another volume", "pack the shard again without --multi-volume"),
            b'1' => Content::HardLink(target()),
            b'2' => Content::Symlink(target()),
            // Devices, folders and pipes have no data, whatever size they state.
            b'3'..=b'6' => return Ok(None),
            flag => {
                let offset = self.skip_data(size, &path)?;
                // GNU's folder listings and volume labels, and the oldest way to mark a folder.
                if matches!(flag, b'D' | b'V') || path.ends_with(b"/") {
                    return Ok(None);
                }
                Content::File(Extent { offset, size, signature })
            }
        };
        Ok(Some(Entry::Member { path, content }))
    }

    /// `None` where the archive ends between blocks, or within its final zeros.
    fn next_block(&mut self) -> Result<Option<Block>> {
        let start = self.offset;
        let len = (self.archive.len() - start).min(BLOCK) as usize;
        self.offset += len as u64;
        let at_end_block = self.at_end_block;
        let bytes = self.archive.read(start, len).map_err(|error| Error::io("read it", &error))?;
        match bytes.try_into() {
            Ok(block) => Ok(Some(block)),
            Err(_) if start == 0 => Err(sniff::recognise(bytes).unwrap_or_else(|| {
                if bytes.contains(&0) {
                    truncated(len as u64, "inside its first header")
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

    /// Returns where the data starts.
    fn skip_data(&mut self, size: u64, path: &[u8]) -> Result<u64> {
        let (start, len) = (self.offset, self.archive.len());
        match size.checked_next_multiple_of(BLOCK).filter(|&padded| padded <= len - start) {
            Some(padded) => self.offset += padded,
            None => return Err(truncated(len, &format!("inside member {} of {size} bytes", quoted(path)))),
        }
        Ok(start)
    }

    fn read_extension(&mut self, size: u64) -> Result<&[u8]> {
        if size > MAX_EXTENSION_HEADER {
            return Err(damaged(self.offset - BLOCK, "a long name or PAX header has more than 16 MiB"));
        }
        let start = self.skip_data(size, b"(extension header)")?;
        self.archive.read(start, size as usize).map_err(|error| Error::io("read it", &error))
    }

    fn not_a_header(&self, offset: u64, block: &Block) -> Error {
        match offset {
            0 => sniff::recognise(block).unwrap_or_else(|| sniff::unknown(block)),
            _ if self.at_end_block => damaged(offset, "what follows the end blocks is not a tar header"),
            _ => damaged(offset, "a header's checksum is wrong"),
        }
    }
}

fn truncated(offset: u64, place: &str) -> Error {
    Error::bad_shard(format!("it is truncated at byte {offset}, {place}"), FETCH_AGAIN)
}

fn damaged(offset: u64, cause: &str) -> Error {
    Error::bad_shard(format!("it is damaged at byte {offset}: {cause}"), FETCH_AGAIN)
}
