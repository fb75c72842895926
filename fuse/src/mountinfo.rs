//! The kernel's table of mounts. Unlike `stat`, it asks nothing of them.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Returns each mount's device number and folder, the latest first.
fn mounts() -> Vec<(String, PathBuf)> {
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let row = |line: &[u8]| {
        let mut columns = line.split(|&byte| byte == b' ');
        Some((String::from_utf8_lossy(columns.nth(2)?).into(), unescaped(columns.nth(1)?)))
    };
    table.rsplit(|&byte| byte == b'\n').filter_map(row).collect()
}

fn unescaped(column: &[u8]) -> PathBuf {
    let mut parts = column.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (octal, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(octal), 8));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// Returns the device number of what was mounted on a folder last, if anything is.
pub(crate) fn device_at(folder: &Path) -> Option<String> {
    mounts().into_iter().find(|(_, point)| point == folder).map(|(device, _)| device)
}

/// Returns where a device is mounted now, unless something has been mounted over it.
pub(crate) fn folder_of(device: &str) -> Option<PathBuf> {
    let (_, folder) = mounts().into_iter().rfind(|(it, _)| it == device)?;
    (device_at(&folder)? == device).then_some(folder)
}

/// Unmounts, even what is in use.
pub(crate) fn detach(folder: &Path) -> io::Result<()> {
    if rustix::mount::unmount(folder, rustix::mount::UnmountFlags::DETACH).is_ok() {
        return Ok(());
    }
    let done = Command::new("fusermount3").args(["-uz", "--"]).arg(folder).output()?;
    if done.status.success() {
        Ok(())
    } else {
        Err(io::Error::other(String::from_utf8_lossy(&done.stderr).trim()))
    }
}
