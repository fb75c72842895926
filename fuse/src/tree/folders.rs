//! The folders that keys make: one for each sample, and one for each part of a key before a slash.
//!
//! Invariant: no two entries of a folder have one name, and a usable name goes to the first that has it by
//! right. Names are not stored, but point into the indexes, which keeps a folder to about 35 bytes.

use std::borrow::Cow;
use std::collections::HashMap;

use hashbrown::HashTable;
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_shards::shard::Archive;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::names;

pub(crate) const TOP: u32 = 0;

/// One folder, whose name is a part of a key.
#[derive(Clone, Copy, Default)]
pub(super) struct Node {
    pub(super) parent: u32,
    /// The archive that, with `sample`, gives the key which has this folder's name in it, from `start` on.
    pub(super) archive: u32,
    pub(super) sample: u32,
    start: u32,
    /// The number of its copy of the name, or zero if the name is shown as it is.
    copy: u32,
}

impl Node {
    fn rest_of_key(self, archives: &[Archive]) -> &[u8] {
        let key = archives[self.archive as usize].key(self.sample as usize);
        key.get(self.start as usize..).unwrap_or_default()
    }

    pub(super) fn spelling(self, archives: &[Archive]) -> &[u8] {
        self.rest_of_key(archives).split(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub(super) fn name(self, archives: &[Archive]) -> Cow<'_, [u8]> {
        let spelling = self.spelling(archives);
        if self.copy == 0 { spelling.into() } else { names::numbered(spelling, self.copy).into() }
    }

    pub(super) fn is_sample(self, archives: &[Archive]) -> bool {
        !self.rest_of_key(archives).contains(&b'/')
    }
}

/// All folders of a tree, which can be looked up by name and by parent.
pub(super) struct Folders {
    nodes: Vec<Node>,
    by_name: HashTable<u32>,
    /// The nodes' numbers, sorted by parent. Those of one parent are in the order of the shards.
    by_parent: Vec<u32>,
}

impl Folders {
    /// Builds the folders of all keys. `files_of` gives the names of a sample's files, to which its subfolders give
    /// way.
    pub(super) fn new<'a, Files: Iterator<Item = Cow<'a, [u8]>>>(
        archives: &'a [Archive],
        files_of: impl Fn(Node) -> Files,
    ) -> Result<Self> {
        let samples: usize = archives.iter().map(Archive::samples).sum();
        let mut folders =
            Self { nodes: vec![Node::default()], by_name: HashTable::new(), by_parent: Vec::new() };
        folders.nodes.try_reserve_exact(samples).map_err(|_| too_many())?;
        folders.by_name.try_reserve(samples, |_| 0).map_err(|_| too_many())?;
        let mut builder = Builder { archives, folders, unusable: HashMap::new(), unnamed: Vec::new() };
        for (archive, samples) in archives.iter().map(Archive::samples).enumerate() {
            (0..samples).try_for_each(|sample| builder.add(archive as u32, sample as u32))?;
        }
        builder.sort();
        builder.name_the_rest(files_of);
        Ok(builder.folders)
    }

    pub(super) fn count(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.nodes) + size_of_val(&*self.by_parent) + self.by_name.allocation_size()
    }

    /// Returns a node, or `None` for the top, which has no name and is no sample.
    pub(super) fn get(&self, node: u32) -> Option<Node> {
        self.nodes.get(node as usize).copied().filter(|_| node != TOP)
    }

    pub(super) fn find(&self, archives: &[Archive], parent: u32, name: &[u8]) -> Option<u32> {
        let is_it = |&number: &u32| {
            let node = self.nodes[number as usize];
            node.parent == parent && node.name(archives) == name
        };
        self.by_name.find(hash(parent, name), is_it).copied()
    }

    pub(super) fn children(&self, parent: u32) -> &[u32] {
        let parent_of = |&child: &u32| self.nodes[child as usize].parent;
        let rest = &self.by_parent[self.by_parent.partition_point(|child| parent_of(child) < parent)..];
        &rest[..rest.partition_point(|child| parent_of(child) == parent)]
    }

