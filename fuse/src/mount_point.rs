//! The folder to mount on, and what to tell the user when mounting fails.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tarfeed_base::error::{Error, ErrorKind, Result};

use crate::mountinfo;

const DEVICE: &str = "/dev/fuse";
const IN_DOCKER: &str =
    "in Docker, add `--device /dev/fuse --cap-add SYS_ADMIN --security-opt apparmor=unconfined`";

/// An empty folder. If it had to be made, it is removed again.
pub(crate) struct MountPoint {
    pub(crate) path: PathBuf,
    was_made: bool,
}

impl MountPoint {
    pub(crate) fn prepare(given: &Path) -> Result<Self> {
        let failed = |error: io::Error| refusal(given, &error);
        let was_made = fs::create_dir(given).map(|()| true).or_else(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Ok(false),
            _ => Err(failed(error)),
        })?;
        let point = Self { path: given.canonicalize().map_err(failed)?, was_made };
        // A stale mount still answers `stat` from the kernel's cache, but not this.
        if is_fuse(&point.path).map_err(failed)? && mountinfo::device_at(&point.path).is_some() {
            return Err(usage(given, "something is mounted there already", &unmount_with(given, "")));
        }
        match fs::read_dir(&point.path).map_err(failed)?.next() {
            None => Ok(point),
            Some(_) => {
                Err(usage(given, "it is not empty", "name an empty or a new folder, after the sources"))
            }
        }
    }

    /// Refuses a cache folder inside the mount, where the server would wait for itself.
    pub(crate) fn check_is_not_above(&self, cache: &Path) -> Result<()> {
        let resolved = cache.ancestors().find_map(|above| above.canonicalize().ok());
        if resolved.is_some_and(|it| it.starts_with(&self.path)) {
            let cause = format!("the cache folder {cache:?} would be inside the mount");
            return Err(usage(
                &self.path,
                &cause,
                "mount elsewhere, or move it with cache_dir or XDG_CACHE_HOME",
            ));
        }
        Ok(())
    }

    /// Turns an error of mounting itself into one with a cause and a remedy.
    pub(crate) fn explain(&self, error: &io::Error) -> Error {
        let (message, device) = (error.to_string(), fs::File::options().read(true).write(true).open(DEVICE));
        let (cause, remedy) = match device.map_err(|error| (error.raw_os_error(), error)) {
            Err((Some(libc::ENOENT | libc::ENODEV | libc::ENXIO), _)) => {
                (format!("there is no {DEVICE}"), format!("run `sudo modprobe fuse`, or {IN_DOCKER}"))
            }
            Err((_, error)) => (
                format!("cannot open {DEVICE}: {error}"),
                format!("have it made mode 0666, as it is on most systems, or {IN_DOCKER}"),
            ),
            Ok(_) if error.kind() == io::ErrorKind::NotFound => (
                "it takes fusermount3, which was not found".into(),
                format!("install the fuse3 package, or {IN_DOCKER}"),
            ),
            Ok(_) if message.contains("user_allow_other") => (
                "only root may let other users in".into(),
                "have the line user_allow_other added to /etc/fuse.conf, or keep the mount to yourself"
                    .into(),
            ),
            Ok(_) => (message.trim().into(), format!("name a folder that you own, or {IN_DOCKER}")),
        };
        Error::new(ErrorKind::Io, cannot_mount(&self.path, &cause), remedy)
    }
}

impl Drop for MountPoint {
    fn drop(&mut self) {
        if self.was_made {
            _ = fs::remove_dir(&self.path);
        }
    }
}

fn refusal(folder: &Path, error: &io::Error) -> Error {
    let remedy = match error.raw_os_error() {
        Some(libc::ENOTCONN | libc::ECONNABORTED) => {
            let cause = "a stale mount is there, whose program has ended";
            return usage(folder, cause, &unmount_with(folder, "z"));
        }
        Some(libc::ENOTDIR) => "name a folder to mount on, after the sources",
        Some(libc::ENOENT) if folder.is_symlink() => "it is a link, so make the folder that it points to",
        Some(libc::ENOENT) => "make the folder that it is to be in",
        _ => "name a folder that you own",
    };
    usage(folder, &error.to_string(), remedy)
}

fn unmount_with(folder: &Path, flags: &str) -> String {
    format!("run `fusermount3 -u{flags} {folder:?}`, or `umount` as root, or name another folder")
}

fn usage(folder: &Path, cause: &str, remedy: &str) -> Error {
    Error::new(ErrorKind::Usage, cannot_mount(folder, cause), remedy)
}

fn cannot_mount(folder: &Path, cause: &str) -> String {
    format!("cannot mount on {folder:?}: {cause}")
}

/// Returns whether a mount is there that has lost its server.
pub(crate) fn is_stale(folder: &Path) -> bool {
    is_fuse(folder)
        .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENOTCONN | libc::ECONNABORTED)))
}

fn is_fuse(path: &Path) -> io::Result<bool> {
    Ok(rustix::fs::statfs(path)?.f_type as u32 == libc::FUSE_SUPER_MAGIC as u32)
}
