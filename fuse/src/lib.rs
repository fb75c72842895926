//! Shows WebDataset shards as a read-only file system, one directory per sample.
//!
//! It serves `tarfeed mount`, and is no part of the stable interface. docs/mount.md describes the tree.

mod background_task;
mod caller;
mod inode;
mod mount;
mod mount_point;
mod mountinfo;
mod names;
mod options;
mod root_dir;
mod server;
mod tree;
mod view;

pub use mount::{Mount, Unmounter};
pub use options::Options;
