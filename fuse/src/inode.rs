//! Inode numbers, and what `stat` says of them.
//!
//! Invariant: a number spells out where its file is. So it takes no table, and does not depend on what was
//! looked at before, in this mount or another.

/// The most shards that the numbers have room for.
pub(crate) const MAX_SHARDS: usize = 1 << 30;

/// A file or a folder of the mount, as its number spells it out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inode {
    Root,
    /// A shard, a sample, or a part of a key. Merged shards are one tree.
    Folder {
        tree: u32,
        node: u32,
    },
    File {
        shard: u32,
        member: u32,
    },
    /// What stands in a merged tree for a shard that could not be opened.
    Unreadable {
        shard: u32,
    },
}

impl Inode {
    pub(crate) fn number(self) -> u64 {
        let (kind, high, low) = match self {
            Self::Unreadable { shard } => (0, shard, 1),
            Self::Root => (1, 0, 0),
            Self::Folder { tree, node } => (2, tree, node),
            Self::File { shard, member } => (3, shard, member),
        };
        u64::from(high) << 34 | u64::from(low) << 2 | kind
    }

    pub(crate) fn of_number(number: u64) -> Self {
        let (high, low) = ((number >> 34) as u32, (number >> 2) as u32);
        match number % 4 {
            0 => Self::Unreadable { shard: high },
            1 => Self::Root,
            2 => Self::Folder { tree: high, node: low },
            _ => Self::File { shard: high, member: low },
        }
    }
}

/// What `stat` says of a file or a folder.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    pub(crate) inode: Inode,
    pub(crate) size: u64,
    /// The time of the last change, in nanoseconds since 1970.
    pub(crate) modified: i64,
}

impl Status {
    pub(crate) fn of_folder(inode: Inode, modified: i64) -> Self {
        Self { inode, size: 0, modified }
    }
}
