//! A lock on a file, which ends with its holder.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;

#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    Shared,
    Exclusive,
}

/// An open file on which a `flock` is held until this is dropped.
pub(crate) struct Lock(pub File);

impl Lock {
    /// Takes the lock, or returns `None` if another has it, or its last holder has just renamed or deleted the file.
    pub(crate) fn attempt(path: &Path, options: &OpenOptions, sharing: Sharing) -> io::Result<Option<Self>> {
        let file = options.open(path)?;
        let operation = match sharing {
            Sharing::Shared => FlockOperation::NonBlockingLockShared,
            Sharing::Exclusive => FlockOperation::NonBlockingLockExclusive,
        };
        match flock(&file, operation) {
            Err(Errno::WOULDBLOCK) => Ok(None),
            locked => Ok(locked.map(|()| Some(Self(file)).filter(|lock| lock.is_at(path)))?),
        }
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        matches!((self.0.metadata(), path.metadata()), (Ok(held), Ok(named)) if held.ino() == named.ino())
    }
}

impl Drop for Lock {
    /// Unlocks the file. Closing the file is not enough if the process has forked meanwhile.
    fn drop(&mut self) {
        _ = flock(&self.0, FlockOperation::Unlock);
    }
}
