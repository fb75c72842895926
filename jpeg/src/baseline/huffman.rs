//! A picture's Huffman tables, in the form that lets a symbol be decoded without a branch.
//!
//! A *place* numbers the coefficient that was written last: 128 for each block of a run, counted from 1, plus
//! the zigzag index. The gap after each block catches a run of zeros that is too long.

use super::frame::{Code, Frame};
use crate::kernels::SLOT_OF_ZIGZAG;

/// The most blocks that a lane decodes before they are taken from it. All lanes' stay in the first cache.
pub(super) const RUN_BLOCKS: usize = 24;
pub(super) const PREFIX_BITS: u32 = 11;
/// The most bits of a symbol and its value that [`Tables::action_of_prefix`] deals with.
pub(super) const LONGEST_QUICK: u32 = 18;

const BLOCK_PLACES: usize = 128;
const PLACES: usize = (RUN_BLOCKS + 1) * BLOCK_PLACES;
const PREFIXES: usize = 1 << PREFIX_BITS;
const LAST: u32 = 63;
/// Where a lane with nothing to do stays.
pub(super) const IDLE_PLACE: u32 = 0;
/// Where every run ends.
pub(super) const FINAL_PLACE: u32 = place_before(RUN_BLOCKS);

/// Tables are numbered after these two, which give one action for any prefix.
const STOP_TABLE: usize = 0;
const IDLE_TABLE: usize = 1;
const FIRST_TABLE: usize = 2;
const MOST_TABLES: usize = FIRST_TABLE + 6;

/// The action of a long code, of a run's end, and of a place in a gap.
pub(super) const STOP: u8 = 0;
/// Takes no bits, and stays in place.
const IDLE: u8 = 1;

pub(super) const fn place_before(block: usize) -> u32 {
    (block * BLOCK_PLACES) as u32 + LAST
}

/// What a symbol means.
#[derive(Clone, Copy)]
pub(super) struct Symbol {
    /// Bits of the value that follows.
    pub(super) size: u32,
    /// The next place is `(place + advance) | skip`.
    pub(super) advance: u32,
    pub(super) skip: u32,
}

impl Symbol {
    fn new(symbol: u8, is_dc: bool) -> Self {
        match (u32::from(symbol >> 4), u32::from(symbol & 15)) {
            (_, size) if is_dc => Self { size, advance: BLOCK_PLACES as u32 - LAST, skip: 0 },
            (..15, 0) => Self { size: 0, advance: 1, skip: LAST },
            (zeros, size) => Self { size, advance: zeros + 1, skip: 0 },
        }
    }
}

/// A table for the codes that are longer than a prefix.
#[derive(Clone, Copy)]
struct Canonical {
    is_dc: bool,
    /// For each length less one, the first 16 bits that are past all codes up to that length.
    limits: [u32; 16],
    /// For each length less one, what turns a code into its index in `symbols`.
    offsets: [u32; 16],
    symbols: [u8; 256],
}

impl Canonical {
    const EMPTY: Self = Self { is_dc: false, limits: [0; 16], offsets: [0; 16], symbols: [0; 256] };

    /// `None` where libjpeg-turbo refuses the table.
    fn new(code: Code) -> Option<Self> {
        let mut table = Self { is_dc: code.is_dc, ..Self::EMPTY };
        table.symbols.get_mut(..code.symbols.len())?.copy_from_slice(code.symbols);
        let (mut next_code, mut index) = (0_u32, 0_u32);
        for (n, &count) in code.counts.iter().enumerate() {
            table.offsets[n] = index.wrapping_sub(next_code);
            (next_code, index) = (next_code + u32::from(count), index + u32::from(count));
            // No code may be all ones.
            table.limits[n] = Some(next_code << (15 - n)).filter(|&limit| limit < 1 << 16)?;
            next_code <<= 1;
        }
        (!code.is_dc || code.symbols.iter().all(|&size| size < 16)).then_some(table)
    }

    fn symbol(&self, code: u32, len: u32) -> Symbol {
        let index = code.wrapping_add(self.offsets[len as usize - 1]);
        Symbol::new(self.symbols[usize::from(index as u8)], self.is_dc)
    }
}

/// An *action* is a symbol and the sign of its value. Each of its parts has an array, so that it is one load.
///
/// The lanes rely on this: from a place in `table_of_place`, an action other than [`STOP`] leads to another such
/// place, and only [`IDLE`] does not advance.
pub(super) struct Tables {
    /// Where in `action_of_prefix` the table for the next symbol begins.
    pub(super) table_of_place: [u32; PLACES],
    /// Where the coefficient goes among a run's blocks. Places of no coefficient have the block after those.
    pub(super) slot_of_place: [u16; PLACES],
    pub(super) action_of_prefix: [u8; MOST_TABLES * PREFIXES],
    /// Bits of the code and the value together.
    pub(super) lengths: [u8; 256],
    /// 64 less the length.
    pub(super) remainders: [u8; 256],
    /// What turns those bits into the value.
    pub(super) biases: [u32; 256],
    pub(super) advances: [u32; 256],
    pub(super) skips: [u32; 256],
    canonical: [Canonical; MOST_TABLES],
}

