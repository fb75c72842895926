//! Files and folders that only their owner can read, since caches hold copies of data that may be private.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub(crate) const FILE_MODE: u32 = 0o600;

/// Makes a folder and those above it. Ones that exist stay as they are.
pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Returns options to read and write a file, which is made if it does not exist.
pub fn file() -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false).mode(FILE_MODE);
    options
}

/// Takes away what others may do with a file or folder, as far as this user can.
pub(crate) fn restrict(path: &Path, metadata: &Metadata) {
    if metadata.mode() & 0o077 != 0 {
        _ = fs::set_permissions(path, Permissions::from_mode(metadata.mode() & 0o700));
    }
}

pub(crate) fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}
