//! Shows WebDataset shards as a read-only file system, one directory per sample.
//!
//! It serves `tarfeed mount`, and is no part of the stable interface. docs/mount.md describes the tree.

mod caller;
mod inode;
mod lazy;
mod mount;
mod mount_point;
mod names;
mod options;
mod server;
mod shelf;
mod table;
mod tree;
mod view;

pub use mount::{Mount, Unmounter};
pub use options::Options;
