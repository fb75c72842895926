//! Scans a shard and makes the bytes of its index.

use std::fs::File;
use std::io::{BufReader, Read};

use super::format::{self, FileVersion, MAX_SHARD_SIZE};
use super::group::{Cut, Listing, SMALLER_SHARDS};
use super::tables::Tables;
use crate::io::ProgressFn;
use crate::lines::{self, Lines};
use crate::members::{DamagePolicy, Filter};
use crate::tar::{Entry, InOrder, Input, Scanner, Window};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::room::Room;

const REPORT_BYTES: u64 = 1 << 20;
/// About the most that a member and a line have yet to take, until their index is finished.
const MEMBER_BYTES: usize = 400;
const LINE_BYTES: usize = 100;
const COUNT_BETWEEN_CHECKS: usize = 4096;

/// The settings for scanning one shard into an index.
#[derive(Clone, Copy)]
pub(crate) struct Scan<'a> {
    pub(crate) file_version: FileVersion,
    /// Whether the file to scan is an unpacked copy of the shard.
    pub(crate) is_unpacked: bool,
    pub(crate) is_of_lines: bool,
    pub(crate) is_named_json: bool,
    pub(crate) filter: &'a Filter,
    pub(crate) progress: ProgressFn<'a>,
}

impl Scan<'_> {
    pub(crate) fn file(self, file: &File, damage: &mut DamagePolicy) -> Result<Vec<u8>> {
        let size = checked(file.metadata().map_err(|error| Error::io("read it", &error))?.len())?;
        if self.is_of_lines {
            self.lines(file, size, damage)
        } else {
            self.archive(Window::new(file, size), size, damage)
        }
    }

    /// Scans from front to back, for a shard that costs more to skip through than to read.
    pub(crate) fn in_order(self, reader: impl Read, damage: &mut DamagePolicy) -> Result<Vec<u8>> {
        let size = checked(self.file_version.size())?;
        if self.is_of_lines {
            self.lines(reader, size, damage)
        } else {
            self.archive(InOrder::new(reader), size, damage)
        }
    }

    pub(super) fn archive(self, input: impl Input, size: u64, damage: &mut DamagePolicy) -> Result<Vec<u8>> {
        let (mut scanner, mut listing) = (Scanner::new(input), Listing::default());
        if let Err(error) = self.list(&mut scanner, &mut listing) {
            damage.give_up(error)?;
            scanner.members_before_hole().into_iter().for_each(|members| listing.cut_after(members));
            listing.cut.get_or_insert(Cut::InHeader);
        }
        let lacks_end_blocks = listing.cut.is_none() && !scanner.has_ended_well();
        let flags = if lacks_end_blocks { format::LACKS_END_BLOCKS } else { 0 };
        Ok(self.finish(&listing.group(self.filter, damage)?, flags, size))
    }

    fn list(self, scanner: &mut Scanner<impl Input>, listing: &mut Listing) -> Result<()> {
        let (mut reported, mut count) = (0, 0);
        while let Some(entry) = scanner.next()? {
            check_memory(&mut count, MEMBER_BYTES)?;
            match entry {
                Entry::Member { path, content } => {
                    scanner.pass_data().inspect_err(|_| listing.cut = Some(Cut::InMember(path.clone())))?;
                    listing.add(path, content);
                }
                Entry::ZeroBlock => {}
                Entry::End(zeros) => listing.end_archive(zeros),
            }
            self.report(scanner.offset(), &mut reported)?;
        }
        Ok(())
    }

    fn lines(self, reader: impl Read, size: u64, damage: &mut DamagePolicy) -> Result<Vec<u8>> {
        let (mut lines, mut reported) =
            (Lines::new(BufReader::with_capacity(256 << 10, reader), self.is_named_json), 0);
        let mut tables = Tables::default();
        let field = tables.add_field(lines::FIELD)?;
        let mut read = || {
            let mut count = 0;
            while let Some(line) = lines.next(damage)? {
                check_memory(&mut count, LINE_BYTES)?;
                tables.add_sample(line.key.as_bytes(), [(field, &line.stored())])?;
                self.report(lines.offset(), &mut reported)?;
            }
            Ok(())
        };
        read().or_else(|error| damage.give_up(error))?;
        Ok(self.finish(&tables, format::IS_OF_LINES, size))
    }

    /// Returns the index of a shard of which nothing can be read.
    pub(crate) fn nothing(self) -> Result<Vec<u8>> {
        Ok(self.finish(&Tables::default(), 0, 0))
    }

    fn report(self, offset: u64, reported: &mut u64) -> Result<()> {
        if offset - *reported < REPORT_BYTES {
            return Ok(());
        }
        // An unpacked copy was counted as it was written.
        (self.progress)((offset - std::mem::replace(reported, offset)) * u64::from(!self.is_unpacked));
        tarfeed_base::cancel::check_cancelled()
    }

    fn finish(self, tables: &Tables, flags: u32, size: u64) -> Vec<u8> {
        tables.write(self.file_version, flags, self.is_unpacked.then_some(size))
    }
}

/// Counts a member or a line, and now and then makes sure that there is memory to go on.
fn check_memory(count: &mut usize, bytes_each: usize) -> Result<()> {
    *count += 1;
    match count.is_multiple_of(COUNT_BETWEEN_CHECKS) {
        true => Room::for_bytes((*count + 2 * COUNT_BETWEEN_CHECKS) * bytes_each).map(drop),
        false => Ok(()),
    }
}

fn checked(size: u64) -> Result<u64> {
    match size {
        MAX_SHARD_SIZE.. => Err(Error::new(
            tarfeed_base::error::ErrorKind::Io,
            "it is larger than the limit of 1 TiB",
            SMALLER_SHARDS,
        )),
        size => Ok(size),
    }
}
