//! The answers to a request, once the tree that it needs is in memory.

use std::ops::Range;
use std::sync::Arc;

use fuser::Errno;
use tarfeed_shards::shard::Archive;

use super::{Answer, View};
use crate::inode::{Inode, Status};
use crate::tree::{self, Tree};

/// A view with the tree that one request needs, if any. The cache cannot drop that tree from under the request.
pub(crate) struct Ready<'a> {
    pub(super) view: &'a View,
    pub(super) tree: Option<Arc<Tree>>,
}

impl Ready<'_> {
    fn tree(&self) -> Answer<&Tree> {
        self.tree.as_deref().ok_or(Errno::EIO)
    }

    fn archive(&self, shard: u32) -> Answer<&Archive> {
        self.tree()?.archive(shard).ok_or(Errno::EIO)
    }

    fn shard_status(&self, shard: u32) -> Status {
        Status::of_folder(Inode::Folder { tree: shard, node: 0 }, self.view.catalog.modified(shard as usize))
    }

    /// Returns what `stat` says of an inode.
    pub(crate) fn status(&self, inode: Inode) -> Answer<Status> {
        match inode {
            Inode::Root => Ok(Status::of_folder(inode, self.view.modified)),
            Inode::Unreadable { shard } => Ok(tree::unreadable_status(shard)),
            Inode::Folder { tree, node: 0 } if (tree as usize) < self.view.builds.len() => {
                Ok(self.shard_status(tree))
            }
            Inode::Folder { node, .. } => {
                self.view.checked(self.tree()?.folder_status(node))?.ok_or(Errno::ENOENT)
            }
            Inode::File { shard, member } => {
                self.view.checked(tree::file_status(self.archive(shard)?, member as usize))
            }
        }
    }

    pub(crate) fn find(&self, folder: Inode, name: &[u8]) -> Answer<Option<Status>> {
        match self.view.inside(folder)? {
            Some((_, node)) => self.view.checked(self.tree()?.find(node, name)),
            None => Ok(self.view.root_dir.find(name).map(|shard| self.shard_status(shard))),
        }
    }

    /// Offers a folder's entries from the one numbered `first`, until the taker `is_full`. The first two
    /// are `.` and `..`.
    pub(crate) fn list(
        &self,
        folder: Inode,
        first: usize,
        mut is_full: impl FnMut(&[u8], Status) -> bool,
    ) -> Answer<()> {
        let inside =
            self.view.inside(folder)?.map(|(_, node)| self.tree().map(|tree| (tree, node))).transpose()?;
        let parent = inside.map_or(Inode::Root, |(tree, node)| tree.parent(node));
        // The kernel takes nothing but the numbers of these.
        let mut dots = [(&b"."[..], folder), (b"..", parent)].into_iter().skip(first);
        if dots.any(|(name, inode)| is_full(name, Status::of_folder(inode, 0))) {
            return Ok(());
        }
        let first = first.saturating_sub(2);
        match inside {
            Some((tree, node)) => self.view.checked(tree.list(node, first, is_full)),
            None => {
                let mut shards = self.view.root_dir.entries().iter().skip(first);
                _ = shards.any(|(shard, name)| is_full(name, self.shard_status(*shard)));
                Ok(())
            }
        }
    }

    pub(crate) fn read(&self, file: Inode, part: Range<u64>) -> Answer<impl AsRef<[u8]> + use<>> {
        let Inode::File { shard, member } = file else { return Err(Errno::EISDIR) };
        let archive = self.archive(shard)?;
        match self.view.unpackings[shard as usize].has_just_failed() {
            true => Err(Errno::EIO),
            false => self.view.checked(archive.read(member as usize, part)),
        }
    }
}