impl Tables {
    pub(super) fn new() -> Self {
        let slot = |place: usize| match (place / BLOCK_PLACES, SLOT_OF_ZIGZAG.get(place % BLOCK_PLACES)) {
            (block @ 1.., Some(&slot)) => (block as u16 - 1) * 64 + u16::from(slot),
            _ => RUN_BLOCKS as u16 * 64,
        };
        let mut tables = Self {
            table_of_place: [(STOP_TABLE * PREFIXES) as u32; PLACES],
            slot_of_place: std::array::from_fn(slot),
            action_of_prefix: [STOP; MOST_TABLES * PREFIXES],
            lengths: [0; 256],
            remainders: [0; 256],
            biases: [0; 256],
            advances: [0; 256],
            skips: [0; 256],
            canonical: [Canonical::EMPTY; MOST_TABLES],
        };
        tables.table_of_place[IDLE_PLACE as usize] = (IDLE_TABLE * PREFIXES) as u32;
        tables.action_of_prefix[IDLE_TABLE * PREFIXES..][..PREFIXES].fill(IDLE);
        tables
    }

    /// `None` if a table is unsound, and then nothing has changed.
    pub(super) fn build(&mut self, frame: &Frame) -> Option<()> {
        let mut distinct = Vec::with_capacity(MOST_TABLES);
        let mut number = |code| {
            let known = distinct.iter().position(|&other| other == code);
            FIRST_TABLE + known.unwrap_or_else(|| (distinct.len(), distinct.push(code)).0)
        };
        let numbers: Vec<_> = frame.codes.iter().map(|codes| codes.map(&mut number)).collect();
        let canonical = distinct.iter().map(|&code| Canonical::new(code)).collect::<Option<Vec<_>>>()?;
        self.canonical[FIRST_TABLE..][..canonical.len()].copy_from_slice(&canonical);

        for (block, &component) in (0..RUN_BLOCKS).zip(frame.components.iter().cycle()) {
            let [dc, ac] = numbers[component].map(|table| (table * PREFIXES) as u32);
            self.table_of_place[place_before(block) as usize] = dc;
            self.table_of_place[(block + 1) * BLOCK_PLACES..][..LAST as usize].fill(ac);
        }
        self.action_of_prefix[FIRST_TABLE * PREFIXES..][..canonical.len() * PREFIXES].fill(STOP);
        // Short codes are the common ones, so they come first in case the actions run out.
        let mut actions = IDLE + 1..=u8::MAX;
        for len in 1..=PREFIX_BITS {
            for (number, (table, stored)) in (FIRST_TABLE..).zip(canonical.iter().zip(&distinct)) {
                let end = table.limits[len as usize - 1] >> (16 - len);
                for code in end - u32::from(stored.counts[len as usize - 1])..end {
                    self.add_actions(number, (code, len), table.symbol(code, len), &mut actions);
                }
            }
        }
        Some(())
    }

    fn add_actions(
        &mut self,
        table: usize,
        (code, len): (u32, u32),
        Symbol { size, advance, skip }: Symbol,
        actions: &mut impl Iterator<Item = u8>,
    ) {
        let sign_bits = size.min(1);
        let Some(spare_bits) =
            PREFIX_BITS.checked_sub(len + sign_bits).filter(|_| len + size <= LONGEST_QUICK)
        else {
            return;
        };
        for (sign, action) in (0..=sign_bits).zip(actions) {
            let first = ((code << sign_bits | sign) << spare_bits) as usize;
            self.action_of_prefix[table * PREFIXES + first..][..1 << spare_bits].fill(action);
            let (action, offset) = (usize::from(action), if sign == 0 { (1 << size) - 1 } else { 0 });
            self.lengths[action] = (len + size) as u8;
            self.remainders[action] = (64 - len - size) as u8;
            self.biases[action] = ((code << size) + offset).wrapping_neg();
            (self.advances[action], self.skips[action]) = (advance, skip);
        }
    }

    /// The symbol at the top of `window` and the length of its code, if there is one for this place.
    pub(super) fn look_up(&self, place: u32, window: u64) -> Option<(Symbol, u32)> {
        let table = &self.canonical[self.table_of_place[place as usize] as usize / PREFIXES];
        let top = (window >> 48) as u32;
        let len = 1 + table.limits.iter().map(|&limit| u32::from(limit <= top)).sum::<u32>();
        (len <= 16).then(|| (table.symbol(top >> (16 - len), len), len))
    }
}
