//! Scans a shard and groups its members into samples.

use std::collections::HashMap;

use zerocopy::IntoBytes;
use zerocopy::little_endian::U32;

use super::format::{self, MAX_FIELDS, MAX_SHARD_SIZE, MemberRecord, SampleRecord, Stamp};
use super::names;
use crate::error::{Error, Result, quoted};
use crate::tar::{Archive, Content, Entry, Extent, Scanner};

const MAX_LINK_HOPS: usize = 40;
const SMALLER_SHARDS: &str = "split the data into smaller shards";

/// Returns the bytes of the index. `advance` is told how many more bytes have been scanned, and may
/// stop the scan by failing.
pub(super) fn build(
    archive: impl Archive,
    stamp: Stamp,
    advance: &dyn Fn(u64) -> Result<()>,
) -> Result<Vec<u8>> {
    if archive.len() >= MAX_SHARD_SIZE {
        return Err(Error::bad_shard("it is larger than the limit of 1 TiB", SMALLER_SHARDS));
    }
    let mut scanner = Scanner::new(archive);
    let mut listing = Listing::default();
    let mut reported = 0;
    while let Some(entry) = scanner.next()? {
        match entry {
            Entry::Member { path, content } => listing.members.push((path, content)),
            Entry::End if listing.ends.last() == Some(&listing.members.len()) => {}
            Entry::End => listing.ends.push(listing.members.len()),
        }
        if scanner.offset() - reported >= 1 << 20 {
            advance(scanner.offset() - reported)?;
            reported = scanner.offset();
        }
    }
    advance(scanner.offset() - reported)?;
    listing.ends.push(listing.members.len());
    listing.resolve_links()?;
    listing.group()?.write(stamp, !scanner.at_end_block())
}

#[derive(Default)]
struct Listing {
    members: Vec<(Vec<u8>, Content)>,
    /// How many members came before each end of an archive.
    ends: Vec<usize>,
}

impl Listing {
    /// Turns each link that is part of a sample into the file it leads to.
    fn resolve_links(&mut self) -> Result<()> {
        let is_link = |(path, content): &(Vec<u8>, Content)| {
            !matches!(content, Content::File(_)) && names::split(path).is_some()
        };
        if !self.members.iter().any(is_link) {
            return Ok(());
        }
        let mut by_path: HashMap<Vec<u8>, Vec<usize>> = HashMap::new();
        for (number, (path, _)) in self.members.iter().enumerate() {
            by_path.entry(names::normalise(path)).or_default().push(number);
        }
        for number in 0..self.members.len() {
            if is_link(&self.members[number]) {
                self.members[number].1 = Content::File(self.destination(number, &by_path)?);
            }
        }
        Ok(())
    }

    fn destination(&self, link: usize, by_path: &HashMap<Vec<u8>, Vec<usize>>) -> Result<Extent> {
        let broken = |fault: String| {
            let cause = format!("member {} is a link {fault}", quoted(&self.members[link].0));
            Error::bad_shard(cause, "pack the shard again with `tar --dereference`")
        };
        let mut at = link;
        for _ in 0..MAX_LINK_HOPS {
            let (target, may_come_later) = match &self.members[at] {
                (_, Content::File(extent)) => return Ok(*extent),
                (_, Content::HardLink(target)) => (names::normalise(target), false),
                (path, Content::Symlink(target)) => (names::follow(path, target), true),
            };
            // Joined archives may reuse names, so a member of the link's own archive is preferred.
            let limit =
                if may_come_later { self.ends[self.ends.partition_point(|&end| end <= at)] } else { at };
            let named = by_path.get(&target).map_or(&[][..], Vec::as_slice);
            let nearest = named.partition_point(|&number| number < limit).saturating_sub(1);
            at = *named
                .get(nearest)
                .ok_or_else(|| broken(format!("to {}, which is not in it", quoted(&target))))?;
        }
        Err(broken("in a loop of links".into()))
    }

    fn group(&self) -> Result<Samples<'_>> {
        let mut samples = Samples::default();
        let mut start = 0;
        for &end in &self.ends {
            let mut open = HashMap::with_capacity((end - start) / 2);
            for (path, content) in &self.members[start..end] {
                if let (Some((key, field)), Content::File(extent)) = (names::split(path), content) {
                    samples.add(&mut open, path, key, field, *extent)?;
                }
            }
            start = end;
        }
        samples.check_returned_keys()?;
        Ok(samples)
    }
}

