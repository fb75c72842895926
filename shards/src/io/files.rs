//! Opens and reads shards, keeping only a few of them open.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tarfeed_base::fork::PerProcess;

/// Opens without waiting, which a named pipe would do for ever, and refuses all but regular files.
pub(crate) fn open_regular(path: &Path) -> io::Result<(File, std::fs::Metadata)> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    // io_uring would refuse to wait for the disk on a non-blocking file.
    // SAFETY: takes no pointers.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, 0) };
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
        let done = bytes.len();
        let spare = bytes.spare_capacity_mut().as_mut_ptr();
        // SAFETY: the buffer has room for `len - done` more bytes.
        match unsafe {
            libc::pread(file.as_raw_fd(), spare.cast(), len - done, (range.start + done as u64) as _)
        } {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            // SAFETY: the kernel has just written `count` bytes after the first `done`.
            count @ 1.. => unsafe { bytes.set_len(done + count as usize) },
            _ => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error => return Err(error),
            },
        }
    }
    Ok(bytes)
}

/// Asks the kernel to start reading `range` into its cache.
pub fn will_need(file: &File, range: Range<u64>) {
    for piece in super::pieces(range) {
        let len = piece.end - piece.start;
        // SAFETY: takes no pointers.
        unsafe {
            libc::posix_fadvise(file.as_raw_fd(), piece.start as _, len as _, libc::POSIX_FADV_WILLNEED)
        };
    }
}

/// The bytes that can still be written to the file system of `folder`.
pub(crate) fn free_space(folder: &Path) -> io::Result<u64> {
    let (folder, mut found) = (File::open(folder)?, std::mem::MaybeUninit::uninit());
    // SAFETY: writes only to `found`, all of which is filled on success.
    let found: libc::statvfs = match unsafe { libc::fstatvfs(folder.as_raw_fd(), found.as_mut_ptr()) } {
        // SAFETY: as above.
        0 => unsafe { found.assume_init() },
        _ => return Err(io::Error::last_os_error()),
    };
    Ok(found.f_bavail.saturating_mul(found.f_frsize))
}

/// How many files one holder may keep open: a small share of the process's limit.
pub(super) fn file_budget() -> usize {
    (tarfeed_base::budget::open_file_limit() / 16).clamp(4, 4096) as usize
}

type Kept = Option<(usize, Arc<File>)>;

/// Each shard has one place in a fixed table. Nobody waits for a place that is in use, so a thread
/// that is stuck holds up no other.
///
/// A fork copies the descriptors and the memory at different moments, so in a child the parent's entries may
/// name other files. The child therefore has a table of its own, and neither reads nor closes those.
pub(crate) struct OpenFiles {
    capacity: usize,
    places: PerProcess<Box<[Mutex<Kept>]>>,
}

impl OpenFiles {
    pub(crate) fn new(shards: usize) -> Self {
        Self { capacity: file_budget().min(shards.max(1)), places: PerProcess::new() }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn get<E>(
        &self,
        shard: usize,
        open: impl FnOnce() -> Result<File, E>,
    ) -> Result<Arc<File>, E> {
        let places = self.places.get(|| (0..self.capacity).map(|_| Mutex::new(None)).collect());
        let place = &places[shard % self.capacity];
        if let Ok(Some((kept, file))) = place.try_lock().as_deref()
            && *kept == shard
        {
            return Ok(file.clone());
        }
        let file = Arc::new(open()?);
        if let Ok(mut place) = place.try_lock() {
            *place = Some((shard, file.clone()));
        }
        Ok(file)
    }
}
