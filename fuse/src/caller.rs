//! Lets a program that waits for a shard to be indexed, unpacked or fetched be stopped.
//!
//! Once a request has been taken, not even SIGKILL ends its caller until there is an answer. FUSE's own
//! interrupts come for any signal and only once, so answering them would fail calls on a mere SIGCHLD, and
//! ignoring one would miss the Ctrl-C after it.

use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;

use crate::background_task::Ended;

const POLL: Duration = Duration::from_millis(50);
/// The signals that stop a caller. Any signal that is fatal becomes a SIGKILL for each thread.
const STOPPING: u64 = 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGINT - 1) | 1 << (libc::SIGTERM - 1);

/// Waits for an attempt to end, and returns false if the thread of this number was told to stop first.
pub(crate) fn waits_for(caller: u32, ended: &Ended) -> bool {
    while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
        if is_told_to_stop(caller) {
            return false;
        }
    }
    true
}

pub(crate) fn is_told_to_stop(thread: u32) -> bool {
    let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let signals = |name| {
        let mask = status.lines().find_map(|line| line.strip_prefix(name));
        mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
    };
    (signals("SigPnd:") | signals("ShdPnd:")) & !signals("SigBlk:") & STOPPING != 0
}
