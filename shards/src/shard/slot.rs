//! A shard of a list, which is opened when it is first needed if its count is known without that.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use once_cell::race::OnceBox;
use tarfeed_base::fork::PerProcess;

use super::identity::ShardVersion;
use super::{Opener, ProgressFn, Shard, changed};
use crate::compression::Compression;
use crate::source::{Listed, Location};
use tarfeed_base::cancel::check_cancelled;
use tarfeed_base::error::{Error, ErrorKind, Result};

/// How long a failure to open a shard is remembered, so that not each of its samples tries again.
const FAILURE_TTL: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

/// A place in a list of shards, which holds the shard once that is open.
pub struct ShardSlot {
    /// The shard's name, fit to show.
    pub name: Arc<Path>,
    /// Where it is, as an absolute path or a URL.
    pub location: Location,
    /// The number of samples that a manifest gives.
    claimed: Option<u64>,
    /// The manifest's number, if it is not relied on since damage is skipped.
    doubted: Option<u64>,
    /// The shard, if it stays open for as long as the list lives.
    pinned: OnceBox<Arc<Shard>>,
    /// The shard, while it is open for a time only.
    evictable: ArcSwapOption<Shard>,
    /// What an evictable shard was like at first, which it must still be when it is opened again.
    first_version: OnceBox<ShardVersion>,
    /// The pass over the list in which it was last opened.
    opened_in_pass: AtomicU64,
    was_asked: AtomicBool,
    /// The last pass that has downloaded it, shifted left by 8 bits. The low byte counts that pass's downloads.
    downloads: AtomicU64,
    /// The last failure to open it, with its time. The lock is held while it is being opened.
    failure: PerProcess<Mutex<Option<(Instant, Error)>>>,
}

impl ShardSlot {
    /// Returns the place of a shard that is not open.
    pub fn new(Listed { location, samples }: Listed) -> Result<Self> {
        let name: Arc<Path> = location.name().into();
        let location = location.absolute().map_err(|error| error.in_shard(&name))?;
        Ok(Self {
            name,
            location,
            claimed: samples,
            doubted: None,
            pinned: OnceBox::new(),
            evictable: ArcSwapOption::empty(),
            first_version: OnceBox::new(),
            opened_in_pass: u64::MAX.into(),
            was_asked: false.into(),
            downloads: 0.into(),
            failure: PerProcess::new(),
        })
    }

    /// Stops relying on the manifest's count. A wrong count is then one of the shard's faults.
    pub fn doubting_count(self) -> Self {
        Self { claimed: None, doubted: self.claimed, ..self }
    }

    /// Returns whether a manifest's count is relied on.
    pub fn is_counted(&self) -> bool {
        self.claimed.is_some()
    }

    /// Returns the number of samples, which is 0 if it is neither open nor counted.
    pub fn samples(&self) -> u64 {
        self.claimed.or(self.get().map(|shard| shard.samples())).unwrap_or(0)
    }

    /// Returns a secret name and a count from which an equal slot can be made. A local shard that was opened to be
    /// counted may prove compressed, which decides the shuffle, so such a one is to be opened again.
    pub fn listed_again(&self) -> (PathBuf, Option<u64>) {
        let is_opened_again = !self.is_counted() && !self.location.is_remote() && self.is_compressed();
        let name =
            if self.location.is_remote() { self.location.secret_name() } else { self.name.to_path_buf() };
        (name, (!is_opened_again).then(|| self.samples()))
    }

