//! Goes on in a process of its own, once the caller has heard how mounting went.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd, IntoRawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

const LOG_NAME: &str = "mount.log";

pub(super) struct Background {
    caller: PipeWriter,
    /// The log's path and file, or `None` if standard error stays as it is.
    log: Option<(PathBuf, File)>,
}

impl Background {
    /// Forks, and returns only in the new process. The old one exits when it is released, or as the new one does.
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
        if released.read_exact(&mut [0]).is_ok() {
            std::process::exit(0);
        }
        let ended = waitpid(Pid::from_raw(child), WaitOptions::empty()).ok().flatten();
        std::process::exit(
            ended.and_then(|(_, status)| status.exit_status()).unwrap_or(crate::BAD_DATA.into()),
        )
    }

    pub(super) fn log(&self) -> Option<&Path> {
        self.log.as_ref().map(|(path, _)| path.as_path())
    }

    /// Lets go of the terminal and the caller's pipes.
    pub(super) fn release_caller(mut self) -> Result<()> {
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&nothing)?;
        dup2_stdout(&nothing)?;
        if let Some((_, log)) = &self.log {
            dup2_stderr(log)?;
        }
        close_inherited();
        _ = rustix::process::setsid();
        Ok(self.caller.write_all(&[0])?)
    }
}

/// Closes the inherited file descriptors. They may be a script's locks, or pipes that someone reads to their end.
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
