//! All that is in the mount, by inode. It logs faults, and answers them with EIO.

mod ready;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fuser::Errno;
use tarfeed_base::error::{Error, ErrorKind};
use tarfeed_base::threads;
use tarfeed_shards::shard::{Archive, Catalog};

use crate::Options;
use crate::background_task::{Attempts, Ended};
use crate::inode::Inode;
use crate::root_dir::RootDir;
use crate::tree::Tree;
use crate::tree_cache::TreeCache;
pub(crate) use ready::Ready;
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::sync::Unpoisoned;

const LOGGED_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// How often a request has a tree built, which may be dropped again before the request wakes.
const MAX_BUILDS: usize = 3;

pub(crate) type Answer<T> = Result<T, Errno>;

/// What a request is for.
#[derive(Clone, Copy)]
pub(crate) enum Need {
    Status(Inode),
    Entries(Inode),
    Bytes(Inode),
}

/// The content of a mount. Each shard's tree is loaded when it is first looked into.
pub(crate) struct View {
    catalog: Catalog,
    options: Options,
    /// The top folder's list of shards, which is empty if they are merged.
    root_dir: RootDir,
    trees: TreeCache,
    /// The attempts to build each tree.
    builds: Box<[Attempts]>,
    /// The attempts to unpack each shard.
    unpackings: Box<[Attempts]>,
    modified: i64,
    /// The files and folders known so far.
    count: AtomicU64,
    /// The shards and causes that have been logged, and when.
    logged: Mutex<HashMap<String, Instant>>,
    closed: CancellationToken,
}

impl View {
    pub(crate) fn new(catalog: Catalog, options: Options) -> Self {
        let (listed, trees) = if options.merge { (0, 1) } else { (catalog.count(), catalog.count()) };
        let stems = (0..listed).map(|shard| (shard as u32, catalog.stem(shard).to_vec()));
        Self {
            options,
            root_dir: RootDir::new(stems.collect(), |_| false),
            trees: TreeCache::new(trees),
            builds: (0..trees).map(|_| Attempts::default()).collect(),
            unpackings: (0..catalog.count()).map(|_| Attempts::default()).collect(),
            modified: (0..catalog.count()).map(|shard| catalog.modified(shard)).max().unwrap_or(0),
            count: AtomicU64::new(1 + listed as u64),
            logged: Mutex::default(),
            closed: CancellationToken::default(),
            catalog,
        }
    }

    /// Returns the shards' bytes, and the files and folders in those that have been entered.
    pub(crate) fn totals(&self) -> (u64, u64) {
        (self.catalog.bytes(), self.count.load(Relaxed))
    }

    /// Cancels the indexing that is under way.
    pub(crate) fn close(&self) {
        self.closed.cancel();
    }

    /// Returns the tree that a folder's entries are in and its node there, or `None` for the list of shards.
    fn inside(&self, folder: Inode) -> Answer<Option<(u32, u32)>> {
        match folder {
            Inode::Root => Ok(self.options.merge.then_some((0, 0))),
            Inode::Folder { tree, node } => Ok(Some((tree, node))),
            Inode::File { .. } => Err(Errno::ENOTDIR),
            Inode::Unreadable { .. } => Err(Errno::EIO),
        }
    }

    fn tree(&self, number: u32) -> Answer<Arc<Tree>> {
        self.trees.get(number as usize).ok_or(Errno::EIO)
    }

    fn tree_of_shard(&self, shard: u32) -> u32 {
        if self.options.merge { 0 } else { shard }
    }

    /// Returns the number of the tree that a request needs, if any.
    fn tree_for(&self, need: Need) -> Option<u32> {
        let number = match need {
            Need::Entries(folder) => self.inside(folder).ok()??.0,
            Need::Status(Inode::Folder { tree, node: 1.. }) => tree,
            Need::Status(Inode::File { shard, .. }) | Need::Bytes(Inode::File { shard, .. }) => {
                self.tree_of_shard(shard)
            }
            _ => return None,
        };
        ((number as usize) < self.builds.len()).then_some(number)
    }

