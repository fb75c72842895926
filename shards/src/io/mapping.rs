//! Guarded file mappings, within a budget for the whole process.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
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
    /// Whether the file is this user's. Of any other, the kernel says that all pages are in memory.
    is_own: bool,
}

impl Mapping {
    /// Maps a file, or returns `None` if it is better read than mapped, or cannot be mapped.
    pub fn new(file: &File, len: u64) -> Option<Self> {
        let len = usize::try_from(len).ok().filter(|&len| len > 0 && is_local(file))?;
        let is_own = file.metadata().is_ok_and(|metadata| metadata.uid() == super::private::user_id());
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
                .and_then(|map| Some(Self { watch: Watch::new(&map)?, map, is_own }))
        };
        if mapping.is_none() {
            MAPPED_BYTES.fetch_sub(len, Relaxed);
        }
        mapping
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.map
    }

    /// Returns whether a range is known to be in the page cache. Asking costs far less than fetching it anyway.
    pub fn is_cached(&self, range: &Range<u64>) -> bool {
        let start = range.start as usize / page_size() * page_size();
        let (Some(pages), mut states) = (self.map.get(start..range.end as usize), [0; 1024]) else {
            return false;
        };
        let Some(states) = states.get_mut(..pages.len().div_ceil(page_size())) else { return false };
        // SAFETY: `pages` is mapped and begins at a page, and `states` has a byte for each of its pages.
        self.is_own
            && unsafe { libc::mincore(pages.as_ptr().cast_mut().cast(), pages.len(), states.as_mut_ptr()) }
                == 0
            && states.iter().all(|state| state & 1 == 1)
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
pub(crate) fn is_local(file: &File) -> bool {
    const EXT4: u32 = 0xEF53;
    const XFS: u32 = 0x5846_5342;
    const BTRFS: u32 = 0x9123_683E;
    const F2FS: u32 = 0xF2F5_2010;
    const TMPFS: u32 = 0x0102_1994;
    const OVERLAY: u32 = 0x794C_7630;
    rustix::fs::fstatfs(file)
        .is_ok_and(|status| matches!(status.f_type as u32, EXT4 | XFS | BTRFS | F2FS | TMPFS | OVERLAY))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn only_pages_in_memory_count_as_cached() {
        let (file, len) = (tempfile::tempfile().unwrap(), 64 << 20);
        file.write_all_at(&[1; 10_000], 0).and_then(|()| file.set_len(len)).unwrap();
        let Some(mut mapping) = Mapping::new(&file, len) else { return assert!(!is_local(&file)) };
        assert!(mapping.is_cached(&(5000..9000)));
        assert!(![5000..3 << 20, 0..len, len..len + 1].iter().any(|range| mapping.is_cached(range)));
        mapping.is_own = false;
        assert!(!mapping.is_cached(&(5000..9000)));
    }
}
