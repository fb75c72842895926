//! Executes PTX, the text that a driver compiles for its GPU. Only what tarfeed's kernels use is known, and all else
//! is refused.
//!
//! - `parse` turns text into [`Kernel`]s.
//! - `arithmetic` says what each computing instruction does.
//! - `warp` runs the lanes of a warp in step, and `block` brings warps together at barriers.

mod arithmetic;
mod block;
mod parse;
#[cfg(test)]
mod tests;
mod warp;

use arithmetic::{Function, Type};
pub(crate) use block::{Launch, run};
pub(crate) use parse::parse;

use crate::races::LANES;

/// One register in all the lanes of a warp. Bits beyond an instruction's type mean nothing.
type Lanes = [u64; LANES];
/// The number of a register. Constants have registers too, so that every operand is one.
type Register = usize;

/// A kernel that is ready to run.
#[derive(Default)]
pub(crate) struct Kernel {
    pub(crate) name: String,
    /// The bytes of each parameter.
    pub(crate) parameter_sizes: Vec<usize>,
    pub(crate) max_threads: Option<u32>,
    /// The bytes of each variable in shared memory.
    shared_sizes: Vec<usize>,
    /// What each register holds when a block begins.
    registers: Vec<Initial>,
    instructions: Vec<Instruction>,
}

#[derive(Clone, Copy)]
enum Initial {
    Undefined,
    Constant(u64),
    /// The address of a variable in shared memory, by its number.
    Shared(usize),
    Thread,
    /// The block's place in the grid, along x or y.
    Block(usize),
    /// The grid's size, along x or y.
    Grid(usize),
}

struct Instruction {
    /// The predicate that a lane needs in order to take part, and the value that it must have.
    guard: Option<(Register, bool)>,
    action: Action,
    /// The line of PTX, for messages.
    text: String,
}

enum Action {
    Compute {
        function: Function,
        result: Register,
        operands: [Register; 4],
    },
    /// Splits a value into equal parts, the lowest first.
    Unpack {
        parts: Vec<Register>,
        bits: usize,
        whole: Register,
    },
    Parameter {
        result: Register,
        kind: Type,
        number: usize,
        offset: usize,
    },
    Load(Place, Vec<Register>),
    Store(Place, Vec<Register>),
    Atomic {
        place: Place,
        function: Function,
        result: Register,
        operand: Register,
    },
    Branch(usize),
    Barrier(Barrier),
    Return,
}

/// An instruction at which threads wait for each other.
#[derive(Clone, Copy)]
enum Barrier {
    Block,
    Warp {
        members: Register,
    },
    /// Tells whether a predicate holds in any lane. It does not order accesses to memory.
    Any {
        members: Register,
        result: Register,
        predicate: Register,
    },
}

/// Where an instruction reads or writes elements of one type.
#[derive(Clone, Copy)]
struct Place {
    is_shared: bool,
    kind: Type,
    base: Register,
    offset: i64,
}