    /// Returns the shard, if it is open.
    pub fn get(&self) -> Option<Cow<'_, Arc<Shard>>> {
        self.pinned().map(Cow::Borrowed).or_else(|| self.evictable.load_full().map(Cow::Owned))
    }

    /// Returns the shard, if it is open for good.
    pub fn pinned(&self) -> Option<&Arc<Shard>> {
        self.pinned.get()
    }

    /// Drops the index of a shard that is not pinned. Samples that are under way keep theirs.
    pub(super) fn evict(&self) {
        self.evictable.store(None);
    }

    /// Returns true the first time that it is called, so that a list adds each shard to its total once.
    pub(super) fn is_first_to_ask(&self) -> bool {
        !self.was_asked.swap(true, Relaxed)
    }

    /// Counts a download, and returns how many this pass has made.
    pub(super) fn count_download(&self, pass: u64) -> u8 {
        let last = self.downloads.load(Relaxed);
        let count = if last >> 8 == pass { (last as u8).saturating_add(1) } else { 1 };
        self.downloads.store(pass << 8 | u64::from(count), Relaxed);
        count
    }

    /// Returns whether the shard is compressed. Until it is open, this goes by its name.
    pub(super) fn is_compressed(&self) -> bool {
        let by_name = || Compression::of_name(self.name.as_os_str().as_encoded_bytes()).0.is_some();
        self.get().map_or_else(by_name, |shard| shard.index.is_of_unpacked())
    }

    /// Opens the shard for good.
    pub(super) fn pin(&self, opener: &Opener, progress: ProgressFn) -> Result<Arc<Shard>> {
        let shard = self.open_with(opener, progress, |shard| _ = self.pinned.set(shard.into()))?;
        Ok(self.pinned.get_or_init(|| shard.into()).clone())
    }

    /// Opens the shard for a caller that keeps it and paces its own attempts. It must be as it was the first time.
    pub(super) fn lend(&self, opener: &Opener) -> Result<Arc<Shard>> {
        _ = self.failure.get(Mutex::default).try_lock().map(|mut failure| failure.take());
        let shard = self.open_with(opener, &drop, drop)?;
        let now = ShardVersion::of(&shard);
        let first = self.first_version.get_or_init(|| now.into());
        if first.is_untouched(&now) { Ok(shard) } else { Err(changed().in_shard(&self.name)) }
    }

    /// Opens the shard in the pass of this number. It is pinned unless `will_evict` says otherwise.
    ///
    /// A shard that is needed again in the same pass is pinned too, so that no order can make it open again and again.
    pub(super) fn open(
        &self,
        opener: &Opener,
        pass: u64,
        will_evict: impl FnOnce(&Shard) -> bool,
    ) -> Result<Arc<Shard>> {
        self.open_with(opener, &drop, |shard| {
            let is_needed_again = self.opened_in_pass.swap(pass, Relaxed) == pass;
            if !is_needed_again && opener.has_stored_index_of(&shard) && will_evict(&shard) {
                self.first_version.get_or_init(|| ShardVersion::of(&shard).into());
                self.evictable.store(Some(shard));
            } else {
                _ = self.pinned.set(shard.into());
            }
        })
    }

    /// Gives a newly opened shard to `keep`. One thread opens it, and the others wait for that one.
    fn open_with(
        &self,
        opener: &Opener,
        progress: ProgressFn,
        keep: impl FnOnce(Arc<Shard>),
    ) -> Result<Arc<Shard>> {
        let mut failure = loop {
            match self.failure.get(Mutex::default).try_lock() {
                Ok(failure) => break failure,
                Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
                Err(TryLockError::WouldBlock) => check_cancelled().map(|()| std::thread::sleep(POLL))?,
            }
        };
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| at.elapsed() < FAILURE_TTL) {
            return Err(error.clone());
        }
        if let Some(shard) = self.get() {
            return Ok(shard.into_owned());
        }
        let opened = opener.open(&self.name, &self.location, progress).and_then(|shard| self.checked(shard));
        opened.inspect(|shard| keep(shard.clone())).inspect_err(|error| {
            *failure = (error.kind() != ErrorKind::Interrupted).then(|| (Instant::now(), error.clone()));
        })
    }

    fn checked(&self, mut shard: Shard) -> Result<Arc<Shard>> {
        if self.first_version.get().is_some_and(|first| !first.is_still(&ShardVersion::of(&shard))) {
            return Err(changed().in_shard(&self.name));
        }
        if let Some(claimed) = self.claimed.or(self.doubted).filter(|&claimed| claimed != shard.samples()) {
            let cause = format!("it has {} samples, and was listed with {claimed}", shard.samples());
            let remedy = "write the manifest again with `tarfeed index`, or open the shards without it";
            let error = Error::bad_shard(cause, remedy).in_shard(&self.name);
            if self.is_counted() {
                return Err(error);
            } else if shard.faults.is_empty() {
                tracing::warn!("{error}");
                shard.faults = [error].into();
            }
        }
        Ok(Arc::new(shard))
    }
}
