//! Shows WebDataset shards as a read-only file system, one directory per sample.
//!
//! It serves `tarfeed mount`, and is no part of the stable interface. docs/mount.md describes the tree.
//!
//! - `mount` starts and ends a mount, with `options` for its settings, `mount_point` for its folder, and `mountinfo`
//!   for the kernel's table of mounts.
//! - `server` answers the kernel's requests from `view`, which has all that is in the mount by its `inode`.
//! - `root_dir` lists the shards, `tree` has their folders and files, and `names` gives stand-ins for unusable names.
//! - `tree_cache` bounds the trees in memory, and `linger` shortens the wait for each answer.
//! - `background_task` indexes, unpacks and fetches on other threads, and `caller` lets a program that waits be
//!   stopped.
//!
//! Invariant: nothing in a mount ever changes, and a request that waits for a shard to be indexed, unpacked or fetched
//! does not keep the other shards from being read.

mod background_task;
mod caller;
mod inode;
mod linger;
mod mount;
mod mount_point;
mod mountinfo;
mod names;
mod options;
mod root_dir;
mod server;
mod tree;
mod tree_cache;
mod view;

pub use mount::{Mount, Unmounter};
pub use options::Options;
