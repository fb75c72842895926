//! Runs the lanes of a warp. Those at the same instruction run it together, and the lowest instruction goes first,
//! which lets lanes that have branched apart meet again.

use super::{Action, Barrier, Instruction, Kernel, Lanes, Place, Register};
use crate::Fault;
use crate::memory::Memory;
use crate::races::{Clock, LANES};

const ALL_LANES: u32 = u32::MAX;

/// What the warps of a block share.
pub(super) struct Surroundings<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) arguments: &'a [Vec<u8>],
    pub(super) global: &'a mut Memory,
    pub(super) shared: Memory,
    pub(super) clock: &'a mut Clock,
    /// The instructions that warps have executed, with any number of lanes.
    pub(super) executed: u64,
}

/// The lanes of a warp that are at one instruction.
#[derive(Clone, Copy)]
struct Group {
    next: usize,
    lanes: u32,
}

pub(super) struct Warp {
    number: usize,
    pub(super) registers: Vec<Lanes>,
    running: Vec<Group>,
    /// The lanes that wait at a barrier for the others.
    waiting: Option<Group>,
}

impl Warp {
    pub(super) fn new(number: usize, registers: usize) -> Self {
        Self { number, registers: vec![[0; LANES]; registers], running: Vec::new(), waiting: None }
    }

    /// Puts all lanes at an instruction.
    pub(super) fn go_to(&mut self, next: usize) {
        self.running.push(Group { next, lanes: ALL_LANES });
    }

    /// Runs until all lanes have returned, or wait at the block's barrier. Returns the number of that barrier.
    pub(super) fn run(&mut self, around: &mut Surroundings) -> Result<Option<usize>, Fault> {
        let instructions = &around.kernel.instructions;
        loop {
            while let Some(group) = self.take_first() {
                self.advance(group, around)?;
            }
            let Some(Group { next, lanes }) = self.waiting.take() else { return Ok(None) };
            let Instruction { action, text, .. } = &instructions[next];
            let is_whole =
                |members: Register| self.registers[members].iter().all(|&mask| mask as u32 == ALL_LANES);
            match *action {
                _ if lanes != ALL_LANES => return Err(format!("barrier: some lanes never reach `{text}`")),
                Action::Barrier(Barrier::Block) => return Ok(Some(next)),
                Action::Barrier(Barrier::Warp { members }) if is_whole(members) => {
                    around.clock.pass_warp_barrier(self.number)
                }
                Action::Barrier(Barrier::Any { members, result, predicate }) if is_whole(members) => {
                    let holds = self.registers[predicate].iter().fold(0, |any, lane| any | lane);
                    self.registers[result] = [holds; LANES];
                }
                _ => return Err(format!("barrier: `{text}` is not for the whole warp")),
            }
            self.go_to(next + 1);
        }
    }

    /// Takes all the lanes at the lowest instruction.
    fn take_first(&mut self) -> Option<Group> {
        let next = self.running.iter().map(|group| group.next).min()?;
        let lanes =
            self.running.extract_if(.., |group| group.next == next).fold(0, |all, group| all | group.lanes);
        Some(Group { next, lanes })
    }

    /// Runs some lanes until they branch, wait, return or catch up with others.
    fn advance(
        &mut self,
        Group { mut next, mut lanes }: Group,
        around: &mut Surroundings,
    ) -> Result<(), Fault> {
        let mut others = self.running.iter().map(|group| group.next).min().unwrap_or(usize::MAX);
        while lanes != 0 && next < others {
            let Instruction { guard, action, text } = &around.kernel.instructions[next];
            let taking_part = guard.map_or(lanes, |(predicate, wanted)| {
                let bits =
                    self.registers[predicate].iter().rfold(0, |bits, &lane| bits << 1 | lane as u32 & 1);
                lanes & if wanted { bits } else { !bits }
            });
            around.executed += 1;
            match *action {
                _ if taking_part == 0 => {}
                Action::Branch(target) => {
                    self.running.push(Group { next: target, lanes: taking_part });
                    (lanes, others) = (lanes & !taking_part, others.min(target));
                }
                Action::Barrier(_) => {
                    let waiting = self.waiting.get_or_insert(Group { next, lanes: 0 });
                    if waiting.next != next {
                        return Err(format!("barrier: some lanes wait at `{text}`, and some at another"));
                    }
                    waiting.lanes |= taking_part;
                    lanes &= !taking_part;
                }
                Action::Return => lanes &= !taking_part,
                _ => self
                    .execute(action, taking_part, around)
                    .map_err(|fault| format!("{fault}, at `{text}`"))?,
            }
            next += 1;
        }
        self.running.extend((lanes != 0).then_some(Group { next, lanes }));
        Ok(())
    }

