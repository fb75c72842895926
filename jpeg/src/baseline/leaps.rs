//! Actions that pass over several AC symbols at once, for when only the ends of blocks matter.
//!
//! A leap's number is the bits that it takes, plus 64 if it ends the block, plus 128 for each place that it advances.
//! So the number of two leaps in a row is the sum of theirs.

use super::code::{Code, LAST, Symbol, Word};
use super::tables::{LONGEST_QUICK, PREFIX_BITS, PREFIXES, STALL};

const ENDS_BLOCK: u16 = 64;
const PLACE: u16 = 128;
/// A leap must not pass a block's last coefficient, so the longer they are, the earlier they have to stop.
pub(super) const MOST_PLACES: usize = 12;
/// Leaps have the numbers below this. A single symbol advances up to 16 places.
pub(super) const LEAPS: usize = 17 * PLACE as usize;

/// What a leap adds to a place, and what it then sets in it.
pub(super) fn advance_and_skip(leap: u16) -> (u32, u32) {
    ((leap / PLACE).into(), if leap & ENDS_BLOCK == 0 { 0 } else { LAST as u32 })
}

/// Gives each prefix the leap over all the words that it holds whole.
pub(super) fn fill(code: &Code, table: &mut [u16]) {
    let words: Vec<_> =
        code.words(PREFIX_BITS).filter(|word| word.len + word.symbol.size <= LONGEST_QUICK).collect();
    // From `1 << bits` on is the table for prefixes of that many bits. Each is made of shorter ones.
    let mut tables = [STALL; 2 * PREFIXES];
    for prefix_bits in 1..=PREFIX_BITS {
        let (shorter, own) = tables.split_at_mut(1 << prefix_bits);
        for &Word { bits, len, symbol } in words.iter().take_while(|word| word.len <= prefix_bits) {
            let (Symbol { size, advance, skip }, spare) = (symbol, prefix_bits - len);
            let first = (len + size) as u16 + advance as u16 * PLACE + if skip == 0 { 0 } else { ENDS_BLOCK };
            let leaps = &mut own[(bits << spare) as usize..][..1 << spare];
            if skip != 0 || spare <= size {
                leaps.fill(first);
                continue;
            }
            let rests = 1 << (spare - size);
            for leaps in leaps.chunks_exact_mut(rests) {
                for (leap, rest) in leaps.iter_mut().zip(&shorter[rests..]) {
                    let both = first + rest;
                    let fits = (both % 64 <= LONGEST_QUICK as u16) & (both / PLACE <= MOST_PLACES as u16);
                    *leap = if fits { both } else { first };
                }
            }
        }
    }
    table.copy_from_slice(&tables[PREFIXES..]);
}