struct Sample<'a> {
    key: &'a [u8],
    members: Vec<(u32, Extent)>,
    /// Fields tend to come in the order of their numbers, which saves searching a long sample.
    highest_field: u32,
    /// The earlier sample with this key, and the member that could not join it.
    follows: Option<(usize, &'a [u8])>,
}

impl Sample<'_> {
    fn has(&self, field: u32) -> bool {
        field <= self.highest_field && self.members.iter().any(|&(had, _)| had == field)
    }
}

#[derive(Default)]
struct Samples<'a> {
    list: Vec<Sample<'a>>,
    /// The sample that took the last member.
    current: usize,
    field_names: Vec<String>,
    field_numbers: HashMap<String, u32>,
    /// Saves lower-casing each member's field.
    spellings: HashMap<&'a [u8], u32>,
}

impl<'a> Samples<'a> {
    fn add(
        &mut self,
        open: &mut HashMap<&'a [u8], usize>,
        path: &'a [u8],
        key: &'a [u8],
        field: &'a [u8],
        extent: Extent,
    ) -> Result<()> {
        let field = self.field_number(field)?;
        let fresh = self.list.len();
        let number = open.entry(key).or_insert(fresh);
        let mut follows = None;
        if self.list.get(*number).is_some_and(|sample| sample.has(field)) {
            if *number == self.current {
                return Err(repeated(key, path));
            }
            follows = Some((std::mem::replace(number, fresh), path));
        }
        if *number == fresh {
            self.list.push(Sample { key, members: Vec::new(), highest_field: 0, follows });
        }
        self.current = *number;
        let sample = &mut self.list[*number];
        sample.members.push((field, extent));
        sample.highest_field = sample.highest_field.max(field);
        Ok(())
    }

    fn field_number(&mut self, spelling: &'a [u8]) -> Result<u32> {
        if let Some(&number) = self.spellings.get(spelling) {
            return Ok(number);
        }
        if self.field_names.len() == MAX_FIELDS {
            let remedy = "a field is all that follows the first dot of a name, so keep dots out of keys";
            return Err(Error::bad_shard("it has more than a million different field names", remedy));
        }
        let name = String::from_utf8_lossy(spelling).to_lowercase();
        let number = *self.field_numbers.entry(name).or_insert_with_key(|name| {
            self.field_names.push(name.clone());
            self.field_names.len() as u32 - 1
        });
        self.spellings.insert(spelling, number);
        Ok(number)
    }

    /// A key that returns with the same fields is a new sample. With others, it may as well be a
    /// correction appended to the first, and there is no telling which.
    fn check_returned_keys(&self) -> Result<()> {
        let fields = |sample: &Sample| {
            let mut fields: Vec<u32> = sample.members.iter().map(|&(field, _)| field).collect();
            fields.sort_unstable();
            fields
        };
        self.list.iter().try_for_each(|sample| match sample.follows {
            Some((earlier, path)) if fields(&self.list[earlier]) != fields(sample) => {
                Err(repeated(sample.key, path))
            }
            _ => Ok(()),
        })
    }

    fn write(&self, stamp: Stamp, lacks_end_blocks: bool) -> Result<Vec<u8>> {
        let end = |len: usize| {
            let too_many = |_| Error::bad_shard("its names take more than 4 GiB", SMALLER_SHARDS);
            u32::try_from(len).map(U32::new).map_err(too_many)
        };
        let (mut samples, mut members, mut keys) = (Vec::new(), Vec::new(), Vec::new());
        for sample in &self.list {
            keys.extend_from_slice(sample.key);
            members.extend(sample.members.iter().map(|&(field, extent)| MemberRecord::new(field, extent)));
            samples.push(SampleRecord { key_end: end(keys.len())?, members_end: end(members.len())? });
        }
        let (mut field_names, mut field_ends) = (String::new(), Vec::new());
        for name in &self.field_names {
            field_names += name;
            field_ends.push(end(field_names.len())?);
        }
        let sections = [
            (format::SAMPLES, samples.as_bytes()),
            (format::MEMBERS, members.as_bytes()),
            (format::KEYS, &keys),
            (format::FIELD_ENDS, field_ends.as_bytes()),
            (format::FIELD_NAMES, field_names.as_bytes()),
        ];
        Ok(format::write(stamp, lacks_end_blocks, &sections))
    }
}

fn repeated(key: &[u8], path: &[u8]) -> Error {
    let cause = format!("member {} repeats a field that the sample already has", quoted(path));
    Error::bad_shard(cause, "write the shard again with a key of its own for each sample").in_sample(key)
}
