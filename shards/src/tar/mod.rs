//! Lists the members of a ustar, GNU or PAX archive.
//!
//! Invariant: memory is bounded whatever the input, and a member's data is passed over or read only if
//! it lies wholly within the archive. The `tar` crate gives neither, which is why this exists.

mod extent;
mod header;
mod input;
mod padding;
mod sniff;
mod sparse;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::ops::Range;

pub(crate) use extent::{Extent, LongName};
pub(crate) use header::{BLOCK, Block, SIGNATURE_BITS, begins_with_header, signature, signature_of_line};
use header::{Header, Overrides, until_nul};
pub(crate) use input::{InOrder, Input, Window};
pub(crate) use padding::MAX_USUAL_ZEROS;
use padding::{MAX_ZEROS, Padding, Zeros};
pub(crate) use sniff::{PARQUET_REMEDY, SNIFFED_BYTES, compression_of};
pub(crate) use sparse::Sparse;

use tarfeed_base::error::{Error, Result, quoted};

/// The most bytes in a member's name.
pub const MAX_NAME: usize = 64 << 10;
const ZERO_BLOCK: Block = [0; BLOCK as usize];
const MAX_EXTENSION_HEADER: u64 = 16 << 20;
/// The most bytes in a member of a stream, and in a sparse one, whose sizes no file vouches for.
const MAX_UNVOUCHED_SIZE: u64 = 4 << 30;

/// A member that has bytes of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) extent: Extent,
    pub(crate) sparse: Option<Box<Sparse>>,
    /// The time of the last change, in nanoseconds since 1970. A line has none.
    pub(crate) modified: Option<i64>,
}

/// What a member is: a file, or a link with its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Content {
    File(Stored),
    HardLink(Vec<u8>),
    Symlink(Vec<u8>),
}

/// What a scan finds next in an archive.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Member {
        path: Vec<u8>,
        content: Content,
    },
    /// A zero block, which the next entry shows to be an end or a hole. A stream need not wait for that.
    ZeroBlock,
    /// The zeros that end an archive. More may follow, since archives can be joined with `cat`.
    End(Range<u64>),
}

/// A reader that goes through an archive's members in order, and checks its headers and its padding.
pub(crate) struct Scanner<I> {
    input: I,
    offset: u64,
    at_end_block: bool,
    /// The block that ended a run of zeros.
    ahead: Option<Block>,
    /// Where the run of zeros begins that has yet to be read through.
    zeros_start: Option<u64>,
    padding: Padding,
    members: usize,
    ends_in_data: bool,
    /// The zeros that the scan failed at.
    hole: Option<Zeros>,
    /// The size of the last member's data, until that has been passed over or read.
    unread: u64,
    /// That member's path.
    path: Vec<u8>,
}

impl<I: Input> Scanner<I> {
    pub(crate) fn new(input: I) -> Self {
        Self {
            input,
            offset: 0,
            at_end_block: false,
            ahead: None,
            zeros_start: None,
            padding: Padding::default(),
            members: 0,
            ends_in_data: true,
            hole: None,
            unread: 0,
            path: Vec::new(),
        }
    }

    /// Returns how much has been scanned.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns whether the last blocks were end-of-archive blocks.
    pub(crate) fn has_ended_well(&self) -> bool {
        self.at_end_block
    }

    /// Returns whether the last member's last byte is not zero, so that no hole after it can have begun inside it.
    pub(crate) fn ends_in_data(&self) -> bool {
        self.ends_in_data
    }

    /// Returns how many members came before the hole that the scan failed at. It may have begun in the last one's
    /// data.
    pub(crate) fn members_before_hole(&self) -> Option<usize> {
        self.hole.as_ref().map(|hole| hole.members)
    }

