//! A folder of copies that processes share: compressed shards unpacked, and what was fetched of remote ones.
//!
//! Invariant: the copies in the folder, finished or not, never add up to more than the limit, and an
//! unpacked one has its final name only when it is whole. All locks are `flock`s, which end with their holders.
//! Users who share a folder cannot read each other's files, so each has names, locks and a limit of their own.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use crate::io::Sharing::{self, Exclusive, Shared};
use crate::io::{Lock, ProgressFn, private};
use tarfeed_base::cancel::check_cancelled;
use tarfeed_base::error::{Error, ErrorKind, Result};

const WHOLE: &str = "unpacked";
const PARTIAL: &str = "unpacking";
const FETCHED: &str = "fetched";
/// The lock file that is held while sizes are added up and changed. It holds a u64 that is no less than their total.
const ROOM_LOCK: &str = ".tarfeed-room";
/// The lock file that is shared by all who unpack, and held alone by one who found no room beside the others.
const TURN_LOCK: &str = ".tarfeed-turn";
const PIECE: usize = 1 << 20;
const MAX_RESERVE_BYTES: u64 = 64 << 20;
const LOCK_POLL: Duration = Duration::from_millis(5);

/// A folder of copies of shards, with a limit on their total size.
pub(super) struct Cache {
    folder: PathBuf,
    pub(crate) limit: u64,
    made: SystemTime,
    has_listed: AtomicBool,
    /// The size of the smallest sparse file that found no room. Nothing that kept one out will be deleted for another.
    smallest_refused: AtomicU64,
}

struct Copy {
    used: SystemTime,
    size: u64,
    path: PathBuf,
}

impl Cache {
    /// Opens a cache, and makes its folder if need be. The default limit is half of the space that the folder could
    /// have.
    pub(super) fn new(folder: &Path, limit: Option<u64>) -> Result<Self> {
        let make = || {
            private::create_folder(folder)?;
            let mut cache = Self {
                folder: std::path::absolute(folder)?,
                limit: 0,
                made: SystemTime::now(),
                has_listed: false.into(),
                smallest_refused: u64::MAX.into(),
            };
            let used: u64 = cache.copies()?.iter().map(|copy| copy.size).sum();
            cache.limit =
                limit.map_or_else(|| crate::io::free_space(folder).map(|free| (free + used) / 2), Ok)?;
            Ok(cache)
        };
        make().map_err(|error| unusable(folder, &error))
    }

    fn path(&self, name: u128, suffix: &str) -> PathBuf {
        self.folder.join(format!("{:032x}.{suffix}", name ^ u128::from(private::user_id())))
    }

    fn lock(&self, name: &str, sharing: Sharing) -> io::Result<Lock> {
        wait_for_lock(&self.folder.join(format!("{name}-{}", private::user_id())), sharing)
    }

    pub(crate) fn existing(&self, name: u128) -> Option<File> {
        open_copy(&self.path(name, WHOLE))
    }

    /// Returns the path of a file of `len` bytes, all holes if it is new. Returns `None` if there is no room without
    /// deleting a copy that has been used since this cache was made, so data that does not fit cannot push out itself.
    pub(crate) fn sparse(&self, name: u128, len: u64) -> io::Result<Option<PathBuf>> {
        let path = self.path(name, FETCHED);
        let is_there =
            || open_copy(&path).is_some_and(|file| file.metadata().is_ok_and(|it| it.len() == len));
        if is_there() {
            return Ok(Some(path));
        }
        if len >= self.smallest_refused.load(Relaxed) {
            return Ok(None);
        }
        private::create_folder(&self.folder)?;
        let room = self.lock(ROOM_LOCK, Exclusive)?;
        if !is_there() {
            let others = match self.others_if_roomy(&room, 0, len) {
                None => self.make_room(0, len..=len + self.slack(), |copy| copy.used < self.made)?,
                known => known,
            };
            let Some(others) = others else {
                self.smallest_refused.store(len, Relaxed);
                return Ok(None);
            };
            record_total(&room, others + len)?;
            private::file().truncate(true).open(&path)?.set_len(len)?;
            open_copy(&path);
        }
        Ok(Some(path))
    }

