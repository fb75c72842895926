//! Goes on in a process of its own, once the caller has heard how mounting went.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const LOG_NAME: &str = "mount.log";

pub(super) struct Background {
    caller: PipeWriter,
    /// `None` if standard error stays as it is.
    log: Option<(PathBuf, File)>,
}

impl Background {
    /// Returns only in the new process. The old one exits when it is released, or as the new one does.
    pub(super) fn fork() -> Result<Self> {
        // A standard stream that the caller has closed must not be taken for one of our files.
        while let nothing = File::open("/dev/null")?
            && nothing.as_raw_fd() <= libc::STDERR_FILENO
        {
            _ = nothing.into_raw_fd();
        }
        // A pipe that stayed open would keep the caller waiting, and a terminal may close.
        let is_to_file = io::stderr().as_fd().try_clone_to_owned().and_then(|it| File::from(it).metadata());
        let log = if is_to_file.is_ok_and(|it| it.is_file()) { None } else { Some(open_log()?) };
        let (mut released, caller) = io::pipe()?;
        // SAFETY: the command has started no thread, so no lock is held that the child could need.
        let child = unsafe { libc::fork() };
        if child < 0 {
            return Err(io::Error::last_os_error()).context("cannot start a process");
        } else if child == 0 {
            return Ok(Self { caller, log });
        }
        drop(caller);
        let mut status = 0;
        if released.read_exact(&mut [0]).is_err() {
            // SAFETY: writes only to `status`.
            let is_known =
                unsafe { libc::waitpid(child, &mut status, 0) } == child && libc::WIFEXITED(status);
            status = if is_known { libc::WEXITSTATUS(status) } else { crate::BAD_DATA.into() };
        }
        std::process::exit(status)
    }

    pub(super) fn log(&self) -> Option<&Path> {
        self.log.as_ref().map(|(path, _)| path.as_path())
    }

    /// Lets go of the terminal and the caller's pipes.
    pub(super) fn release_caller(mut self) -> Result<()> {
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        let log = self.log.as_ref().map(|(_, file)| (file, libc::STDERR_FILENO));
        for (file, stream) in
            [(&nothing, libc::STDIN_FILENO), (&nothing, libc::STDOUT_FILENO)].into_iter().chain(log)
        {
            // SAFETY: takes no pointers, and the standard streams stay open.
            unsafe { libc::dup2(file.as_raw_fd(), stream) };
        }
        close_inherited();
        // SAFETY: takes no arguments.
        unsafe { libc::setsid() };
        Ok(self.caller.write_all(&[0])?)
    }
}

/// They may be a script's locks, or pipes that someone reads to their end.
fn close_inherited() {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > libc::STDERR_FILENO) {
        // SAFETY: takes no pointers. All that this process opens is close-on-exec, so nothing owns the others.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
}

fn open_log() -> Result<(PathBuf, File)> {
    let open = || {
        let folder = tarfeed::internal::cache_root().ok_or(io::ErrorKind::NotFound)?;
        tarfeed::internal::create_private_folder(&folder)?;
        let path = folder.join(LOG_NAME);
        File::options().append(true).create(true).open(&path).map(|file| (path, file))
    };
    open().map_err(|error| {
        let cause = format!("cannot write {LOG_NAME} in the cache folder: {error}");
        crate::terminal::usage(
            cause,
            "add `2>FILE` for the log, or have XDG_CACHE_HOME name a writable folder",
        )
    })
}
