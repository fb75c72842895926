//! Adds the fields of the sample that has the same key in another dataset.

use std::collections::HashSet;

use super::{Body, Chunk, Io, Item, KeyOwners, Origin, Pipeline};
use crate::dataset::{Dataset, KeyTable};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::{SampleSeed, hash};
use tarfeed_base::value::{Progress, Sample, SampleField, Str, Value};

/// What keeps the seeds of the other dataset's maps apart from those of this one's.
const SEED_SALT: u64 = u64::from_be_bytes(*b"partners");

/// A join with another dataset, in which no two samples have the same key.
pub(crate) struct Join {
    pub(crate) other: Dataset,
    /// The field of the other dataset that has its keys.
    pub(super) on: Str,
    table: KeyTable,
    /// The other dataset's samples whose key several stored samples have.
    ambiguous: HashSet<u64>,
    /// The owners of keys that are in no index.
    owners: KeyOwners,
}

/// Returns the error for a sample whose key is not its own.
pub(crate) fn shared_key() -> Error {
    Error::usage(
        "another sample has this key too, so `join` cannot tell whose row it finds",
        "join each source with data of its own before `concat`, or set a unique __key__ in `map` first",
    )
}

impl Join {
    pub(crate) fn new(other: Dataset, on: &str, table: KeyTable) -> Self {
        let owners = KeyOwners::new(std::iter::empty(), HashSet::new());
        Self { other, on: on.into(), table, ambiguous: HashSet::new(), owners }
    }

    pub(crate) fn key(&self, partner: u64) -> &[u8] {
        self.table.key(&self.other, partner)
    }

    pub(crate) fn mark_ambiguous(&mut self, partner: u64) {
        self.ambiguous.insert(partner);
    }

    /// Returns the number of the other dataset's sample with this key. The sample's `own` number is tried first, since
    /// sets that were written together have the same order.
    pub(crate) fn partner(&self, key: &[u8], own: u64) -> Option<u64> {
        let is_aligned = Some(own) < self.other.len() && self.key(own) == key;
        if is_aligned { Some(own) } else { self.table.find(&self.other, key).map(|found| found.number) }
    }

    pub(super) fn aligned_item(&self, item: &Item) -> Option<Item> {
        let Body::At(own) = item.body else { return None };
        (Some(own) < self.other.len()).then(|| self.other.item(own, 0))
    }

    /// Refuses a sample that has a field `on` with another key in it, since that is surely what was to be matched.
    fn check_own_field(&self, sample: &Sample) -> Result<()> {
        let Some(own) = sample.entry(&self.on) else { return Ok(()) };
        let key = sample.key.as_encoded_bytes();
        let is_key = match native(own)? {
            Value::Text(text) => text.as_bytes() == key,
            Value::Bytes(bytes) => bytes.read(|bytes| bytes.trim_ascii() == key)?,
            Value::Int(number) => sample.key.to_str().is_some_and(|key| key.parse() == Ok(number)),
            _ => false,
        };
        let remedy = "to match by this field, make it the key in `map`, or name a table's column __key__";
        is_key.then_some(()).ok_or_else(|| {
            Error::usage("`join` matches by the sample's key, and this field differs from it", remedy)
                .in_field(&self.on)
        })
    }

    /// Returns the item that an item will most likely be joined with, which can then be fetched ahead.
    pub(super) fn expected_partner(&self, origin: &Origin, body: &Body) -> Option<Item> {
        let &Body::At(own) = body else { return None };
        let partner = match origin {
            Origin::Table(table) => self.partner(table.key(own).ok()?.as_encoded_bytes(), own),
            _ => self.partner(origin.stored_key(body)?.0, own),
        };
        Some(self.other.item(partner?, 0))
    }

