//! Resolves a shard's links, and groups its members into samples.

use std::collections::HashMap;
use std::ops::Range;

use super::tables::Tables;
use crate::members::{DamagePolicy, Filter, repeated};
use crate::names;
use crate::tar::{Content, Stored};
use tarfeed_base::error::{Error, Result, quoted};

const MAX_LINK_HOPS: usize = 40;
pub(super) const SMALLER_SHARDS: &str = "split the data into smaller shards";

/// Where the scan of a damaged shard stopped.
pub(super) enum Cut {
    InMember(Vec<u8>),
    InHeader,
}

/// The members that a scan has found, before they are grouped.
#[derive(Default)]
pub(super) struct Listing {
    members: Vec<(Vec<u8>, Content)>,
    /// How many members came before each end of an archive.
    ends: Vec<usize>,
    zeros: Vec<Range<u64>>,
    pub(super) cut: Option<Cut>,
}

type ByPath = HashMap<Vec<u8>, Vec<usize>>;

impl Listing {
    pub(super) fn add(&mut self, path: Vec<u8>, content: Content) {
        self.members.push((path, content));
    }

    pub(super) fn end_archive(&mut self, zeros: Range<u64>) {
        self.zeros.push(zeros);
        if self.ends.last() != Some(&self.members.len()) {
            self.ends.push(self.members.len());
        }
    }

    /// Takes the last of the first `members` to be cut, and forgets those after it.
    pub(super) fn cut_after(&mut self, members: usize) {
        self.members.truncate(members);
        self.ends.retain(|&end| end < members);
        self.cut = self.members.pop().map(|(path, _)| Cut::InMember(path));
    }

    pub(super) fn group(mut self, filter: &Filter, damage: &mut DamagePolicy) -> Result<Tables> {
        self.ends.push(self.members.len());
        let cut_path = if let Some(Cut::InMember(path)) = &self.cut { Some(path) } else { None };
        let paths = self.members.iter().map(|(path, _)| path).chain(cut_path);
        let names: Vec<_> = filter.applying(|| paths.map(|path| filter.name(path)).collect())?;

        let (mut samples, mut by_path, mut start) = (Samples::default(), None, 0);
        for &end in &self.ends {
            samples.open = HashMap::with_capacity((end - start) / 2);
            for (number, name) in names.iter().enumerate().take(end).skip(start) {
                let Some((key, field)) = name.as_deref().and_then(names::split) else { continue };
                samples.tables.has_links |= !matches!(self.members[number].1, Content::File(_));
                let data = self.destination(number, &mut by_path);
                let added = data.and_then(|data| samples.add(&self.members[number].0, key, field, data));
                added.or_else(|error| damage.pass_over(error, "a member"))?;
            }
            start = end;
        }
        if self.cut.is_some() {
            let cut_name = names.get(self.members.len()).and_then(Option::as_deref);
            samples.drop_unfinished(cut_name.and_then(names::split).map(|(key, _)| key));
        }
        samples.tables.zeros =
            Some(self.zeros.iter().flat_map(|run| [run.start.into(), run.end.into()]).collect());
        samples.into_tables(damage)
    }

    /// Returns a member's data, after following links.
    fn destination(&self, member: usize, by_path: &mut Option<ByPath>) -> Result<&Stored> {
        let broken = |fault: String| {
            let cause = format!("member {} is a link {fault}", quoted(&self.members[member].0));
            Error::bad_shard(cause, "pack the shard again with `tar --dereference`")
        };
        let mut at = member;
        for _ in 0..=MAX_LINK_HOPS {
            let (target, may_come_later) = match &self.members[at] {
                (_, Content::File(stored)) => return Ok(stored),
                (_, Content::HardLink(target)) => (names::normalise(target), false),
                (path, Content::Symlink(target)) => (names::follow(path, target), true),
            };
            // Joined archives may reuse names, so a member of the link's own archive is preferred.
            let limit =
                if may_come_later { self.ends[self.ends.partition_point(|&end| end <= at)] } else { at };
            let named =
                by_path.get_or_insert_with(|| self.by_path()).get(&target).map_or(&[][..], Vec::as_slice);
            let nearest = named.partition_point(|&number| number < limit).saturating_sub(1);
            at = *named
                .get(nearest)
                .ok_or_else(|| broken(format!("to {}, which is not in it", quoted(&target))))?;
        }
        Err(broken("in a loop of links, or a chain of more than 40".into()))
    }

