//! Actions that pass over several AC symbols at once, for when only the ends of blocks matter.
//!
//! Such an action's number is the bits that it takes, plus 64 if it ends the block, plus 128 for each place that it
//! advances. So the number of two actions in a row is the sum of theirs.

use super::tables::{MAX_QUICK_BITS, PREFIX_BITS, PREFIXES, STALL};
use crate::code::{Code, LAST, Symbol, Word};

const ENDS_BLOCK: u16 = 64;
const PLACE: u16 = 128;
/// The most places that an action passes. None may pass a block's last coefficient, so longer ones must stop earlier.
pub(super) const MAX_PLACES: usize = 12;
/// The bound on the numbers of multi-symbol actions. A single symbol advances up to 16 places.
pub(super) const MULTI_SYMBOL_ACTIONS: usize = 17 * PLACE as usize;

/// Returns what a multi-symbol action adds to a place, and what it then sets in it.
pub(super) fn advance_and_skip(multi: u16) -> (u32, u32) {
    ((multi / PLACE).into(), if multi & ENDS_BLOCK == 0 { 0 } else { LAST as u32 })
}

/// Gives each prefix the action that passes over all the words that it holds whole.
pub(super) fn fill(code: &Code, table: &mut [u16]) {
    let words: Vec<_> =
        code.words(PREFIX_BITS).filter(|word| word.len + word.symbol.size <= MAX_QUICK_BITS).collect();
    // From `1 << bits` on is the table for prefixes of that many bits. Each is made of shorter ones.
    let mut tables = [STALL; 2 * PREFIXES];
    for prefix_bits in 1..=PREFIX_BITS {
        let (shorter, own) = tables.split_at_mut(1 << prefix_bits);
        for &Word { bits, len, symbol } in words.iter().take_while(|word| word.len <= prefix_bits) {
            let (Symbol { size, advance, skip }, spare) = (symbol, prefix_bits - len);
            let first = (len + size) as u16 + advance as u16 * PLACE + if skip == 0 { 0 } else { ENDS_BLOCK };
            let multis = &mut own[(bits << spare) as usize..][..1 << spare];
            if skip != 0 || spare <= size {
                multis.fill(first);
                continue;
            }
            let rests = 1 << (spare - size);
            for multis in multis.chunks_exact_mut(rests) {
                for (multi, rest) in multis.iter_mut().zip(&shorter[rests..]) {
                    let both = first + rest;
                    let fits = (both % 64 <= MAX_QUICK_BITS as u16) & (both / PLACE <= MAX_PLACES as u16);
                    *multi = if fits { both } else { first };
                }
            }
        }
    }
    table.copy_from_slice(&tables[PREFIXES..]);
}
