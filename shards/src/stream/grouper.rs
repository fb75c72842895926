//! Groups the neighbouring members of a tar stream into samples.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use xxhash_rust::xxh3::xxh3_64;

use crate::members::{DamagePolicy, Filter, repeated};
use crate::names;
use crate::tar::{self, Content, InOrder, Scanner};
use tarfeed_base::error::{Error, ErrorKind, Result, quoted};
use tarfeed_base::value::{Sample, SampleField};

/// The most keys that are remembered to notice scattered members. An endless stream forgets them now and then.
const MAX_KEYS_REMEMBERED: usize = 1 << 21;
/// The number of fields past which a sample's names are looked up by their hashes.
const FEW_FIELDS: usize = 32;

/// A member whose header has been read, and whose data has not.
struct BufferedMember {
    path: Vec<u8>,
    /// The path after renaming.
    name: Vec<u8>,
    content: Content,
}

/// A reader of a tar stream that makes a sample of each run of members with one key.
pub(super) struct SampleGrouper<R> {
    scanner: Scanner<InOrder<R>>,
    filter: Filter,
    current: Option<Sample>,
    many_fields: std::collections::HashSet<u64>,
    /// The member that ended the last sample, or the failure that did.
    ahead: Option<Result<BufferedMember>>,
    /// For each key's hash, the hash of its fields' names.
    seen: HashMap<u64, u64>,
    last_fields: Option<u64>,
}

impl<R: Read> SampleGrouper<R> {
    pub(super) fn new(reader: R, filter: Filter) -> Self {
        let (scanner, (many_fields, seen)) = (Scanner::new(InOrder::new(reader)), Default::default());
        Self { scanner, filter, current: None, many_fields, ahead: None, seen, last_fields: None }
    }

    pub(super) fn has_ended_well(&self) -> bool {
        self.scanner.has_ended_well()
    }

    pub(super) fn next(&mut self, damage: &mut DamagePolicy) -> Result<Option<Sample>> {
        loop {
            let member = match self.ahead.take().map_or_else(|| self.next_member(), |ahead| ahead.map(Some)) {
                Ok(Some(member)) => member,
                Ok(None) => {
                    let last = self.finish_sample()?;
                    self.seen.clear();
                    return Ok(last);
                }
                Err(error) if self.scanner.members_before_hole().is_some() => return Err(error),
                // The next key is not known, so the sample in hand is whole only if it looks like the last.
                Err(error) if self.is_like_last() => {
                    self.ahead = Some(Err(error));
                    return self.finish_sample();
                }
                Err(error) => return Err(error),
            };
            let Some((key, field)) = names::split(&member.name) else { continue };
            if self.current.as_ref().is_some_and(|sample| sample.key.as_bytes() != key) {
                self.ahead = Some(Ok(member));
                return self.finish_sample();
            }
            let Content::File(tar::Stored { sparse, .. }) = &member.content else {
                return Err(needs_index(format!("member {} is a link", quoted(&member.path))));
            };
            let field = names::field(field);
            if self.is_repeated(&field) {
                damage.pass_over(repeated(key, &member.path), "a member")?;
                continue;
            }
            let stored = self.scanner.read_data()?;
            let data = sparse.as_ref().map(|sparse| sparse.expand(&stored)).transpose()?.unwrap_or(stored);
            let sample = self.current.get_or_insert_with(|| Sample::new(OsStr::from_bytes(key)));
            sample.entries.push(SampleField::new(field, data.into()));
        }
    }

    /// Returns the next selected member, or `None` at the end of the input or of an archive that a sample is waiting
    /// on.
    fn next_member(&mut self) -> Result<Option<BufferedMember>> {
        loop {
            match self.scanner.next()? {
                Some(tar::Entry::Member { path, content }) => {
                    if let Some(name) = self.filter.applying(|| self.filter.name(&path))? {
                        return Ok(Some(BufferedMember { name: name.into_owned(), path, content }));
                    }
                }
                Some(tar::Entry::ZeroBlock) if self.scanner.ends_in_data() && self.is_like_last() => {
                    return Ok(None);
                }
                Some(tar::Entry::ZeroBlock) => {}
                Some(tar::Entry::End(_)) if self.current.is_none() => {}
                Some(tar::Entry::End(_)) | None => return Ok(None),
            }
        }
    }

    /// Returns whether the sample in hand has the fields of the one before it.
    fn is_like_last(&self) -> bool {
        self.current.as_ref().is_some_and(|sample| Some(fields_hash(sample)) == self.last_fields)
    }

    fn is_repeated(&mut self, field: &str) -> bool {
        let Some(sample) = &self.current else { return false };
        let is_among_first = sample.names().take(FEW_FIELDS).any(|name| name == field);
        is_among_first
            || sample.entries.len() >= FEW_FIELDS && !self.many_fields.insert(xxh3_64(field.as_bytes()))
    }

    fn finish_sample(&mut self) -> Result<Option<Sample>> {
        let Some(sample) = self.current.take() else { return Ok(None) };
        self.many_fields.clear();
        if self.seen.len() == MAX_KEYS_REMEMBERED {
            self.seen.clear();
        }
        let fields = *self.last_fields.insert(fields_hash(&sample));
        if self.seen.insert(xxh3_64(sample.key.as_bytes()), fields).is_some_and(|earlier| earlier != fields) {
            let cause = "the key came earlier with other fields, so its members are scattered";
            return Err(needs_index(cause.into()).in_sample(sample.key.as_bytes()));
        }
        Ok(Some(sample))
    }
}

fn fields_hash(sample: &Sample) -> u64 {
    names::hash_of_all(sample.names().map(str::as_bytes))
}

/// Returns the error for a shard that only an index can read. The shard is sound, so this is never passed over as
/// damage.
fn needs_index(cause: String) -> Error {
    Error::new(
        ErrorKind::NeedsIndex,
        cause + ", which takes an index to read",
        "use `open` in place of `stream`",
    )
}
