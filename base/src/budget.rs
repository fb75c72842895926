//! What the whole process may take of the machine, however many datasets, loaders and threads it has.

use std::path::Path;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use once_cell::race::OnceBox;
use rustix::process::{Resource, getrlimit};

use crate::error::Result;
use crate::fork::PerProcess;
use crate::sync::Unpoisoned;

/// The least memory that counts against the budget. Work that takes less never waits.
const MIN_COUNTED_BYTES: u64 = 32 << 20;
/// The budget for each CPU. It grows with the CPUs that can work at once, and not with the threads that ask.
const BYTES_PER_CPU: u64 = 64 << 20;
const MIN_BYTES: u64 = 768 << 20;
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
struct UnderWay {
    bytes: Mutex<u64>,
    freed: Condvar,
}

/// A share of the budget for large scratch memory, which is given back when this is dropped.
#[must_use]
pub struct Permit(Option<(&'static UnderWay, u64)>);

/// Waits until `bytes` more fit the budget, or nothing else is under way. A thread must hold one permit at a time.
pub fn wait_for_bytes(bytes: u64) -> Result<Permit> {
    static UNDER_WAY: PerProcess<(UnderWay, u64)> = PerProcess::new();
    if bytes < MIN_COUNTED_BYTES {
        return Ok(Permit(None));
    }
    let cpus = || std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let (under_way, limit) = UNDER_WAY.get(|| (UnderWay::default(), (cpus() * BYTES_PER_CPU).max(MIN_BYTES)));
    loop {
        let taken = under_way.bytes.lock().unpoisoned();
        let waited =
            under_way.freed.wait_timeout_while(taken, POLL, |taken| *taken > 0 && *taken + bytes > *limit);
        let (mut taken, wait) = waited.unpoisoned();
        if !wait.timed_out() {
            *taken += bytes;
            return Ok(Permit(Some((under_way, bytes))));
        }
        drop(taken);
        crate::cancel::check_cancelled()?;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((under_way, bytes)) = self.0 {
            *under_way.bytes.lock().unpoisoned() -= bytes;
            under_way.freed.notify_all();
        }
    }
}

/// Returns what `ulimit -n` says. Connections and shards share that with the user's own program.
pub fn open_file_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Returns how many bytes of files may be mapped.
///
/// Page tables grow with what has been mapped and never shrink, and data that cannot stay in memory gains nothing
/// from being mapped. Under `ulimit -v`, most addresses are left for the user's program.
pub fn mapping_limit() -> u64 {
    static MEMORY: OnceBox<u64> = OnceBox::new();
    let memory = MEMORY.get_or_init(|| {
        let machine = rustix::system::sysinfo();
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limit = cgroup_memory(&groups, |path| std::fs::read_to_string(path).ok());
        Box::new((machine.totalram * u64::from(machine.mem_unit)).min(limit.unwrap_or(u64::MAX)))
    });
    (memory / 2).min(getrlimit(Resource::As).current.map_or(u64::MAX, |addresses| addresses / 4))
}

/// Returns the lowest memory limit of the cgroups that `/proc/self/cgroup` lists, and of those above them.
fn cgroup_memory(groups: &str, read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let lowest_limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| read(&Path::new(root).join(group).join(file))?.trim().parse::<u64>().ok();
        Path::new(group).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(lowest_limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_a_cgroup_and_its_parents_counts() {
        let files = [
            ("/sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("/sys/fs/cgroup/job/memory.max", "3000\n"),
            ("/sys/fs/cgroup/memory.max", "5000\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n"),
        ];
        let read =
            |path: &Path| files.iter().find(|file| path == Path::new(file.0)).map(|file| file.1.into());
        assert_eq!(cgroup_memory("0::/job/step\n", read), Some(3000));
        assert_eq!(cgroup_memory("0::/\n", read), Some(5000));
        // A container sees its own group at the root, whatever the host calls it.
        assert_eq!(cgroup_memory("5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n", read), Some(700));
        assert_eq!(cgroup_memory("5:cpu,cpuacct:/job\n", read), None);
    }
}
