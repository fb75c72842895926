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
/// Added to the place of a lane that has met a long code, a gap or the end of its run. It then idles.
pub(super) const STALLED: usize = ((RUN_BLOCKS + 1) * BLOCK_PLACES).next_power_of_two();
const PREFIXES: usize = 1 << PREFIX_BITS;
const LAST: u32 = 63;
/// Where a lane with nothing to do stays.
pub(super) const IDLE_PLACE: usize = 0;
/// Where every run ends.
pub(super) const FINAL_PLACE: usize = place_before(RUN_BLOCKS);

/// Tables are numbered after these two, which give one action for any prefix.
const STALL_TABLE: usize = 0;
const IDLE_TABLE: usize = 1;
const FIRST_TABLE: usize = 2;
const MOST_TABLES: usize = FIRST_TABLE + 6;

const ACTIONS: usize = 48 * 64;
/// These two take no bits. One adds [`STALLED`] to the place, and the other nothing.
const STALL: u16 = 0;
const IDLE: u16 = 64;

pub(super) const fn place_before(block: usize) -> usize {
    block * BLOCK_PLACES + LAST as usize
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
    limits: [u16; 16],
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
            table.limits[n] = (next_code << (15 - n)).try_into().ok()?;
            next_code <<= 1;
        }
        (!code.is_dc || code.symbols.iter().all(|&size| size < 16)).then_some(table)
    }

    fn symbol(&self, code: u32, len: u32) -> Symbol {
        let index = code.wrapping_add(self.offsets[len as usize - 1]);
        Symbol::new(self.symbols[usize::from(index as u8)], self.is_dc)
    }
}

/// An *action* is a symbol and the sign of its value. Its number modulo 64 is the bits that both take, so it can
/// serve as a shift count as it is. Each of its other parts has an array, so that it is one load.
///
/// The lanes rely on this: from a place that a lane can have, any action leads to another such place, and one that
/// takes bits advances.
pub(super) struct Tables {
    /// Where in `action_of_prefix` the table for the next symbol begins.
    pub(super) table_of_place: [u32; 2 * STALLED],
    /// Where the coefficient goes among a run's blocks. Places of no coefficient have the block after those.
    pub(super) slot_of_place: [u16; 2 * STALLED],
    pub(super) action_of_prefix: [u16; MOST_TABLES * PREFIXES],
    /// 64 less the bits that it takes.
    pub(super) remainders: [u8; ACTIONS],
    /// What turns those bits into the value.
    pub(super) biases: [u32; ACTIONS],
    pub(super) advances: [u32; ACTIONS],
    pub(super) skips: [u32; ACTIONS],
    canonical: [Canonical; MOST_TABLES],
}

impl Tables {
    pub(super) fn new() -> Self {
        let slot = |place: usize| match (place / BLOCK_PLACES, SLOT_OF_ZIGZAG.get(place % BLOCK_PLACES)) {
            (block @ 1..=RUN_BLOCKS, Some(&slot)) => (block as u16 - 1) * 64 + u16::from(slot),
            _ => RUN_BLOCKS as u16 * 64,
        };
        let table = |place| if (1..STALLED).contains(&place) { STALL_TABLE } else { IDLE_TABLE };
        let mut tables = Self {
            table_of_place: std::array::from_fn(|place| (table(place) * PREFIXES) as u32),
            slot_of_place: std::array::from_fn(slot),
            action_of_prefix: [STALL; MOST_TABLES * PREFIXES],
            remainders: [0; ACTIONS],
            biases: [0; ACTIONS],
            advances: [0; ACTIONS],
            skips: [0; ACTIONS],
            canonical: [Canonical::EMPTY; MOST_TABLES],
        };
        tables.advances[usize::from(STALL)] = STALLED as u32;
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
            self.table_of_place[place_before(block)] = dc;
            self.table_of_place[(block + 1) * BLOCK_PLACES..][..LAST as usize].fill(ac);
        }
        let mut actions: [_; LONGEST_QUICK as usize + 1] =
            std::array::from_fn(|len| (len..ACTIONS).step_by(64));
        for (number, (table, stored)) in (FIRST_TABLE..).zip(canonical.iter().zip(&distinct)) {
            self.action_of_prefix[number * PREFIXES..][..PREFIXES].fill(STALL);
            for len in 1..=PREFIX_BITS {
                let end = u32::from(table.limits[len as usize - 1]) >> (16 - len);
                for code in end - u32::from(stored.counts[len as usize - 1])..end {
                    let symbol = table.symbol(code, len);
                    if let Some(actions) = actions.get_mut((len + symbol.size) as usize) {
                        self.add_actions(number, (code, len), symbol, actions);
                    }
                }
            }
        }
        Some(())
    }

    /// If the actions have run out, or the sign is past the prefix, the symbol is left to stall.
    fn add_actions(
        &mut self,
        table: usize,
        (code, len): (u32, u32),
        Symbol { size, advance, skip }: Symbol,
        actions: &mut impl Iterator<Item = usize>,
    ) {
        let sign_bits = size.min(1);
        let Some(spare_bits) = PREFIX_BITS.checked_sub(len + sign_bits) else { return };
        for (sign, action) in (0..=sign_bits).zip(actions) {
            let first = ((code << sign_bits | sign) << spare_bits) as usize;
            self.action_of_prefix[table * PREFIXES + first..][..1 << spare_bits].fill(action as u16);
            let offset = if sign == 0 { (1 << size) - 1 } else { 0 };
            self.remainders[action] = (64 - len - size) as u8;
            self.biases[action] = ((code << size) + offset).wrapping_neg();
            (self.advances[action], self.skips[action]) = (advance, skip);
        }
    }

    /// The symbol at the top of `window` and the length of its code, if there is one for this place.
    pub(super) fn look_up(&self, place: usize, window: u64) -> Option<(Symbol, u32)> {
        let table = &self.canonical[self.table_of_place[place] as usize / PREFIXES];
        let top = (window >> 48) as u16;
        let len = 1 + u32::from(table.limits.iter().map(|&limit| u16::from(limit <= top)).sum::<u16>());
        (len <= 16).then(|| (table.symbol(u32::from(top) >> (16 - len), len), len))
    }
}
