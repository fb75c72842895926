//! Finds a sample's number by its key.

use xxhash_rust::xxh3::xxh3_64;

use super::Dataset;
use crate::dataset::stages::Body;
use tarfeed_base::cancel::check_cancelled;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::room;

/// The bits of a slot that hold a number. Above them are a mark for a repeated key, and then some of the key's hash.
const NUMBER_BITS: u32 = 40;
const REPEATED: u64 = 1 << NUMBER_BITS;
const TAG: u64 = !(2 * REPEATED - 1);
const EMPTY: u64 = u64::MAX;
/// How many keys are hashed before any is put in its slot, so that the waits for memory overlap.
const GROUP: u64 = 4096;

/// Where a dataset's keys are.
pub(crate) enum Keys {
    /// They are in the indexes of its shards, which are open.
    Stored,
    /// They are laid end to end. Each starts where the one before it ends.
    Listed { bytes: Vec<u8>, ends: Vec<usize> },
}

impl Keys {
    pub(crate) fn listed(keys: impl ExactSizeIterator<Item = impl AsRef<[u8]>>) -> Result<Self> {
        let (mut bytes, mut ends) = (Vec::new(), room::with_capacity(keys.len())?);
        for key in keys {
            bytes.extend_from_slice(key.as_ref());
            ends.push(bytes.len());
        }
        Ok(Self::Listed { bytes, ends })
    }

    fn get<'a>(&'a self, data: &'a Dataset, number: u64) -> &'a [u8] {
        match self {
            Self::Stored => data.stored_key(number).map_or(&[], |(key, _)| key),
            Self::Listed { bytes, ends } => {
                &bytes[number.checked_sub(1).map_or(0, |before| ends[before as usize])..ends[number as usize]]
            }
        }
    }
}

/// A hash table of a dataset's numbers. It copies no stored key, and so takes 12 bytes for each sample. Its methods
/// must be given the dataset that it was made of.
pub(crate) struct KeyTable {
    keys: Keys,
    slots: Vec<u64>,
    /// The numbers of the first two different samples that have the same key.
    pub(crate) first_repeat: Option<[u64; 2]>,
}

/// The first sample that has a key.
pub(crate) struct Found {
    pub(crate) number: u64,
    /// Whether another sample has the key too.
    pub(crate) is_repeated: bool,
}

impl KeyTable {
    pub(crate) fn new(data: &Dataset, keys: Keys) -> Result<Self> {
        let len = data.len().filter(|&len| len < REPEATED - 1);
        let len =
            len.ok_or_else(|| Error::usage("keys cannot be looked up among 2^40 samples", "use fewer"))?;
        let slots = (len + len / 2 + 1) as usize;
        let slots = room::collected(slots, std::iter::repeat_n(EMPTY, slots))?;
        let mut table = Self { keys, slots, first_repeat: None };
        for start in (0..len).step_by(GROUP as usize) {
            check_cancelled()?;
            let hashes: Vec<_> =
                (start..len.min(start + GROUP)).map(|it| xxh3_64(table.key(data, it))).collect();
            std::hint::black_box(hashes.iter().fold(0, |all, &hash| all ^ table.slots[table.home(hash)]));
            hashes.into_iter().zip(start..).for_each(|(hash, number)| table.insert(data, hash, number));
        }
        Ok(table)
    }

    fn insert(&mut self, data: &Dataset, hash: u64, number: u64) {
        let at = self.place(hash, |other| self.key(data, other) == self.key(data, number));
        let first = self.slots[at] % REPEATED;
        if self.slots[at] == EMPTY {
            self.slots[at] = hash << NUMBER_BITS & TAG | number;
        } else if !data.is_same_sample(first, number) {
            self.slots[at] |= REPEATED;
            self.first_repeat.get_or_insert([first, number]);
        }
    }

    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.slots.len() as u128) >> u64::BITS) as usize
    }

    /// Returns the slot that holds a key, or else the empty one where it would go.
    fn place(&self, hash: u64, has_key: impl Fn(u64) -> bool) -> usize {
        let ends_search = |&at: &usize| {
            let slot = self.slots[at];
            slot == EMPTY || (slot ^ hash << NUMBER_BITS) & TAG == 0 && has_key(slot % REPEATED)
        };
        (self.home(hash)..self.slots.len()).chain(0..).find(ends_search).unwrap_or_default()
    }

    pub(crate) fn key<'a>(&'a self, data: &'a Dataset, number: u64) -> &'a [u8] {
        self.keys.get(data, number)
    }

    pub(crate) fn find(&self, data: &Dataset, key: &[u8]) -> Option<Found> {
        let slot = self.slots[self.place(xxh3_64(key), |number| self.key(data, number) == key)];
        (slot != EMPTY).then_some(Found { number: slot % REPEATED, is_repeated: slot & REPEATED != 0 })
    }
}

impl Dataset {
    /// Returns whether two numbers stand for one sample of one source, as they may after `take` or `concat`.
    fn is_same_sample(&self, one: u64, other: u64) -> bool {
        let [one, other] = [one, other].map(|number| {
            let item = self.item(number, 0);
            let number = if let Body::At(number) = item.body { Some(number) } else { None };
            (self.0.chains[item.chain].origin.identity(), number)
        });
        one == other
    }

    /// Returns the table of its keys, which `keys` reads the first time.
    pub(crate) fn key_table(&self, keys: impl FnOnce() -> Result<Keys>) -> Result<&KeyTable> {
        self.0.by_key.get_or_try_init(|| KeyTable::new(self, keys()?).map(Box::new))
    }
}