    /// Returns what a request needs, unless it would have to wait for a shard to be indexed, unpacked or fetched.
    pub(crate) fn if_ready(&self, need: Need) -> Option<Ready<'_>> {
        let Some(number) = self.tree_for(need) else { return Some(Ready { view: self, tree: None }) };
        let tree = self.tree(number).ok()?;
        let is_slow = |shard| tree.archive(shard).is_some_and(|it| it.is_remote() || it.needs_unpacking());
        (!matches!(need, Need::Bytes(Inode::File { shard, .. }) if is_slow(shard)))
            .then_some(Ready { view: self, tree: Some(tree) })
    }

    /// Has a shard indexed and unpacked as far as a request needs. `wait` waits for each of those, or gives up.
    pub(crate) fn prepare(
        self: &Arc<Self>,
        need: Need,
        wait: impl Fn(Ended) -> Answer<()>,
    ) -> Answer<Ready<'_>> {
        let Some(number) = self.tree_for(need) else { return Ok(Ready { view: self, tree: None }) };
        let mut tree = self.tree(number);
        for _ in 0..MAX_BUILDS {
            if tree.is_err() {
                wait(self.build(number as usize))?;
                tree = self.tree(number);
            }
        }
        let tree = tree?;
        if let Need::Bytes(Inode::File { shard, .. }) = need
            && tree.archive(shard).is_some_and(Archive::needs_unpacking)
        {
            wait(self.unpack(tree.clone(), shard))?;
        }
        Ok(Ready { view: self, tree: Some(tree) })
    }

    /// Starts to build a tree, and returns what to wait for.
    pub(crate) fn build(self: &Arc<Self>, number: usize) -> Ended {
        let view = self.clone();
        self.builds[number].start(move || {
            let keep = |tree: Tree| {
                let count = tree.count();
                view.count.fetch_add(if view.trees.insert(number, tree) { count } else { 0 }, Relaxed);
            };
            view.trees.get(number).is_some() || view.checked(view.load(number)).map(keep).is_ok()
        })
    }

    /// Starts to unpack a shard, and returns what to wait for.
    fn unpack(self: &Arc<Self>, tree: Arc<Tree>, shard: u32) -> Ended {
        let view = self.clone();
        self.unpackings[shard as usize].start(move || {
            let _watch = view.closed.enter();
            tree.archive(shard).is_some_and(|archive| view.checked(archive.unpack()).is_ok())
        })
    }

    fn load(&self, number: usize) -> tarfeed_base::error::Result<Tree> {
        let _watch = self.closed.enter();
        if self.options.merge {
            Tree::merged(&self.catalog, self.open_all()?, self.options.file_names)
        } else {
            Tree::of_shard(self.catalog.open(number)?, self.options.file_names)
        }
    }

    /// Returns the shards that can be opened.
    fn open_all(&self) -> tarfeed_base::error::Result<Vec<Archive>> {
        let open = |_: &mut (), number| {
            let _watch = self.closed.enter();
            self.closed.check().map(|()| self.checked(self.catalog.open(number)).ok())
        };
        Ok(threads::map(self.catalog.count(), threads::for_disk(), open)?.into_iter().flatten().collect())
    }

    /// Turns a fault into EIO. Each fault of a shard is logged once a minute at most, however many of its files are
    /// tried.
    fn checked<T>(&self, result: tarfeed_base::error::Result<T>) -> Answer<T> {
        result.map_err(|error: Error| {
            let fault = format!("{:?} {}", error.shard(), error.cause());
            let mut logged = self.logged.lock().unpoisoned();
            let is_new = logged.get(&fault).is_none_or(|then| then.elapsed() > LOGGED_AGAIN_AFTER);
            if is_new && error.kind() != ErrorKind::Interrupted {
                logged.insert(fault, Instant::now());
                tracing::error!("{error}");
            }
            Errno::EIO
        })
    }
}
