//! The signals that ask a command to end, and a folder that does not outlive them.

use std::io;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use tarfeed::internal::Unpoisoned;
use tempfile::TempDir;

/// How often removing a folder is tried, since writers may add files while it is being emptied.
const REMOVALS: usize = 3;

/// Catches the signals that ask for an end. SIGHUP is left out if `nohup` has had it ignored.
pub(crate) fn catch_endings() -> io::Result<Signals> {
    // SAFETY: a zeroed `sigaction` is valid, and the call only writes to it.
    let on_hang_up = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(SIGHUP, std::ptr::null(), &mut action);
        action.sa_sigaction
    };
    Signals::new(
        [SIGINT, SIGQUIT, SIGTERM].into_iter().chain((on_hang_up != libc::SIG_IGN).then_some(SIGHUP)),
    )
}

/// Takes a lock. While it is held, a signal waits before it removes a scratch folder and ends the process.
pub(crate) fn unbroken() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unpoisoned()
}

/// Returns a hidden folder that is removed when it is dropped, and when a signal ends the process.
pub(crate) fn scratch_folder(parent: &Path) -> io::Result<TempDir> {
    let mut signals = catch_endings()?;
    let folder = tempfile::Builder::new().prefix(".tarfeed-").suffix(".partial").tempdir_in(parent)?;
    let path = folder.path().to_owned();
    // It stays to the end, since a signal that was once caught has no default action any more.
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            let _turn = unbroken();
            (0..REMOVALS).for_each(|_| _ = std::fs::remove_dir_all(&path));
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(folder)
}
