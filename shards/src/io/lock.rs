//! A lock on a file, which ends with its holder.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    Shared,
    Exclusive,
}

pub(crate) struct Lock(pub File);

impl Lock {
    /// `None` if another has the lock, or its last holder has just renamed or deleted the file.
    pub(crate) fn attempt(path: &Path, options: &OpenOptions, sharing: Sharing) -> io::Result<Option<Self>> {
        let file = options.open(path)?;
        let kind = match sharing {
            Sharing::Shared => libc::LOCK_SH,
            Sharing::Exclusive => libc::LOCK_EX,
        };
        // SAFETY: takes no pointers.
        match unsafe { libc::flock(file.as_raw_fd(), kind | libc::LOCK_NB) } {
            0 => Ok(Some(Self(file)).filter(|lock| lock.is_at(path))),
            _ => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
                error => Err(error),
            },
        }
    }

    pub(crate) fn is_at(&self, path: &Path) -> bool {
        matches!((self.0.metadata(), path.metadata()), (Ok(held), Ok(named)) if held.ino() == named.ino())
    }
}

impl Drop for Lock {
    /// Closing the file is not enough if the process has forked meanwhile.
    fn drop(&mut self) {
        // SAFETY: takes no pointers.
        unsafe { libc::flock(self.0.as_raw_fd(), libc::LOCK_UN) };
    }
}
