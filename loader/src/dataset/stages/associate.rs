//! Adds the fields that are found for a sample's key, unless another sample has that key too.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tarfeed_base::fork::PerProcess;
use xxhash_rust::xxh3::xxh3_64;

use tarfeed_base::call_lock::Function;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::sync::Unpoisoned;
use tarfeed_base::value::{Sample, SampleField, Str, Value};
use tarfeed_shards::lines;

/// How many keys are remembered. Keys that repeat at all, as where each shard counts from 0, do so early.
pub(crate) const KEYS_CHECKED: usize = 1 << 20;

pub(crate) type KeyLookup = Function<dyn Fn(&OsStr) -> Result<Vec<(Str, Value)>> + Send + Sync>;

/// The source in which each key was first seen, both as hashes.
#[derive(Default)]
struct Owners(HashMap<u64, u64>);

impl Owners {
    /// Says whether the key belongs to that source alone.
    fn claim(&mut self, key: u64, source: u64) -> bool {
        if self.0.len() < KEYS_CHECKED {
            self.0.entry(key).or_insert(source);
        }
        self.0.get(&key).is_none_or(|&owner| owner == source)
    }
}

pub(crate) struct Associate {
    pub(super) look_up: Arc<KeyLookup>,
    /// Hashes of the keys that the indexes have in several shards.
    repeated: HashSet<u64>,
    /// Whether there are several JSON Lines files, whose keys all count from 0.
    has_several_line_files: bool,
    /// The keys that have passed so far. Those of streams and of shards that open later can only be checked as they
    /// pass.
    passed: PerProcess<Mutex<Owners>>,
}

impl Associate {
    /// Makes the stage. `keys` are those that are known already, each with the name of its shard.
    pub(crate) fn new<'a>(
        look_up: Arc<KeyLookup>,
        keys: impl Iterator<Item = (&'a [u8], &'a Path)>,
        line_files: HashSet<&Path>,
    ) -> Self {
        let mut owners = Owners::default();
        let hashes = keys.map(|(key, shard)| (xxh3_64(key), hash_of(shard)));
        let repeated = hashes.filter(|&(key, shard)| !owners.claim(key, shard)).map(|(key, _)| key).collect();
        Self { look_up, repeated, has_several_line_files: line_files.len() > 1, passed: PerProcess::new() }
    }

    /// Adds the fields found for the sample's key. `rows` tells sequences of rows apart, whose samples have no shard.
    pub(super) fn apply(&self, sample: &mut Sample, rows: u64) -> Result<()> {
        // A key that a `map` has set is meant to be shared, as that of a speaker or a document is.
        if !sample.has_new_key && !self.is_unique(sample, rows) {
            return Err(Error::usage(
                "a sample from another shard or source has this key too, so `associate` cannot tell whose row it finds",
                "associate each source with a table of its own before `concat`, or set a unique __key__ in `map` first",
            ));
        }
        let found = (self.look_up.call)(&sample.key)?;
        found.into_iter().for_each(|(name, value)| sample.put(SampleField::new(name, value)));
        Ok(())
    }

    fn is_unique(&self, sample: &Sample, rows: u64) -> bool {
        let (key, source) = (xxh3_64(sample.key.as_encoded_bytes()), sample.url().map_or(rows, hash_of));
        let is_numbered_line = self.has_several_line_files && sample.url().is_some_and(lines::is_named_so);
        let mut passed = self.passed.get(Mutex::default).lock().unpoisoned();
        !is_numbered_line && !self.repeated.contains(&key) && passed.claim(key, source)
    }
}

fn hash_of(shard: &Path) -> u64 {
    xxh3_64(shard.as_os_str().as_encoded_bytes())
}
