//! The bytes of a file, of standard input or of a command, read so that every wait can be cancelled.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_base::sync::Unpoisoned;

const READ_POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const EXIT_POLL: Duration = Duration::from_millis(1);
/// The most that is read to see whether a command fails. It is more than any error message that one prints in place of
/// a shard.
const MAX_ERROR_OUTPUT: u64 = 1 << 20;

/// A reader of a file, of standard input or of a command's output. Clones read from the same place.
#[derive(Clone)]
pub(super) struct Bytes {
    file: Arc<File>,
    command: Option<Arc<Mutex<Running>>>,
    stop: CancellationToken,
}

impl Bytes {
    /// Opens a file. A named pipe is opened at once, and waited for when it is read.
    pub(super) fn of_file(path: &Path, stop: CancellationToken) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        Ok(Self { file: Arc::new(file), command: None, stop })
    }

    pub(super) fn of_stdin(stop: CancellationToken) -> io::Result<Self> {
        Ok(Self { file: Arc::new(io::stdin().as_fd().try_clone_to_owned()?.into()), command: None, stop })
    }

    /// Starts a command. It gets a process group of its own, so that all of a pipeline can be ended.
    pub(super) fn of_command(command: &str, stop: CancellationToken) -> io::Result<Self> {
        // Any program that fails is to fail the command, which an old dash cannot do. Braces have been expanded.
        let start = |shell: &str, options: &[&str]| {
            let mut shell = Command::new(shell);
            shell.args(options).args(["-e", "-o", "pipefail", "-c", command]);
            shell.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0).spawn()
        };
        let mut running = Running(start("/bin/bash", &["--norc", "+B"]).or_else(|_| start("/bin/sh", &[]))?);
        let output = running.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let file = File::from(OwnedFd::from(output));
        // A larger pipe wakes the command less often. Failing to get one does no harm.
        _ = rustix::pipe::fcntl_setpipe_size(&file, 1 << 20);
        Ok(Self { file: Arc::new(file), command: Some(Arc::new(Mutex::new(running))), stop })
    }

    /// Returns the command's failure, if it has one. What a failing command prints looks like a damaged shard, and
    /// this finds out which it is.
    pub(super) fn failure_of_command(self) -> Option<Error> {
        self.command.as_ref()?;
        io::copy(&mut self.take(MAX_ERROR_OUTPUT), &mut io::sink())
            .err()
            .map(|error| Error::io("read it", &error))
    }

    /// Fails if the command is waiting for the terminal. Outside the terminal's own process group, a command that
    /// prompts on it is stopped for good.
    fn check_command(&self) -> Result<()> {
        let Some(command) = &self.command else { return Ok(()) };
        let process = WaitId::Pid(Pid::from_child(&command.lock().unpoisoned().0));
        let status = waitid(process, WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT);
        if let Some(libc::SIGTTIN | libc::SIGTTOU) = status.ok().flatten().and_then(|it| it.stopping_signal())
        {
            let cause = "its command is waiting for input from the terminal, which it cannot have";
            return Err(Error::new(
                ErrorKind::Io,
                cause,
                "give it its password or key beforehand, as ssh-agent does",
            ));
        }
        Ok(())
    }

    fn wait_for_command(&self) -> Result<()> {
        let Some(command) = &self.command else { return Ok(()) };
        let Running(child) = &mut *command.lock().unpoisoned();
        let status = loop {
            match child.try_wait().map_err(|error| Error::io("wait for its command", &error))? {
                Some(status) => break status,
                None => self.stop.check().map(|()| std::thread::sleep(EXIT_POLL))?,
            }
        };
        let cause = match status.code() {
            Some(0) => return Ok(()),
            Some(code) if code == 128 + libc::SIGPIPE => {
                let cause =
                    "its command failed, since one of its programs stopped reading from the one before";
                return Err(Error::new(
                    ErrorKind::Io,
                    cause,
                    "use `slice` in place of `head`, or write `(PROGRAM || true) | head`",
                ));
            }
            Some(code) => format!("its command failed with exit code {code}"),
            None => format!("its command was killed by signal {}", status.signal().unwrap_or(0)),
        };
        Err(Error::new(
            ErrorKind::Io,
            cause,
            "see what the command printed on standard error, or run it by itself",
        ))
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.stop.check().map_err(io::Error::other)?;
            if poll(&mut [PollFd::new(&*self.file, PollFlags::IN)], Some(&READ_POLL)) != Ok(1) {
                self.check_command().map_err(io::Error::other)?;
                continue;
            }
            match (&*self.file).read(buffer) {
                Ok(0) if !buffer.is_empty() => {
                    return self.wait_for_command().map(|()| 0).map_err(io::Error::other);
                }
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                other => return other,
            }
        }
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            // The group's number is still its leader's, which has not been reaped.
            _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            _ = self.0.wait();
        }
    }
}