    /// Returns the copy of this name. If there is none, it is made from `source`, which may be called twice.
    pub(super) fn copy<R: Read>(
        &self,
        name: u128,
        source: impl Fn() -> Result<R>,
        progress: ProgressFn,
    ) -> Result<File> {
        let [whole, partial] = [WHOLE, PARTIAL].map(|suffix| self.path(name, suffix));
        let make = || {
            for turn in [Shared, Exclusive] {
                if let Some(file) = open_copy(&whole) {
                    return Ok(file);
                }
                private::create_folder(&self.folder)?;
                let _turn = self.lock(TURN_LOCK, turn)?;
                let own = wait_for_lock(&partial, Exclusive)?;
                let filled = match open_copy(&whole) {
                    Some(file) => Ok(Some(file)),
                    None => {
                        self.fill(&own.0, source().map_err(io::Error::other)?, progress, [&partial, &whole])
                    }
                };
                if own.is_at(&partial) {
                    _ = fs::remove_file(&partial);
                }
                if let Some(file) = filled? {
                    return Ok(file);
                }
            }
            let cause = format!("unpacked, it is larger than the cache's limit of {} bytes", self.limit);
            let remedy = "raise cache_size, or read it with `stream`, which needs no disk";
            Err(io::Error::other(Error::new(ErrorKind::Io, cause, remedy)))
        };
        make().map_err(|error| unusable(&self.folder, &error))
    }

    /// Writes `source` to the partial copy and gives that its final name, or returns `None` if there is no room for
    /// it.
    fn fill(
        &self,
        mut file: &File,
        mut source: impl Read,
        progress: ProgressFn,
        [partial, whole]: [&Path; 2],
    ) -> io::Result<Option<File>> {
        file.set_len(0)?;
        let (mut piece, mut written, mut reserved) = (vec![0; PIECE], 0, 0);
        while let count @ 1.. = source.read(&mut piece)? {
            written += count as u64;
            if written > reserved {
                let Some(len) = self.reserve(file, reserved, written)? else { return Ok(None) };
                reserved = len;
            }
            file.write_all(&piece[..count])?;
            progress(count as u64);
            check_cancelled().map_err(io::Error::other)?;
        }
        file.set_len(written)?;
        // Or a crash could leave a copy of the right size with zeros in it.
        file.sync_data()?;
        let _room = self.lock(ROOM_LOCK, Exclusive)?;
        fs::rename(partial, whole)?;
        File::open(whole).map(Some)
    }

    /// Grows `file` from `len` to `needed` bytes or more.
    fn reserve(&self, file: &File, len: u64, needed: u64) -> io::Result<Option<u64>> {
        let room = self.lock(ROOM_LOCK, Exclusive)?;
        let others = match self.others_if_roomy(&room, len, needed) {
            None => self.make_room(len, needed..=needed, |_| true)?,
            known => known,
        };
        let Some(others) = others else { return Ok(None) };
        let len = needed + (self.limit - others - needed).min(self.slack()).min(MAX_RESERVE_BYTES);
        record_total(&room, others + len)?;
        file.set_len(len).map(|()| Some(len))
    }

    /// Returns what is taken or freed beyond the need, so that the folder is seldom listed.
    fn slack(&self) -> u64 {
        self.limit / 64
    }

    /// Returns the size of all but a copy of `len` bytes, if the recorded total leaves room for it to have `needed`.
    fn others_if_roomy(&self, room: &Lock, len: u64, needed: u64) -> Option<u64> {
        let mut total = [0; 8];
        // The user may have changed the folder since the last run.
        self.has_listed.swap(true, Relaxed).then_some(())?;
        room.0.read_exact_at(&mut total, 0).ok()?;
        u64::from_le_bytes(total)
            .checked_sub(len)
            .filter(|others| others.saturating_add(needed) <= self.limit)
    }

