//! A mount's life, from its first check to leaving nothing behind.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::{Receiver, Sender};
use fuser::{Config, MountOption, Session, SessionACL, SessionUnmounter};
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_shards::shard::Catalog;

use crate::inode::MAX_SHARDS;
use crate::linger::Linger;
use crate::mount_point::{MountPoint, is_stale};
use crate::mountinfo;
use crate::options::Options;
use crate::server::Server;
use crate::view::View;

const NAME: &str = "tarfeed";

/// Shards that are mounted, and served by threads of this process until it is dropped.
///
/// A process should not read its own mount: if it ends with a file open there, it can hang for good.
pub struct Mount {
    view: Arc<View>,
    shards: usize,
    session: SessionUnmounter,
    /// The mount's device number, which unmounting takes.
    device: Option<String>,
    is_served: Arc<AtomicBool>,
    ends: (Sender<io::Result<()>>, Receiver<io::Result<()>>),
    point: MountPoint,
}

/// A handle that makes [`Mount::wait`] unmount and return.
pub struct Unmounter(Sender<io::Result<()>>);

impl Unmounter {
    /// Asks for the folder to be unmounted, and returns at once.
    pub fn unmount(&self) {
        _ = self.0.send(Ok(()));
    }
}

impl Mount {
    /// Mounts the shards, and returns when the folder can be read. No shard has been read by then.
    pub fn new(catalog: Catalog, folder: &Path, options: Options) -> Result<Self> {
        let point = MountPoint::prepare(folder)?;
        catalog.cache_folders().try_for_each(|cache| point.check_is_not_above(&cache))?;
        let shards = catalog.count();
        if shards > MAX_SHARDS {
            return Err(Error::new(ErrorKind::Usage, "there are more than a billion shards", "mount fewer"));
        }
        let view = Arc::new(View::new(catalog, options));

        let mut config = Config::default();
        config.mount_options =
            vec![MountOption::RO, MountOption::FSName(NAME.into()), MountOption::Subtype(NAME.into())];
        config.acl = if options.allow_other { SessionACL::All } else { SessionACL::Owner };
        config.n_threads = Some(std::thread::available_parallelism().map_or(1, usize::from).clamp(4, 16));
        let linger = Arc::<Linger>::default();
        let mut session = Session::new(Server::new(view.clone(), linger.clone()), &point.path, &config)
            .map_err(|error| point.explain(&error))?;
        linger.attach(session.as_fd().try_clone_to_owned().map_err(|error| failed(&error))?);

        let (ends, unmounter) = (crossbeam_channel::unbounded(), session.unmount_callable());
        let is_served = Arc::new(AtomicBool::new(true));
        let (ended, is_serving) = (ends.0.clone(), is_served.clone());
        let serve = move || {
            let served = session.run();
            is_serving.store(false, Relaxed);
            _ = ended.send(served);
        };
        std::thread::Builder::new()
            .name("tarfeed-mount".into())
            .spawn(serve)
            .map_err(|error| failed(&error))?;
        let device = mountinfo::device_at(&point.path).inspect(|device| read_further_ahead(device));
        // Merged shards are all needed for the first look.
        if options.merge {
            view.build(0);
        }
        Ok(Self { view, shards, session: unmounter, device, is_served, ends, point })
    }

    /// Returns the folder, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.point.path
    }

    /// Returns how many shards it has.
    pub fn shards(&self) -> usize {
        self.shards
    }

    /// Returns a handle with which another thread can unmount it.
    pub fn unmounter(&self) -> Unmounter {
        Unmounter(self.ends.0.clone())
    }

    /// Waits until it is unmounted, from outside or by an [`Unmounter`].
    pub fn wait(mut self) -> Result<()> {
        let served = self.ends.1.recv().unwrap_or(Ok(()));
        served.and(self.unmount()).map_err(|error| failed(&error))
    }

    /// Unmounts the folder, which succeeds even while it is in use.
    fn unmount(&mut self) -> io::Result<()> {
        self.view.close();
        // It may have been moved with a folder above it. After a lazy `umount`, another may be in its place.
        let Some(folder) = self.device.take().and_then(|device| mountinfo::folder_of(&device)) else {
            return Ok(());
        };
        match self.is_served.load(Relaxed) {
            true if folder == self.point.path => self.session.unmount(),
            // Its device number has gone to a new mount.
            false if !is_stale(&folder) => Ok(()),
            _ => mountinfo::detach(&folder),
        }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        _ = self.unmount();
    }
}

/// Asks the kernel to read 1 MiB ahead. FUSE itself allows 128 KiB, which leaves a large file's reader waiting between
/// requests. Only root may ask for more.
fn read_further_ahead(device: &str) {
    _ = std::fs::write(format!("/sys/class/bdi/{device}/read_ahead_kb"), "1024");
}

fn failed(error: &io::Error) -> Error {
    let remedy = "if it is still listed by `mount`, remove it with `fusermount3 -uz`";
    Error::new(ErrorKind::Io, format!("the mount has failed: {error}"), remedy)
}