    /// Returns the next file, link or end block. Folders, devices and the like are passed over. A file's data is not
    /// known to be there until [`Scanner::pass_data`].
    pub(crate) fn next(&mut self) -> Result<Option<Entry>> {
        if let Some(start) = self.zeros_start.take() {
            return self.end_of_archive(start).map(Some);
        }
        let mut extended: Option<Overrides> = None;
        loop {
            self.pass_data()?;
            let start = self.offset - self.ahead.map_or(0, |_| BLOCK);
            let block = match self.ahead.take().map_or_else(|| self.next_block(), |block| Ok(Some(block)))? {
                None if extended.is_some() => return Err(truncated(start, "between a member's headers")),
                None if self.at_end_block => return Ok(None),
                None => {
                    return self.padding.end_abruptly().map(|()| None).map_err(|zeros| self.fail_at(zeros));
                }
                Some(ZERO_BLOCK) if extended.is_some() => {
                    return Err(damaged(start, "there are zeros between a member's headers"));
                }
                Some(ZERO_BLOCK) => {
                    self.zeros_start = Some(start);
                    return Ok(Some(Entry::ZeroBlock));
                }
                Some(block) => block,
            };
            let header = Header::new(&block).ok_or_else(|| self.not_a_header(start, &block))?;
            let stated_size =
                header.size().ok_or_else(|| damaged(start, "a member's size is not a number"))?;
            self.at_end_block = false;

            match header.type_flag() {
                flag @ (b'x' | b'X' | b'L' | b'K') => {
                    let overrides = extended.get_or_insert_default();
                    let data = self.read_extension(stated_size)?;
                    if matches!(flag, b'L' | b'K') && has_hole(data) {
                        return Err(damaged(start, "a long name is overwritten with zeros"));
                    }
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
                        self.members += 1;
                        return Ok(Some(entry));
                    }
                }
            }
        }
    }

    /// Reads on through the zeros that begin at `start`, which must be an archive's end.
    fn end_of_archive(&mut self, start: u64) -> Result<Entry> {
        self.at_end_block = true;
        let mut next = Some(ZERO_BLOCK);
        while next == Some(ZERO_BLOCK) && self.offset - start <= MAX_ZEROS {
            next = self.next_block()?;
        }
        self.ahead = next.filter(|block| *block != ZERO_BLOCK);
        let range = start..self.offset - self.ahead.map_or(0, |_| BLOCK);
        let ended = self.padding.end_archive(
            Zeros { range: range.clone(), members: self.members, follows_data: self.ends_in_data },
            next.is_none(),
        );
        // Zeros that take an unusual record to explain were a hole after all, if no archive follows them.
        let is_abrupt = self.ahead.is_some_and(|block| !begins_with_header(&block));
        let ended = ended.and_then(|()| if is_abrupt { self.padding.end_abruptly() } else { Ok(()) });
        ended.map(|()| Entry::End(range)).map_err(|zeros| self.fail_at(zeros))
    }

    fn fail_at(&mut self, zeros: Zeros) -> Error {
        let amount =
            if zeros.len() > MAX_ZEROS { "over 4 MiB".into() } else { format!("{} bytes", zeros.len()) };
        let cause = format!(
            "it has {amount} of zeros at byte {}, which are not tar's padding, as when a download is unfinished",
            zeros.range.start
        );
        self.hole = Some(zeros);
        Error::bad_shard(
            cause,
            "fetch the shard again; if tar was given an unusual -b, write it again without that",
        )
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
                let extent = Extent { offset, size, signature, is_line: false, long_name: None };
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

    /// Returns the next block, or `None` where the archive ends between blocks, or within its final zeros.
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
        (self.unread, self.ends_in_data) = (size, true);
        path.clone_into(&mut self.path);
    }

    /// Goes past the last member's data, and fails if it is not all there.
    pub(crate) fn pass_data(&mut self) -> Result<()> {
        self.pass_rest(0)
    }

    fn pass_rest(&mut self, taken: u64) -> Result<()> {
        let size = std::mem::take(&mut self.unread);
        let rest = size.checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX) - taken;
        let before_last = (size - taken).saturating_sub(1);
        let mut passed = self.input.skip(before_last).map_err(unreadable)?;
        if size > taken && passed == before_last {
            let last = self.input.read(1).map_err(unreadable)?;
            (self.ends_in_data, passed) = (last != [0], passed + last.len() as u64);
        }
        passed += self.input.skip(rest - passed).map_err(unreadable)?;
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
    /// Returns the last member's data, in place of [`Scanner::pass_data`].
    pub(crate) fn read_data(&mut self) -> Result<Vec<u8>> {
        self.check_size(self.unread)?;
        let data = self.input.read_owned(self.unread).map_err(unreadable)?;
        self.ends_in_data = data.last() != Some(&0);
        self.pass_rest(data.len() as u64).map(|()| data)
    }
}

/// Returns whether a block of a long name begins with a zero, other than the one that may end it.
fn has_hole(text: &[u8]) -> bool {
    text.split_last().is_some_and(|(_, text)| text.iter().step_by(BLOCK as usize).any(|&byte| byte == 0))
}

fn unreadable(error: std::io::Error) -> Error {
    Error::io("read it", &error)
}

fn refusal(path: &[u8], fault: &str, remedy: &str) -> Error {
    Error::bad_shard(format!("member {} {fault}", quoted(path)), remedy)
}

fn truncated(offset: u64, place: &str) -> Error {
    let remedy =
        "fetch or write the shard again, or if it is a piece of a split archive, join the pieces with `cat`";
    Error::bad_shard(format!("it is truncated at byte {offset}, {place}"), remedy)
}

fn damaged(offset: u64, cause: &str) -> Error {
    Error::damaged(format!("it is damaged at byte {offset}: {cause}"))
}
