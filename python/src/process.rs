//! A Python process that runs the user's functions for one thread. `tarfeed/_worker.py` is its other end.
//!
//! It is a new interpreter and no fork, so it inherits nothing of CUDA or of other threads' locks. Data passes through
//! a file in shared memory, and a socket only says when. The process ends with its thread: the thread kills it, or the
//! kernel does if the thread is killed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, Signal, kill_process_group};
use tarfeed::internal::{check_cancelled, fork_generation};
use tarfeed::{Error, ErrorKind, Result};

/// How often a wait looks whether the process has died, or the work has been cancelled.
const POLL: Duration = Duration::from_millis(50);
/// Libraries would otherwise start a thread for each CPU, in each process.
const ONE_THREAD: [&str; 3] = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"];

/// The numbers that go with a request's data.
pub(crate) type Head = [u64; 6];

/// What a request led to, whose bytes are in the shared memory.
#[derive(Clone, Copy)]
pub(crate) struct Reply {
    /// Whether they are a pickled exception.
    pub(crate) has_raised: bool,
    pub(crate) len: usize,
}

pub(crate) struct Process {
    child: Child,
    socket: UnixStream,
    memory: File,
    /// The fork generation that started it.
    generation: u32,
}

impl Process {
    pub(crate) fn start(command: &[OsString]) -> Result<Self> {
        let start = || {
            let (program, arguments) = command.split_first().ok_or(io::ErrorKind::NotFound)?;
            let (socket, its_end) = UnixStream::pair()?;
            let memory = File::from(memfd_create("tarfeed", MemfdFlags::CLOEXEC)?);
            send_file(&socket, &memory)?;
            socket.set_read_timeout(Some(POLL))?;
            // In a group of its own, it is spared the terminal's Ctrl-C, and its children can be killed with it.
            let child = Command::new(program)
                .args(arguments)
                .envs(ONE_THREAD.map(|name| (name, "1")))
                .stdin(OwnedFd::from(its_end))
                .process_group(0)
                .spawn()?;
            Ok(Self { child, socket, memory, generation: fork_generation() })
        };
        start().map_err(|error: io::Error| Error::io("start a worker process", &error))
    }

    /// Returns whether this process started it, and not one that it was forked from.
    pub(crate) fn is_own(&self) -> bool {
        self.generation == fork_generation()
    }

    /// Makes a request, and waits for its reply. After an error it is of no more use.
    pub(crate) fn ask(&mut self, head: Head, data: &[u8]) -> Result<Reply> {
        self.memory.write_all_at(data, 0).map_err(|error| Error::io("write to shared memory", &error))?;
        let numbers: Vec<u8> =
            head.into_iter().chain([data.len() as u64]).flat_map(u64::to_ne_bytes).collect();
        if self.socket.write_all(&numbers).is_err() {
            return Err(self.death());
        }
        let mut reply = [[0; 8]; 2];
        loop {
            // The reply is sent at once, so it comes whole.
            match self.socket.read(reply.as_flattened_mut()) {
                Ok(16) => break,
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
                        && self.is_running() =>
                {
                    check_cancelled()?;
                }
                _ => return Err(self.death()),
            }
        }
        let [status, len] = reply.map(u64::from_ne_bytes);
        Ok(Reply { has_raised: status != 0, len: len as usize })
    }

    /// Copies out the bytes of the last reply.
    pub(crate) fn read(&self, bytes: &mut [u8]) -> Result<()> {
        self.memory.read_exact_at(bytes, 0).map_err(|error| Error::io("read shared memory", &error))
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Ends it, and says how it ended.
    fn end(&mut self) -> String {
        if self.is_running() {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.kill();
        }
        self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }

    fn death(&mut self) -> Error {
        // Python closes its files a moment before it exits, and its status says more than a kill would.
        (0..20).take_while(|_| self.is_running()).for_each(|_| std::thread::sleep(POLL));
        Error::new(
            ErrorKind::Batch,
            format!("the worker process that ran the function has died ({})", self.end()),
            "look for a crash in the function; after SIGKILL, for want of memory, use fewer threads",
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_own() {
            self.end();
        }
    }
}

fn send_file(socket: &UnixStream, file: &File) -> io::Result<()> {
    let (files, mut space) = ([file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    Ok(sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
}

/// For a worker process: has the kernel kill it when the thread that started it ends.
#[pyo3::pyfunction]
pub(crate) fn die_with_parent() -> io::Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}
