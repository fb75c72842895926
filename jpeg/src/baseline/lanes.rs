//! Huffman decoding of several stretches of a scan in turn, on one thread.
//!
//! Each symbol's position depends on the one before, so a single stretch keeps a CPU waiting for its own loads.
//! Independent stretches overlap.

use super::bits::Bits;
use super::tables::{
    FINAL_PLACE, IDLE_PLACE, MAX_QUICK_BITS, PREFIX_BITS, RUN_BLOCKS, STALLED, Tables, place_before,
};
use crate::code::{Symbol, Word};
use crate::frame::Frame;
use crate::kernels::{Block, Kernels};

/// How many stretches are decoded at once. Each takes two registers, of which x86-64 has fifteen.
pub(super) const LANES: usize = 5;
/// The most bytes that a run reads. A symbol and its value have at most 31 bits, and a load takes 8 bytes.
pub(super) const MAX_BYTES_OF_A_RUN: usize = RUN_BLOCKS * 64 * 4 + 16;

/// Whole MCUs with no restart among them.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) bit: usize,
    pub(super) mcus: usize,
}

/// What a lane made of a run.
pub(super) struct Decoded<'a> {
    /// The bit after the last one that was read.
    pub(super) end: usize,
    /// The blocks, each with the difference from the DC before it, or `None` if the bits were no valid run.
    /// A lane writes no zeros, so the other coefficients are right only if the blocks were clear.
    pub(super) blocks: Option<&'a mut [Block]>,
}

/// Hands out runs, and takes them back decoded.
pub(super) trait Work {
    /// Returns a lane's next run. A lane that gets none is not asked again.
    fn next(&mut self, lane: usize) -> Option<Run>;
    fn take(&mut self, lane: usize, run: Run, decoded: Decoded);
}

/// The state of all lanes. It is one allocation, so that one register addresses all of it.
pub(super) struct Lanes {
    tables: Tables,
    /// Each lane's blocks. The last of each lane takes what belongs to no coefficient.
    blocks: [[Block; RUN_BLOCKS + 1]; LANES],
    /// The byte at which each lane's window was loaded. `taken` counts the bits of it that are used up.
    bytes: [usize; LANES],
    taken: [u32; LANES],
    places: [usize; LANES],
    mcu_blocks: usize,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            tables: Tables::new(),
            blocks: [[Block::ZERO; RUN_BLOCKS + 1]; LANES],
            bytes: [0; LANES],
            taken: [0; LANES],
            places: [IDLE_PLACE; LANES],
            mcu_blocks: 1,
        }
    }
}

impl Lanes {
    /// Builds the frame's tables, or returns `None` if they are unsound.
    pub(super) fn prepare(&mut self, frame: &Frame) -> Option<()> {
        self.mcu_blocks = frame.components.len();
        self.tables.build(frame)
    }

    /// See [`Tables::set_skipping`].
    pub(super) fn set_skipping(&mut self, skips: bool) {
        self.tables.set_skipping(skips);
    }

    /// Returns the most MCUs in a run.
    pub(super) fn capacity(&self) -> usize {
        RUN_BLOCKS / self.mcu_blocks
    }

    pub(super) fn clear(&mut self) {
        self.blocks.as_flattened_mut().fill(Block::ZERO);
    }

    /// Decodes runs for as long as `work` has any.
    pub(super) fn run(&mut self, kernels: Kernels, bits: &Bits, work: &mut impl Work) {
        assert!(bits.padded().len() >= bits.len() / 8 + MAX_BYTES_OF_A_RUN);
        let mut runs: [_; LANES] = std::array::from_fn(|lane| self.start(lane, bits, work));
        while runs.iter().any(Option::is_some) {
            // SAFETY: every lane is idle, or within a run that began in `bits`, whose padding was just checked.
            let mut stalled = unsafe { self.advance(kernels, bits.padded()) };
            while stalled != 0 {
                let lane = stalled.trailing_zeros() as usize;
                stalled &= stalled - 1;
                self.places[lane] -= STALLED;
                let is_done = self.places[lane] == FINAL_PLACE;
                if is_done || self.step_slowly(lane, bits.padded()).is_none() {
                    let Some(run) = runs[lane] else { continue };
                    let (first, end) = (self.first_block(run), self.bit(lane));
                    let blocks = Some(&mut self.blocks[lane][first..RUN_BLOCKS]);
                    work.take(
                        lane,
                        run,
                        Decoded { end, blocks: blocks.filter(|_| is_done && end <= bits.len()) },
                    );
                    runs[lane] = self.start(lane, bits, work);
                }
            }
        }
    }

    /// Returns the block at which a run begins. A short run begins late, so that all end in one place.
    fn first_block(&self, run: Run) -> usize {
        RUN_BLOCKS.saturating_sub(run.mcus * self.mcu_blocks)
    }

    fn start(&mut self, lane: usize, bits: &Bits, work: &mut impl Work) -> Option<Run> {
        let run = work.next(lane);
        self.places[lane] = run.map_or(IDLE_PLACE, |run| place_before(self.first_block(run)));
        self.seek(lane, run.map_or(0, |run| run.bit.min(bits.len())));
        run
    }

    fn bit(&self, lane: usize) -> usize {
        self.bytes[lane] * 8 + self.taken[lane] as usize
    }