    /// Joins a chunk's samples. `other` is the pipeline of the other dataset, and `origin` that of the chunk's chain.
    pub(super) fn apply(&self, chunk: &mut Chunk, origin: &Origin, other: &Pipeline, io: Io) {
        let (is_stored, mut partners) = (matches!(origin, Origin::Shards(_)), Vec::new());
        chunk.each(|sample, stored, _| {
            self.check_own_field(sample)?;
            let partner = self.partner(sample.key.as_encoded_bytes(), stored.number).ok_or_else(|| {
                Error::bad_sample(
                    "the joined data does not have its key",
                    "add it, or `take` only the samples that it has",
                )
            })?;
            let is_ambiguous = match is_stored {
                true => !sample.has_new_key && self.ambiguous.contains(&partner),
                false => self.owners.is_ambiguous(sample, origin.identity()),
            };
            partners.extend((!is_ambiguous).then_some(partner));
            if is_ambiguous { Err(shared_key()) } else { Ok(()) }
        });
        let good: Vec<_> = chunk.all_in_flight.iter_mut().filter(|it| it.sample.is_ok()).collect();
        let items = good.iter().zip(partners).map(|(own, partner)| Item {
            sample_seed: own
                .sample_seed
                .map(|SampleSeed([seed, epoch, at])| SampleSeed([hash(seed, SEED_SALT), epoch, at])),
            requests: own.requests.clone(),
            ..self.other.item(partner, 0)
        });
        let items: Vec<_> = items.collect();
        for (own, (partner, size)) in
            good.into_iter().zip(other.run(items.iter(), io, chunk.is_wanted, |_| {}))
        {
            own.stored.size += size;
            // A fault of the partner keeps its own place.
            if let Ok(sample) = &mut own.sample
                && let Err(error) =
                    partner.and_then(|it| self.merge(sample, it).map_err(|error| sample.locate(error)))
            {
                own.sample = Err(error);
            }
        }
    }

    fn merge(&self, sample: &mut Sample, partner: Sample) -> Result<()> {
        sample.has_lost_values |= partner.has_lost_values;
        for theirs in partner.entries {
            match sample.entry(&theirs.name) {
                None => sample.entries.push(theirs),
                Some(_) if theirs.progress == Progress::Unread || theirs.name == self.on => {}
                Some(own) if own.progress == Progress::Unread => sample.put(theirs),
                Some(own) if are_same(&native(own)?, &native(&theirs)?)? => {}
                Some(_) => {
                    let cause = "both sides of the join have this field, and they differ";
                    return Err(Error::usage(cause, "`rename` it on one side first").in_field(&theirs.name));
                }
            }
        }
        Ok(())
    }
}

fn native(field: &SampleField) -> Result<Value> {
    match &field.value {
        Value::Foreign(object) => object.to_native(),
        value => Ok(value.clone()),
    }
}

fn are_same(one: &Value, other: &Value) -> Result<bool> {
    let all = |pairs: &mut dyn Iterator<Item = (&Value, &Value)>| {
        pairs
            .map(|(one, other)| are_same(one, other))
            .find(|same| !matches!(same, Ok(true)))
            .unwrap_or(Ok(true))
    };
    Ok(match (one, other) {
        (Value::Null, Value::Null) => true,
        (Value::Bool(one), Value::Bool(other)) => one == other,
        (Value::Int(one), Value::Int(other)) => one == other,
        (Value::BigInt(one), Value::BigInt(other)) => one == other,
        (Value::Float(one), Value::Float(other)) => one.to_bits() == other.to_bits(),
        (Value::Text(one), Value::Text(other)) => one == other,
        (Value::Bytes(one), Value::Bytes(other)) => one.read(|one| other.read(|other| one == other))??,
        (Value::Array(one), Value::Array(other)) => {
            (one.dtype(), one.shape(), one.bytes()) == (other.dtype(), other.shape(), other.bytes())
        }
        (Value::List(one), Value::List(other)) => {
            one.len() == other.len() && all(&mut one.iter().zip(other))?
        }
        (Value::Map(one), Value::Map(other)) => {
            let mut pairs = one.iter().zip(other).flat_map(|((a, b), (c, d))| [(a, c), (b, d)]);
            one.len() == other.len() && all(&mut pairs)?
        }
        _ => false,
    })
}
