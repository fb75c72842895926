//! The folders and files of one shard, or of all shards merged.

mod folders;

use std::borrow::Cow;
use std::ops::Range;

use folders::{Folders, Node, TOP};
use tarfeed_base::error::Result;
use tarfeed_shards::shard::{Archive, Catalog};

use crate::inode::{Inode, Status};
use crate::names;
use crate::root_dir::RootDir;

const UNREADABLE_SUFFIX: &[u8] = b".unreadable";

/// The folders and files of one shard, or of all shards merged.
pub(crate) struct Tree {
    number: u32,
    top: Inode,
    has_file_names: bool,
    /// The opened shards, in the order of their numbers.
    archives: Vec<Archive>,
    folders: Folders,
    unreadable: RootDir,
}

impl Tree {
    pub(crate) fn of_shard(archive: Archive, has_file_names: bool) -> Result<Self> {
        let number = archive.number() as u32;
        Self::new(number, Inode::Folder { tree: number, node: TOP }, vec![archive], has_file_names)
    }

    /// Returns one tree of all shards. Each shard of the catalog that is not among `archives` gets a folder that says
    /// so.
    pub(crate) fn merged(catalog: &Catalog, archives: Vec<Archive>, has_file_names: bool) -> Result<Self> {
        let mut tree = Self::new(0, Inode::Root, archives, has_file_names)?;
        let missing = (0..catalog.count() as u32).filter(|&shard| tree.archive(shard).is_none());
        let named = missing.map(|shard| (shard, [catalog.stem(shard as usize), UNREADABLE_SUFFIX].concat()));
        let is_taken = |name: &[u8]| tree.folders.find(&tree.archives, TOP, name).is_some();
        tree.unreadable = RootDir::new(named.collect(), is_taken);
        Ok(tree)
    }

    fn new(number: u32, top: Inode, archives: Vec<Archive>, has_file_names: bool) -> Result<Self> {
        let folders = Folders::new(&archives, |node| {
            let files = Files::of(node, &archives, has_file_names);
            files.members.clone().map(move |member| files.name(member))
        })?;
        archives.iter().try_for_each(Archive::check_index)?;
        Ok(Self { number, top, has_file_names, archives, folders, unreadable: RootDir::default() })
    }

    /// Returns how many folders and files there are.
    pub(crate) fn count(&self) -> u64 {
        let files = |archive: &Archive| archive.members(archive.samples().saturating_sub(1)).end;
        (self.folders.count() - 1 + self.archives.iter().map(files).sum::<usize>()) as u64
    }

    /// Returns about how much memory it takes, with its indexes.
    pub(crate) fn bytes(&self) -> u64 {
        self.folders.bytes() as u64 + self.archives.iter().map(Archive::index_bytes).sum::<u64>()
    }

    pub(crate) fn archive(&self, shard: u32) -> Option<&Archive> {
        self.archives.get(self.archives.binary_search_by_key(&(shard as usize), Archive::number).ok()?)
    }

    fn inode(&self, node: u32) -> Inode {
        if node == TOP { self.top } else { Inode::Folder { tree: self.number, node } }
    }

    pub(crate) fn parent(&self, node: u32) -> Inode {
        self.folders.get(node).map_or(Inode::Root, |node| self.inode(node.parent))
    }

    fn files(&self, node: u32) -> Option<Files<'_>> {
        let sample = self.folders.get(node).filter(|node| node.is_sample(&self.archives))?;
        Some(Files::of(sample, &self.archives, self.has_file_names))
    }

    /// Returns a folder's status. It has the time of the first member of the sample that it is, or else of the first
    /// one in it.
    pub(crate) fn folder_status(&self, number: u32) -> Result<Option<Status>> {
        let Some(node) = self.folders.get(number) else { return Ok(None) };
        let archive = &self.archives[node.archive as usize];
        let modified = archive.member(archive.members(node.sample as usize).start).modified;
        archive.check_index().map(|()| Some(Status::of_folder(self.inode(number), modified)))
    }

    pub(crate) fn find(&self, node: u32, name: &[u8]) -> Result<Option<Status>> {
        if let Some(child) = self.folders.find(&self.archives, node, name) {
            return self.folder_status(child);
        }
        if let Some(files) = self.files(node) {
            let member = files.members.clone().find(|&member| files.name(member) == name);
            files.archive.check_index()?;
            return member.map(|member| file_status(files.archive, member)).transpose();
        }
        self.archives.iter().try_for_each(Archive::check_index)?;
        Ok(self.unreadable.find(name).filter(|_| node == TOP).map(unreadable_status))
    }

    /// Offers a folder's entries from the one numbered `first`, until the taker `is_full`.
    pub(crate) fn list(
        &self,
        node: u32,
        first: usize,
        mut is_full: impl FnMut(&[u8], Status) -> bool,
    ) -> Result<()> {
        let (files, children) = (self.files(node), self.folders.children(node));
        let unreadable = if node == TOP { self.unreadable.entries() } else { &[] };
        // A cut index would make a sample look empty.
        self.folder_status(node)?;
        let file_count = files.as_ref().map_or(0, |files| files.members.len());
        for at in first..file_count + children.len() + unreadable.len() {
            let entry = match (&files, at.checked_sub(file_count)) {
                (Some(files), None) => {
                    let member = files.members.start + at;
                    Some((files.name(member), file_status(files.archive, member)?))
                }
                (_, Some(at)) if at < children.len() => {
                    let name = self.folders.get(children[at]).map(|child| child.name(&self.archives));
                    name.zip(self.folder_status(children[at])?)
                }
                _ => (unreadable.get(at - file_count - children.len()))
                    .map(|(shard, name)| (name.into(), unreadable_status(*shard))),
            };
            if entry.is_none_or(|(name, status)| is_full(&name, status)) {
                break;
            }
        }
        Ok(())
    }
}

/// The files of one sample.
struct Files<'a> {
    archive: &'a Archive,
    members: Range<usize>,
    /// The key's last part, if the names begin with it.
    base: Option<&'a [u8]>,
}

impl<'a> Files<'a> {
    fn of(sample: Node, archives: &'a [Archive], has_file_names: bool) -> Self {
        let archive = &archives[sample.archive as usize];
        let base = has_file_names.then(|| sample.spelling(archives));
        Self { archive, members: archive.members(sample.sample as usize), base }
    }

    fn name(&self, member: usize) -> Cow<'a, [u8]> {
        let field = self.archive.member(member).field.as_bytes();
        self.base.map_or_else(|| names::shown(field), |base| names::shown([base, b".", field].concat()))
    }
}

pub(crate) fn file_status(archive: &Archive, number: usize) -> Result<Status> {
    let inode = Inode::File { shard: archive.number() as u32, member: number as u32 };
    let member = archive.member(number);
    archive.check_index().map(|()| Status { inode, size: member.size, modified: member.modified })
}

pub(crate) fn unreadable_status(shard: u32) -> Status {
    Status::of_folder(Inode::Unreadable { shard }, 0)
}
