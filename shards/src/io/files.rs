//! Opens, reads and replaces files.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, OFlags};

/// Opens without waiting, which a named pipe would do for ever, and refuses all but regular files.
pub(crate) fn open_regular(path: &Path) -> io::Result<(File, std::fs::Metadata)> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    // io_uring would refuse to wait for the disk on a non-blocking file.
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok((file, metadata))
}

/// Writes a file with `mode`, less the umask. Nobody sees half of it, but a crash may damage it, as it is not synced.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .prefix(".tfi-")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

pub(super) fn reserve(len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| io::Error::from_raw_os_error(libc::ENOMEM))?;
    Ok(bytes)
}

/// Reads all of `range` into a new buffer, which is not zeroed first.
pub(crate) fn read_range(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let len = (range.end - range.start) as usize;
    let mut bytes = reserve(len)?;
    while bytes.len() < len {
        let offset = range.start + bytes.len() as u64;
        if rustix::io::retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut bytes), offset))? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(len);
    Ok(bytes)
}

/// Asks the kernel to start reading `range` into its cache.
pub fn will_need(file: &File, range: Range<u64>) {
    for piece in super::pieces(range) {
        _ = rustix::fs::fadvise(file, piece.start, NonZero::new(piece.end - piece.start), Advice::WillNeed);
    }
}

/// Returns the bytes that can still be written to the file system of `folder`.
pub(crate) fn free_space(folder: &Path) -> io::Result<u64> {
    let found = rustix::fs::statvfs(folder)?;
    Ok(found.f_bavail.saturating_mul(found.f_frsize))
}