    fn enter(&mut self, archives: &[Archive], number: u32) {
        let hash_of = |&number: &u32| {
            let node = self.nodes[number as usize];
            hash(node.parent, &node.name(archives))
        };
        self.by_name.insert_unique(hash_of(&number), number, hash_of);
    }
}

struct Builder<'a> {
    archives: &'a [Archive],
    folders: Folders,
    /// The nodes whose names cannot be shown as they are, by parent and spelling.
    unusable: HashMap<(u32, &'a [u8]), u32>,
    unnamed: Vec<u32>,
}

impl<'a> Builder<'a> {
    fn add(&mut self, archive: u32, sample: u32) -> Result<()> {
        let archives = self.archives;
        let key = archives[archive as usize].key(sample as usize);
        let (mut parent, mut start) = (TOP, 0);
        for part in key.split(|&byte| byte == b'/') {
            let node = Node { parent, archive, sample, start: start as u32, copy: 0 };
            start += part.len() + 1;
            let (is_last, is_usable) = (start > key.len(), names::is_usable(part));
            let known = match is_usable {
                true => self.folders.find(archives, parent, part),
                false => self.unusable.get(&(parent, part)).copied(),
            };
            parent = match known {
                Some(known) if !is_last => known,
                Some(known) if !self.folders.nodes[known as usize].is_sample(archives) => {
                    self.folders.nodes[known as usize] = node;
                    known
                }
                _ => {
                    let number = u32::try_from(self.folders.nodes.len()).map_err(|_| too_many())?;
                    self.folders.nodes.push(node);
                    if known.is_none() && is_usable {
                        self.folders.enter(archives, number);
                    } else {
                        self.unnamed.push(number);
                    }
                    if known.is_none() && !is_usable {
                        self.unusable.insert((parent, part), number);
                    }
                    number
                }
            };
        }
        Ok(())
    }

    fn sort(&mut self) {
        let Folders { nodes, by_parent, .. } = &mut self.folders;
        by_parent.extend((1..nodes.len()).map(|number| number as u32));
        by_parent.sort_by_key(|&number| nodes[number as usize].parent);
    }

    fn name_the_rest<Files: Iterator<Item = Cow<'a, [u8]>>>(&mut self, files_of: impl Fn(Node) -> Files) {
        let (archives, folders) = (self.archives, &mut self.folders);
        let mut parents: Vec<_> = Vec::new();
        for parent in folders.by_parent.iter().map(|&child| folders.nodes[child as usize].parent) {
            if parents.last() != Some(&parent) && folders.get(parent).is_some_and(|it| it.is_sample(archives))
            {
                parents.push(parent);
            }
        }
        let mut files = std::collections::HashSet::new();
        for parent in parents {
            for name in files_of(folders.nodes[parent as usize]) {
                if let Some(child) = folders.find(archives, parent, &name) {
                    _ = folders
                        .by_name
                        .find_entry(hash(parent, &name), |&it| it == child)
                        .map(|it| it.remove());
                    self.unnamed.push(child);
                }
                files.insert((parent, name));
            }
        }

        self.unnamed.sort_unstable();
        // By the holder of the name that they want, so that many copies are not all tried for each.
        let mut last_copies = vec![0; folders.nodes.len()];
        for &number in &self.unnamed {
            let node = folders.nodes[number as usize];
            let (parent, spelling) = (node.parent, node.spelling(archives));
            let holder = folders.find(archives, parent, &names::shown(spelling)).unwrap_or(number);
            let last = &mut last_copies[holder as usize];
            *last = names::next_free(spelling, *last, |name| {
                folders.find(archives, parent, name).is_some() || files.contains(&(parent, name.into()))
            });
            folders.nodes[number as usize].copy = *last;
            folders.enter(archives, number);
        }
    }
}

fn hash(parent: u32, name: &[u8]) -> u64 {
    xxh3_64_with_seed(name, parent.into())
}

fn too_many() -> Error {
    let remedy = "mount fewer shards, or leave them unmerged";
    Error::new(ErrorKind::Io, "there are more samples than one tree can hold in this memory", remedy)
}
