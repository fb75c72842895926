//! Runs a launch, one thread block after another, and each warp of a block up to the next barrier.

use std::sync::Arc;

use super::warp::{Surroundings, Warp};
use super::{Initial, Kernel};
use crate::Fault;
use crate::memory::Memory;
use crate::races::{Clock, LANES};

/// A kernel, and all that it was launched with.
pub(crate) struct Launch {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) grid: [u32; 2],
    /// The threads in a block, which fill whole warps.
    pub(crate) threads: u32,
    pub(crate) arguments: Vec<Vec<u8>>,
}

/// Runs a launch, and returns how many instructions its warps executed.
pub(crate) fn run(launch: &Launch, global: &mut Memory, clock: &mut Clock) -> Result<u64, Fault> {
    let Launch { ref kernel, grid, threads, ref arguments } = *launch;
    let mut shared = Memory::default();
    let variables: Vec<u64> = kernel.shared_sizes.iter().map(|&size| shared.allocate(size)).collect();
    let mut warps: Vec<_> =
        (0..threads as usize / LANES).map(|n| Warp::new(n, kernel.registers.len())).collect();
    clock.begin_launch();
    let mut around = Surroundings { kernel, arguments, global, shared, clock, executed: 0 };
    for block in (0..grid[1]).flat_map(|y| (0..grid[0]).map(move |x| [x, y])) {
        for (number, warp) in warps.iter_mut().enumerate() {
            for (register, &initial) in warp.registers.iter_mut().zip(&kernel.registers) {
                *register = match initial {
                    Initial::Undefined => continue,
                    Initial::Constant(value) => [value; LANES],
                    Initial::Shared(variable) => [variables[variable]; LANES],
                    Initial::Thread => std::array::from_fn(|lane| (number * LANES + lane) as u64),
                    Initial::Block(axis) => [block[axis].into(); LANES],
                    Initial::Grid(axis) => [grid[axis].into(); LANES],
                };
            }
        }
        run_block(&mut warps, &mut around)
            .map_err(|fault| format!("{fault}, in block {block:?} of {}", kernel.name))?;
    }
    Ok(around.executed)
}

fn run_block(warps: &mut [Warp], around: &mut Surroundings) -> Result<(), Fault> {
    around.shared.forget();
    around.clock.begin_block();
    let mut next = 0;
    loop {
        warps.iter_mut().for_each(|warp| warp.go_to(next));
        let barriers = warps.iter_mut().map(|warp| warp.run(around)).collect::<Result<Vec<_>, _>>()?;
        match barriers[0] {
            first if barriers.iter().any(|&other| other != first) => {
                return Err("barrier: the warps of a block do not all reach the same one".into());
            }
            Some(barrier) => next = barrier + 1,
            None => return Ok(()),
        }
        around.clock.pass_block_barrier();
    }
}
