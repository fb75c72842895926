//! A picture's Huffman tables, in the form that lets a symbol be decoded without a branch.

use super::multi_symbol::{self, MAX_PLACES, MULTI_SYMBOL_ACTIONS};
use crate::code::{BLOCK_PLACES, Code, LAST, Symbol, Word};
use crate::frame::Frame;
use crate::kernels::SLOT_OF_ZIGZAG;

/// The most blocks that a lane decodes before they are taken from it. All lanes' stay in the first cache.
pub(super) const RUN_BLOCKS: usize = 24;
pub(super) const PREFIX_BITS: u32 = 11;
/// The most bits of a symbol and its value that [`Tables::action_of_prefix`] deals with.
pub(super) const MAX_QUICK_BITS: u32 = 18;

/// What is added to the place of a lane that has met a long code, a gap or the end of its run. It then idles.
pub(super) const STALLED: usize = ((RUN_BLOCKS + 1) * BLOCK_PLACES).next_power_of_two();
pub(super) const PREFIXES: usize = 1 << PREFIX_BITS;
/// Where a lane with nothing to do stays.
pub(super) const IDLE_PLACE: usize = 0;
/// Where every run ends.
pub(super) const FINAL_PLACE: usize = place_before(RUN_BLOCKS);

/// The two fixed tables, after which the others are numbered. They give one action for any prefix.
const STALL_TABLE: usize = 0;
const IDLE_TABLE: usize = 1;
const FIRST_TABLE: usize = 2;
const MAX_CODES: usize = 6;
/// The most tables. Each code has a plain table, and may have one of multi-symbol actions.
const MAX_TABLES: usize = FIRST_TABLE + 2 * MAX_CODES;

/// The length of the arrays of actions. The last 16 keep the arrays' busy parts from sharing a few sets of the cache.
const ACTIONS: usize = MULTI_SYMBOL_ACTIONS + 48 * 64 + 16;
/// The two actions that take no bits. One adds [`STALLED`] to the place, and the other nothing.
pub(super) const STALL: u16 = 0;
const IDLE: u16 = 64;

pub(super) const fn place_before(block: usize) -> usize {
    block * BLOCK_PLACES + LAST
}

