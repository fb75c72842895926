//! The settings of a mount.

/// What the tree looks like, and who may see it.
#[derive(Clone, Copy)]
pub struct Options {
    /// Whether the shards' own folders are left out.
    pub merge: bool,
    /// Whether files are named `<base>.<field>`.
    pub file_names: bool,
    /// Whether other users are let in.
    pub allow_other: bool,
}
