//! What a launcher's environment variables say about this process: its rank, and its share of the CPUs.

use std::thread::available_parallelism;

use rustix::thread::{CpuSet, sched_setaffinity};

use crate::error::{Error, Result};

/// The variables for the rank, the world size and the local size, under Open MPI and the MPICH family.
const MPI_RANKS: [[&str; 3]; 2] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"],
];

/// A function that looks up environment variables. An empty one counts as unset.
struct Environment<F>(F);

fn own() -> Environment<impl Fn(&str) -> Option<String>> {
    Environment(|name: &str| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// Returns this process's rank and the world size, if a launcher has started it as one of several.
pub fn ranks() -> Result<Option<(usize, usize)>> {
    own().ranks()
}

/// Returns the CPUs that this process can use without taking them from the other ranks of its machine.
pub(crate) fn cpu_share() -> usize {
    own().cpu_share(available_parallelism().map_or(1, usize::from), cpus_of_machine)
}

/// Returns the CPUs that the cgroup allows, whichever of them this process is bound to.
fn cpus_of_machine() -> Option<usize> {
    let count_unbound = || {
        let mut all = CpuSet::new();
        (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
        // This changes only the short-lived thread that it runs on.
        _ = sched_setaffinity(None, &all);
        available_parallelism().ok().map(usize::from)
    };
    std::thread::Builder::new().spawn(count_unbound).ok()?.join().ok()?
}

impl<F: Fn(&str) -> Option<String>> Environment<F> {
    fn number(&self, name: &str) -> Option<usize> {
        self.0(name)?.parse().ok()
    }

    /// Returns the first of these that is set. Of Slurm's lists, such as `8(x3),4`, it takes the first number.
    fn count(&self, names: &[&str]) -> Option<usize> {
        let count = |name| self.0(name)?.split(['(', ',']).next()?.parse().ok().filter(|&count| count > 0);
        names.iter().copied().find_map(count)
    }

    fn ranks(&self) -> Result<Option<(usize, usize)>> {
        let found = self.number("RANK").zip(self.number("WORLD_SIZE"));
        let found =
            found.or_else(|| self.of_lightning()).or_else(|| self.of_mpi()).or_else(|| self.of_slurm());
        match (found, self.0("RANK"), self.0("WORLD_SIZE")) {
            (None, rank, Some(size)) if rank.is_some() || size != "1" => Err(Error::usage(
                format!(
                    "the environment has RANK={} and WORLD_SIZE={size}",
                    rank.as_deref().unwrap_or("None")
                ),
                "set both to whole numbers, or give rank and world_size",
            )),
            _ => Ok(found),
        }
    }

    /// Returns the rank and the world size under Lightning. Lightning's own launcher sets no `RANK`. Past the first
    /// node this is a guess, until there is a process group.
    fn of_lightning(&self) -> Option<(usize, usize)> {
        let (size, node) = (self.count(&["WORLD_SIZE"])?, self.number("NODE_RANK")?);
        let rank = node.saturating_mul(self.local_ranks()).saturating_add(self.number("LOCAL_RANK")?);
        self.0("RANK").is_none().then_some((rank.min(size - 1), size))
    }

    /// Returns the rank and the world size under MPI. It takes a local size, since Slurm sets `PMI_RANK` too but not
    /// that.
    fn of_mpi(&self) -> Option<(usize, usize)> {
        let of =
            |[rank, size, local]: [&str; 3]| self.number(local).and(self.number(rank).zip(self.number(size)));
        MPI_RANKS.into_iter().find_map(of)
    }

    /// Returns the rank and the world size under Slurm. Slurm's tasks are often separate runs. They are ranks only if
    /// they have an address to meet at.
    fn of_slurm(&self) -> Option<(usize, usize)> {
        self.0("MASTER_ADDR").and(self.number("SLURM_PROCID").zip(self.number("SLURM_STEP_NUM_TASKS")))
    }

    /// Returns how many processes of the job share this machine.
    fn local_ranks(&self) -> usize {
        let stated = self.count(&["LOCAL_WORLD_SIZE", "LOCAL_SIZE", MPI_RANKS[0][2], MPI_RANKS[1][2]]);
        let tasks = self.count(&["SLURM_STEP_TASKS_PER_NODE"]).filter(|&tasks| tasks > 1);
        stated.or(tasks).or_else(|| self.guessed_local_ranks()).unwrap_or(1)
    }

    /// Guesses a missing local size: all ranks if they meet at a loopback address, and else one for each GPU.
    fn guessed_local_ranks(&self) -> Option<usize> {
        let size = self.number("LOCAL_RANK").and(self.count(&["WORLD_SIZE"]))?;
        if self.0("MASTER_ADDR").is_none_or(|host| ["127.0.0.1", "localhost", "::1"].contains(&&*host)) {
            return Some(size);
        }
        let visible = self.0("CUDA_VISIBLE_DEVICES").map(|list| list.split(',').count());
        let gpus = visible.or_else(|| Some(std::fs::read_dir("/proc/driver/nvidia/gpus").ok()?.count()));
        Some(gpus?.clamp(1, size))
    }

    /// Returns this rank's share of the CPUs. Only what is shared is divided. `usable` is this process's own, since a
    /// launcher may have bound it.
    fn cpu_share(&self, usable: usize, of_machine: impl FnOnce() -> Option<usize>) -> usize {
        let of_task = self.count(&["SLURM_CPUS_PER_TASK"]);
        let tasks =
            self.count(&["SLURM_STEP_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE"]);
        // Where Slurm states a task's CPUs, they are shared only by the ranks in that task.
        let sharers = self.local_ranks().div_ceil(of_task.and(tasks).unwrap_or(1));
        let shared = if sharers > 1 { of_machine().unwrap_or(usable) } else { usable };
        (shared.min(of_task.unwrap_or(shared)) / sharers).clamp(1, usable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(variables: &str) -> Environment<impl Fn(&str) -> Option<String>> {
        Environment(|name: &str| {
            variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        })
    }

    #[test]
    fn each_launcher_gives_a_rank_its_share_of_96_cpus() {
        let srun = "SLURM_CPUS_PER_TASK=12 SLURM_STEP_TASKS_PER_NODE=8(x4)";
        for (variables, usable, expected) in [
            ("", 96, 96),
            ("LOCAL_WORLD_SIZE=8", 96, 12),
            // torchrun has bound the rank to its own CPUs, or to a socket.
            ("LOCAL_WORLD_SIZE=8", 12, 12),
            ("LOCAL_WORLD_SIZE=8", 48, 12),
            ("LOCAL_WORLD_SIZE=2", 6, 6),
            ("LOCAL_WORLD_SIZE=200", 96, 1),
            ("LOCAL_SIZE=8", 96, 12),
            ("OMPI_COMM_WORLD_LOCAL_SIZE=4", 96, 24),
            ("MPI_LOCALNRANKS=4", 96, 24),
            ("WORLD_SIZE=8 LOCAL_RANK=3 NODE_RANK=0 MASTER_ADDR=127.0.0.1", 96, 12),
            ("WORLD_SIZE=16 LOCAL_RANK=3 NODE_RANK=1 MASTER_ADDR=a CUDA_VISIBLE_DEVICES=0,1,2,3", 96, 24),
            (srun, 96, 12),
            (&format!("{srun} LOCAL_WORLD_SIZE=8"), 12, 12),
            ("SLURM_CPUS_PER_TASK=12 SLURM_NTASKS_PER_NODE=8 LOCAL_WORLD_SIZE=8", 96, 12),
            ("SLURM_CPUS_PER_TASK=64 SLURM_STEP_TASKS_PER_NODE=1(x4) LOCAL_WORLD_SIZE=8", 96, 8),
            ("SLURM_STEP_TASKS_PER_NODE=8", 96, 12),
        ] {
            assert_eq!(with(variables).cpu_share(usable, || Some(96)), expected, "{variables} on {usable}");
        }
        let under_quota = with("LOCAL_WORLD_SIZE=8").cpu_share(12, || Some(16));
        assert_eq!(under_quota, 2);
    }

    #[test]
    fn each_launcher_gives_the_rank() {
        for (variables, expected) in [
            ("", None),
            ("WORLD_SIZE=1", None),
            ("RANK=5 WORLD_SIZE=8 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 MASTER_ADDR=a", Some((5, 8))),
            ("WORLD_SIZE=8 LOCAL_RANK=3 NODE_RANK=0", Some((3, 8))),
            (
                "WORLD_SIZE=8 LOCAL_RANK=1 NODE_RANK=1 MASTER_ADDR=a CUDA_VISIBLE_DEVICES=0,1,2,3",
                Some((5, 8)),
            ),
            ("OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_SIZE=4", Some((5, 8))),
            ("PMI_RANK=5 PMI_SIZE=8 MPI_LOCALNRANKS=4", Some((5, 8))),
            ("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 MASTER_ADDR=a", Some((5, 8))),
            ("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 WORLD_SIZE=8 MASTER_ADDR=a", Some((5, 8))),
            ("SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 PMI_RANK=5 PMI_SIZE=8", None),
            ("SLURM_PROCID=0 SLURM_NTASKS=8 MASTER_ADDR=a", None),
        ] {
            assert_eq!(with(variables).ranks().unwrap(), expected, "{variables}");
        }
        assert!(with("WORLD_SIZE=2").ranks().is_err() && with("RANK=x WORLD_SIZE=2").ranks().is_err());
    }
}
