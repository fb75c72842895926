//! Guarded file mappings, within a budget for the whole process.

use std::fs::File;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};

use memmap2::{Mmap, MmapOptions};
use rustix::param::page_size;

use super::sigbus::Watch;

static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// A whole file on a local disk. If the file is cut, the bytes turn to zeros and [`Mapping::is_intact`]
/// to false; so nothing read from it counts until that has been asked afterwards.
pub struct Mapping {
    // Dropped before `map`, so that the guard never covers an address that is no longer ours.
    watch: Watch,
    map: Mmap,
}

impl Mapping {
    /// Maps a file, or returns `None` if it is better read than mapped, or cannot be mapped.
    pub fn new(file: &File, len: u64) -> Option<Self> {
        let len = usize::try_from(len).ok().filter(|&len| len > 0 && is_local(file))?;
        let budget = tarfeed_base::budget::mapping_limit() as usize;
        MAPPED_BYTES
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(len).filter(|&sum| sum <= budget))
            .ok()?;
        // SAFETY: another process may cut or change the file. The watch turns a cut into zeros and a
        // mark, which readers check, and it is dropped before the map.
        let mapping = unsafe {
            MmapOptions::new()
                .len(len)
                .map(file)
                .ok()
                .and_then(|map| Some(Self { watch: Watch::new(&map)?, map }))
        };
        if mapping.is_none() {
            MAPPED_BYTES.fetch_sub(len, Relaxed);
        }
        mapping
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Returns where the last page starts. A cut within that page raises no signal, so it cannot be noticed.
    pub fn guarded_len(&self) -> usize {
        (self.map.len() - 1) / page_size() * page_size()
    }

    /// Returns whether all that was read so far, below [`Mapping::guarded_len`], came from the file.
    pub(crate) fn is_intact(&self) -> bool {
        fence(SeqCst);
        // The rest of the page in which a file was cut reads as zeros with no signal; the last page faults.
        // SAFETY: the byte is within the mapping.
        unsafe { std::ptr::from_ref(&self.map[self.map.len() - 1]).read_volatile() };
        fence(SeqCst);
        !self.watch.has_faulted()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        MAPPED_BYTES.fetch_sub(self.map.len(), Relaxed);
    }
}

/// Returns whether a file is on a local file system. Over a network a fault can stall or fail where a read would be
/// retried, and pages come one by one.
fn is_local(file: &File) -> bool {
    const EXT4: u32 = 0xEF53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683E;
    const F2FS: u32 = 0xF2F5_2010;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794C_7630;
    rustix::fs::fstatfs(file)
        .is_ok_and(|status| matches!(status.f_type as u32, EXT4 | XFS | BTRFS | F2FS | TMPFS | OVERLAY))
}
