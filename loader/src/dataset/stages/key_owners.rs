//! Finds out whether a sample's key is its own, so that a look-up by key never takes another sample's row.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Mutex;

use xxhash_rust::xxh3::xxh3_64;

use tarfeed_base::fork::PerProcess;
use tarfeed_base::sync::Unpoisoned;
use tarfeed_base::value::Sample;
use tarfeed_shards::lines;

/// How many keys are remembered. Keys that repeat at all, as where each shard counts from 0, do so early.
pub(crate) const KEYS_CHECKED: usize = 1 << 20;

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

/// What is known of the sources that keys belong to.
pub(crate) struct KeyOwners {
    /// Hashes of the keys that the indexes have in several shards.
    repeated: HashSet<u64>,
    /// Whether there are several JSON Lines files, whose keys all count from 0.
    has_several_line_files: bool,
    /// The keys that have passed so far. Those of streams and of shards that open later can only be checked as they
    /// pass.
    passed: PerProcess<Mutex<Owners>>,
}

impl KeyOwners {
    /// Starts with the keys that are known already, each with the name of its shard.
    pub(crate) fn new<'a>(
        keys: impl Iterator<Item = (&'a [u8], &'a Path)>,
        line_files: HashSet<&Path>,
    ) -> Self {
        let mut owners = Owners::default();
        let hashes = keys.map(|(key, shard)| (xxh3_64(key), hash_of(shard)));
        let repeated = hashes.filter(|&(key, shard)| !owners.claim(key, shard)).map(|(key, _)| key).collect();
        Self { repeated, has_several_line_files: line_files.len() > 1, passed: PerProcess::new() }
    }

    /// Returns whether another source has the sample's key too. `origin` tells apart the sources of samples that have
    /// no shard. A key that a `map` has set is meant to be shared, as that of a speaker or a document is.
    pub(super) fn is_ambiguous(&self, sample: &Sample, origin: u64) -> bool {
        let (key, source) = (xxh3_64(sample.key.as_encoded_bytes()), sample.url().map_or(origin, hash_of));
        let is_numbered_line =
            self.has_several_line_files && sample.url().is_some_and(lines::is_shard_of_lines);
        let is_claimed = || !self.passed.get(Mutex::default).lock().unpoisoned().claim(key, source);
        !sample.has_new_key && (is_numbered_line || self.repeated.contains(&key) || is_claimed())
    }
}

fn hash_of(shard: &Path) -> u64 {
    xxh3_64(shard.as_os_str().as_encoded_bytes())
}