    /// Makes room for a copy that has `len` bytes to have the least of `needed`, and the most if any must go for
    /// that, by deleting those that were opened longest ago. Returns the size of the others. The caller holds the
    /// room's lock.
    fn make_room(
        &self,
        len: u64,
        needed: RangeInclusive<u64>,
        may_go: impl Fn(&Copy) -> bool,
    ) -> io::Result<Option<u64>> {
        let (mut finished, mut others) = (Vec::new(), 0);
        for copy in self.copies()? {
            let is_partial = copy.path.extension() == Some(PARTIAL.as_ref());
            if !is_partial && may_go(&copy) {
                finished.push(copy);
            } else if !(is_partial && remove_if_abandoned(&copy.path)) {
                others += copy.size;
            }
        }
        let others = others.saturating_sub(len);
        let Some(room) = self.limit.checked_sub(others + needed.start()) else { return Ok(None) };
        finished.sort_by_key(|copy| std::cmp::Reverse(copy.used));
        let mut taken: u64 = finished.iter().map(|copy| copy.size).sum();
        let room =
            if taken > room { self.limit.saturating_sub(others.saturating_add(*needed.end())) } else { room };
        while taken > room
            && let Some(oldest) = finished.pop()
        {
            fs::remove_file(&oldest.path)
                .or_else(|error| if oldest.path.exists() { Err(error) } else { Ok(()) })?;
            taken -= oldest.size;
        }
        Ok(Some(others + taken))
    }

    /// Lists this user's copies. Other files in the folder are the user's, and are neither counted nor touched.
    fn copies(&self) -> io::Result<Vec<Copy>> {
        let ours = |entry: fs::DirEntry| {
            let name = entry.file_name();
            let (hash, suffix) = name.to_str()?.split_once('.')?;
            let is_ours = hash.len() == 32
                && u128::from_str_radix(hash, 16).is_ok()
                && [WHOLE, PARTIAL, FETCHED].contains(&suffix);
            let metadata = is_ours.then(|| entry.metadata())?.ok()?;
            // Some mounts show every file as another user's.
            (metadata.uid() == private::user_id() || File::open(entry.path()).is_ok()).then_some(())?;
            private::restrict(&entry.path(), &metadata);
            Some(Copy { used: metadata.modified().ok()?, size: metadata.len(), path: entry.path() })
        };
        fs::read_dir(&self.folder)?.filter_map(|entry| entry.map(ours).transpose()).collect()
    }
}

fn record_total(room: &Lock, total: u64) -> io::Result<()> {
    room.0.write_all_at(&total.to_le_bytes(), 0)
}

fn open_copy(path: &Path) -> Option<File> {
    File::open(path).ok().inspect(|file| _ = file.set_modified(SystemTime::now()))
}

fn remove_if_abandoned(path: &Path) -> bool {
    let lock = Lock::attempt(path, File::options().write(true), Exclusive);
    lock.ok().flatten().is_some_and(|_held| fs::remove_file(path).is_ok())
}

fn unusable(folder: &Path, error: &io::Error) -> Error {
    Error::inside(error).cloned().unwrap_or_else(|| {
        let remedy =
            "name a writable cache_dir with room for it, or read it with `stream`, which needs no disk";
        Error::new(ErrorKind::Io, format!("cannot unpack it into {folder:?}: {error}"), remedy)
    })
}

/// Waits for a lock. It polls, so that the wait can be cancelled.
fn wait_for_lock(path: &Path, sharing: Sharing) -> io::Result<Lock> {
    loop {
        if let Some(lock) = Lock::attempt(path, &private::file(), sharing)? {
            return Ok(lock);
        }
        check_cancelled().map_err(io::Error::other)?;
        std::thread::sleep(LOCK_POLL);
    }
}