/// The decoding tables. An *action* is several symbols that are passed over, or one symbol and the sign of its
/// value. Its number modulo 64 is the bits that it takes, so it can serve as a shift count as it is. Each of its
/// other parts has an array, so that it is one load.
///
/// The lanes rely on this: from a place that a lane can have, any action leads to another such place, and one that
/// takes bits advances.
pub(super) struct Tables {
    /// Where in `action_of_prefix` the table for the next symbol begins.
    pub(super) table_of_place: [u32; 2 * STALLED],
    /// Where the coefficient goes among a run's blocks. Places of no coefficient have the block after those.
    pub(super) slot_of_place: [u16; 2 * STALLED],
    pub(super) action_of_prefix: [u16; MAX_TABLES * PREFIXES],
    /// For each action, 64 less the bits that it takes.
    pub(super) remainders: [u8; ACTIONS],
    /// What turns those bits into the value.
    pub(super) biases: [u32; ACTIONS],
    pub(super) advances: [u32; ACTIONS],
    pub(super) skips: [u32; ACTIONS],
    codes: [Code; MAX_TABLES],
    has_multi_symbols: [bool; MAX_TABLES],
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
            action_of_prefix: [STALL; MAX_TABLES * PREFIXES],
            remainders: [0; ACTIONS],
            biases: [0; ACTIONS],
            advances: [0; ACTIONS],
            skips: [0; ACTIONS],
            codes: Default::default(),
            has_multi_symbols: Default::default(),
        };
        for multi in IDLE + 1..MULTI_SYMBOL_ACTIONS as u16 {
            (tables.advances[usize::from(multi)], tables.skips[usize::from(multi)]) =
                multi_symbol::advance_and_skip(multi);
        }
        tables.advances[usize::from(STALL)] = STALLED as u32;
        tables.action_of_prefix[IDLE_TABLE * PREFIXES..][..PREFIXES].fill(IDLE);
        tables
    }

    /// Builds the frame's tables. Returns `None` if a code is unsound, and then nothing has changed.
    pub(super) fn build(&mut self, frame: &Frame) -> Option<()> {
        let mut distinct = Vec::with_capacity(MAX_CODES);
        let mut number = |stored| {
            if !distinct.contains(&stored) {
                distinct.push(stored);
            }
            FIRST_TABLE + distinct.iter().take_while(|&&other| other != stored).count()
        };
        let numbers: Vec<_> = frame.codes.iter().map(|codes| codes.map(&mut number)).collect();
        let codes = distinct.into_iter().map(Code::new).collect::<Option<Vec<_>>>()?;

        let mut actions: [_; MAX_QUICK_BITS as usize + 1] =
            std::array::from_fn(|len| (MULTI_SYMBOL_ACTIONS + len..ACTIONS).step_by(64));
        for (table, code) in (FIRST_TABLE..).zip(codes) {
            self.codes[table] = code;
            self.action_of_prefix[table * PREFIXES..][..PREFIXES].fill(STALL);
            for word in code.words(PREFIX_BITS) {
                if let Some(actions) = actions.get_mut((word.len + word.symbol.size) as usize) {
                    self.add_actions(table, word, actions);
                }
            }
        }
        for (block, &component) in (0..RUN_BLOCKS).zip(frame.components.iter().cycle()) {
            let [dc, ac] = numbers[component];
            self.table_of_place[place_before(block)] = (dc * PREFIXES) as u32;
            self.places_of(block).fill((ac * PREFIXES) as u32);
        }
        self.has_multi_symbols = [false; MAX_TABLES];
        Some(())
    }

    /// Returns the table entries of a block's places that an AC symbol follows.
    fn places_of(&mut self, block: usize) -> &mut [u32] {
        &mut self.table_of_place[(block + 1) * BLOCK_PLACES..][..LAST]
    }

    /// Turns multi-symbol actions on or off. With them, lanes take fewer steps, and their AC coefficients are
    /// nonsense.
    pub(super) fn set_skipping(&mut self, skips: bool) {
        for block in 0..RUN_BLOCKS {
            let plain = self.places_of(block)[LAST - 1] as usize / PREFIXES;
            let table = if skips { plain + MAX_CODES } else { plain };
            if skips && !std::mem::replace(&mut self.has_multi_symbols[table], true) {
                self.codes[table] = self.codes[plain];
                multi_symbol::fill(
                    &self.codes[table],
                    &mut self.action_of_prefix[table * PREFIXES..][..PREFIXES],
                );
            }
            self.places_of(block)[..=LAST - MAX_PLACES].fill((table * PREFIXES) as u32);
        }
    }

    /// Adds a word's actions. If the actions have run out, or the sign is past the prefix, the symbol is left to
    /// stall.
    fn add_actions(
        &mut self,
        table: usize,
        Word { bits, len, symbol: Symbol { size, advance, skip } }: Word,
        actions: &mut impl Iterator<Item = usize>,
    ) {
        let sign_bits = size.min(1);
        let Some(spare_bits) = PREFIX_BITS.checked_sub(len + sign_bits) else { return };
        for (sign, action) in (0..=sign_bits).zip(actions) {
            let first = ((bits << sign_bits | sign) << spare_bits) as usize;
            self.action_of_prefix[table * PREFIXES + first..][..1 << spare_bits].fill(action as u16);
            let offset = if sign == 0 { (1 << size) - 1 } else { 0 };
            self.remainders[action] = (64 - len - size) as u8;
            self.biases[action] = ((bits << size) + offset).wrapping_neg();
            (self.advances[action], self.skips[action]) = (advance, skip);
        }
    }

    /// Returns the word that `next` begins with, if there is one at this place, for a lane that has stalled.
    pub(super) fn look_up(&self, place: usize, next: u16) -> Option<Word> {
        self.codes[self.table_of_place[place] as usize / PREFIXES].look_up(next)
    }
}