    fn execute(&mut self, action: &Action, lanes: u32, around: &mut Surroundings) -> Result<(), Fault> {
        let active = (0..LANES).filter(|lane| lanes >> lane & 1 == 1);
        match *action {
            Action::Compute { ref function, result, operands } => {
                self.set(result, lanes, function(operands.map(|operand| &self.registers[operand])))
            }
            Action::Unpack { ref parts, bits, whole } => {
                for (number, &part) in parts.iter().enumerate() {
                    self.set(part, lanes, self.registers[whole].map(|value| value >> (number * bits)));
                }
            }
            Action::Parameter { result, kind, number, offset } => {
                let value = from_bytes(&around.arguments[number][offset..][..kind.size()]);
                self.set(result, lanes, [kind.extended(value); LANES]);
            }
            Action::Load(place, ref results) => {
                for lane in active {
                    let bytes = self.access(place, results.len(), lane, Use::Read, around)?;
                    for (&result, bytes) in results.iter().zip(bytes.chunks(place.kind.size())) {
                        self.registers[result][lane] = place.kind.extended(from_bytes(bytes));
                    }
                }
            }
            Action::Store(place, ref values) => {
                for lane in active {
                    let bytes = self.access(place, values.len(), lane, Use::Write, around)?;
                    for (&value, bytes) in values.iter().zip(bytes.chunks_mut(place.kind.size())) {
                        to_bytes(self.registers[value][lane], bytes);
                    }
                }
            }
            Action::Atomic { place, ref function, result, operand } => {
                for lane in active {
                    let bytes = self.access(place, 1, lane, Use::Atomic, around)?;
                    let (old, operand) = (from_bytes(bytes), &self.registers[operand]);
                    to_bytes(function([&[old; LANES], operand, operand, operand])[lane], bytes);
                    self.registers[result][lane] = old;
                }
            }
            Action::Branch(_) | Action::Barrier(_) | Action::Return => unreachable!("`advance` does these"),
        }
        Ok(())
    }

    #[inline]
    fn set(&mut self, register: Register, lanes: u32, values: Lanes) {
        if lanes == ALL_LANES {
            self.registers[register] = values;
            return;
        }
        for (lane, (held, value)) in self.registers[register].iter_mut().zip(values).enumerate() {
            *held = if lanes >> lane & 1 == 1 { value } else { *held };
        }
    }

    /// Returns the bytes of `count` elements at one lane's address.
    #[inline]
    fn access<'a>(
        &self,
        place: Place,
        count: usize,
        lane: usize,
        purpose: Use,
        around: &'a mut Surroundings,
    ) -> Result<&'a mut [u8], Fault> {
        let address = self.registers[place.base][lane].wrapping_add_signed(place.offset);
        let memory = if place.is_shared { &mut around.shared } else { &mut *around.global };
        let own = around.clock.stamp(self.number, lane, purpose == Use::Atomic);
        memory.access((address, count * place.kind.size()), purpose != Use::Read, own, around.clock)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Read,
    Write,
    Atomic,
}

fn from_bytes(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn to_bytes(value: u64, bytes: &mut [u8]) {
    bytes.iter_mut().zip(value.to_le_bytes()).for_each(|(byte, own)| *byte = own);
}