    fn seek(&mut self, lane: usize, bit: usize) {
        (self.bytes[lane], self.taken[lane]) = (bit / 8, bit as u32 % 8);
    }

    /// Decodes one symbol of any length. Returns `None` if there is none, or the lane's place is no valid one.
    fn step_slowly(&mut self, lane: usize, bytes: &[u8]) -> Option<()> {
        let bit = self.bit(lane);
        let window = u64::from_be_bytes(*bytes[bit / 8..].first_chunk()?) << (bit % 8);
        let Word { len, symbol: Symbol { size, advance, skip }, .. } =
            self.tables.look_up(self.places[lane], (window >> 48) as u16)?;
        let mask = (1 << size) - 1;
        let stored = (window >> (64 - len - size)) as i32 & mask;
        let value = if stored > mask / 2 { stored } else { stored - mask };
        self.places[lane] = (self.places[lane] + advance as usize) | skip as usize;
        let slot = usize::from(self.tables.slot_of_place[self.places[lane]]);
        self.blocks[lane][slot / 64].0[slot % 64] = value as i16;
        self.seek(lane, bit + (len + size) as usize);
        Some(())
    }

    /// Steps all lanes until some have stalled, and returns a bit for each of those.
    ///
    /// # Safety
    /// `bytes` must have [`MAX_BYTES_OF_A_RUN`] from where each lane's run began, and from 0.
    unsafe fn advance(&mut self, kernels: Kernels, bytes: &[u8]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "bmi1,bmi2,movbe")]
        unsafe fn with_bmi(lanes: &mut Lanes, bytes: &[u8]) -> u32 {
            // SAFETY: the caller's promise is passed on.
            unsafe { lanes.advance_inline(bytes) }
        }
        match kernels.has_bmi() {
            // SAFETY: the CPU has these instructions, and the caller's promise is passed on.
            #[cfg(target_arch = "x86_64")]
            true => unsafe { with_bmi(self, bytes) },
            // SAFETY: the caller's promise is passed on.
            _ => unsafe { self.advance_inline(bytes) },
        }
    }

    /// # Safety
    /// As for [`Self::advance`].
    #[inline(always)]
    unsafe fn advance_inline(&mut self, bytes: &[u8]) -> u32 {
        // A window's lowest set bit is a mark, whose position tells how many bits have been shifted out.
        let mut windows = self.taken.map(|taken| 1_u64 << taken);
        let mut places = self.places;
        while places.iter().fold(0, |any, place| any | place) < STALLED {
            for (window, byte) in windows.iter_mut().zip(&mut self.bytes) {
                let taken = window.trailing_zeros();
                *byte += taken as usize / 8;
                debug_assert!(*byte + 8 <= bytes.len());
                // SAFETY: a run has at most 64 symbols a block, since each advances, and `bytes` has room for them.
                let next = unsafe { bytes.as_ptr().add(*byte).cast::<u64>().read_unaligned() };
                *window = settled((u64::from_be(next) | 1) << (taken % 8));
            }
            const { assert!(7 + 3 * MAX_QUICK_BITS < 64, "three steps must not shift the mark out") };
            self.step_all(&mut windows, &mut places);
            self.step_all(&mut windows, &mut places);
            self.step_all(&mut windows, &mut places);
        }
        (self.taken, self.places) = (windows.map(u64::trailing_zeros), places);
        places.iter().rfold(0, |stalled, place| stalled << 1 | (place / STALLED) as u32)
    }

    /// Decodes one symbol in each lane that has not stalled.
    #[inline(always)]
    fn step_all(&mut self, windows: &mut [u64; LANES], places: &mut [usize; LANES]) {
        let Tables {
            table_of_place,
            slot_of_place,
            action_of_prefix,
            remainders,
            biases,
            advances,
            skips,
            ..
        } = &self.tables;
        for ((window, place), blocks) in windows.iter_mut().zip(places).zip(&mut self.blocks) {
            // SAFETY: places stay in range, as `Tables` promises. Each names the start of a whole table of actions,
            // and a slot within a lane's blocks, which have no padding.
            unsafe {
                let prefix = table_of_place.get_unchecked(*place) + (*window >> (64 - PREFIX_BITS)) as u32;
                let action = usize::from(*action_of_prefix.get_unchecked(prefix as usize));
                *place =
                    ((*place as u32 + advances.get_unchecked(action)) | skips.get_unchecked(action)) as usize;
                let bits = window.wrapping_shr((*remainders.get_unchecked(action)).into()) as u32;
                let value = bits.wrapping_add(*biases.get_unchecked(action)) as i16;
                *window = settled(window.wrapping_shl(action as u32));
                let slot = usize::from(*slot_of_place.get_unchecked(*place));
                debug_assert!(slot < (RUN_BLOCKS + 1) * 64);
                blocks.as_mut_ptr().cast::<i16>().add(slot).write(value);
                *place = settled(*place as u64) as usize;
            }
        }
    }
}

/// Has the compiler finish a value here. Left to itself, it interleaves the lanes and runs out of registers.
#[inline(always)]
fn settled(mut value: u64) -> u64 {
    // SAFETY: it has no instructions.
    unsafe { std::arch::asm!("/* {} */", inout(reg) value, options(nostack, preserves_flags, nomem)) };
    value
}
