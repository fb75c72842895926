//! The settings of a mount.

/// What the tree looks like, and who may see it.
#[derive(Clone, Copy)]
pub struct Options {
    /// Leaves out the shards' own folders.
    pub merge: bool,
    /// Names files `<base>.<field>`.
    pub file_names: bool,
    /// Lets other users in.
    pub allow_other: bool,
}
