//! Shards by name, as the top folder lists them.

use std::collections::HashMap;

use crate::names;

/// The shards that the top folder lists, each under a name of its own.
#[derive(Default)]
pub(crate) struct RootDir {
    /// Each shard's number and name.
    entries: Vec<(u32, Vec<u8>)>,
    by_name: HashMap<Vec<u8>, u32>,
}

impl RootDir {
    /// Gives each shard a name of its own. The first to want a usable name gets it, unless something else in the
    /// folder `is_taken` to have it.
    pub(crate) fn new(mut entries: Vec<(u32, Vec<u8>)>, is_taken: impl Fn(&[u8]) -> bool) -> Self {
        let (mut by_name, mut unnamed) = (HashMap::new(), Vec::new());
        for (shard, name) in &mut entries {
            if names::is_usable(name) && !is_taken(name) && !by_name.contains_key(name) {
                by_name.insert(name.clone(), *shard);
            } else {
                unnamed.push((*shard, name));
            }
        }
        let mut last_copies = HashMap::new();
        for (shard, name) in unnamed {
            let copy = last_copies.entry(name.clone()).or_insert(0);
            *copy = names::next_free(name, *copy, |name| is_taken(name) || by_name.contains_key(name));
            *name = names::numbered(name, *copy);
            by_name.insert(name.clone(), shard);
        }
        Self { entries, by_name }
    }

    pub(crate) fn find(&self, name: &[u8]) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn entries(&self) -> &[(u32, Vec<u8>)] {
        &self.entries
    }
}