    fn by_path(&self) -> ByPath {
        let mut by_path = ByPath::new();
        for (number, (path, _)) in self.members.iter().enumerate() {
            by_path.entry(names::normalise(path)).or_default().push(number);
        }
        by_path
    }
}

struct Sample<'a> {
    key: &'a [u8],
    /// Its members with their fields' numbers. There are none if the sample has been dropped.
    members: Vec<(u32, &'a Stored)>,
    /// Its highest field number. Fields tend to come in the order of their numbers, which saves searching a long
    /// sample.
    highest_field: u32,
    /// The earlier sample with this key, and the member that could not join it.
    follows: Option<(usize, &'a [u8])>,
}

impl Sample<'_> {
    fn has(&self, field: u32) -> bool {
        field <= self.highest_field && self.members.iter().any(|&(had, _)| had == field)
    }

    fn fields(&self) -> Vec<u32> {
        let mut fields: Vec<u32> = self.members.iter().map(|&(field, _)| field).collect();
        fields.sort_unstable();
        fields
    }
}

#[derive(Default)]
struct Samples<'a> {
    list: Vec<Sample<'a>>,
    /// The samples of the archive in hand, by key.
    open: HashMap<&'a [u8], usize>,
    /// The sample that took the last member.
    current: usize,
    tables: Tables,
    field_numbers: HashMap<String, u32>,
    /// The field numbers by spelling, which saves lower-casing each member's field.
    spellings: HashMap<&'a [u8], u32>,
}

impl<'a> Samples<'a> {
    fn add(&mut self, path: &'a [u8], key: &'a [u8], field: &'a [u8], data: &'a Stored) -> Result<()> {
        let field = self.field_number(field)?;
        let fresh = self.list.len();
        let number = self.open.entry(key).or_insert(fresh);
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
        sample.members.push((field, data));
        sample.highest_field = sample.highest_field.max(field);
        Ok(())
    }

    fn field_number(&mut self, spelling: &'a [u8]) -> Result<u32> {
        if let Some(&number) = self.spellings.get(spelling) {
            return Ok(number);
        }
        let name = names::field(spelling);
        let number =
            self.field_numbers.get(&name).map_or_else(|| self.tables.add_field(&name), |&known| Ok(known))?;
        self.field_numbers.insert(name, number);
        self.spellings.insert(spelling, number);
        Ok(number)
    }

    /// Drops the sample that a cut went through. If the cut member's key is not known, the last sample
    /// counts as whole only if it has the fields of the one before it.
    fn drop_unfinished(&mut self, cut_key: Option<&[u8]>) {
        let unfinished = match cut_key {
            Some(key) => self.open.get(key).copied(),
            None if self.open.is_empty() => None,
            None => Some(self.current).filter(|&last| {
                last.checked_sub(1)
                    .is_none_or(|before| self.list[before].fields() != self.list[last].fields())
            }),
        };
        if let Some(number) = unfinished {
            self.list[number].members.clear();
        }
    }

    /// Puts the samples into an index's tables. A key that returns with the same fields is a new sample. With others,
    /// it may as well be a correction appended to the first, and there is no telling which.
    fn into_tables(mut self, damage: &mut DamagePolicy) -> Result<Tables> {
        for sample in self.list.iter().filter(|sample| !sample.members.is_empty()) {
            match sample.follows {
                Some((earlier, path)) if self.list[earlier].fields() != sample.fields() => {
                    damage.pass_over(repeated(sample.key, path), "a sample")?;
                }
                _ => self.tables.add_sample(sample.key, sample.members.iter().copied())?,
            }
        }
        Ok(self.tables)
    }
}
