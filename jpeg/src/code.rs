//! A Huffman code, and what its symbols do to a lane of the baseline decoder.
//!
//! A *place* numbers the coefficient that was written last: 128 for each block of a run, counted from 1, plus
//! the zigzag index. The gap after each block catches a run of zeros that is too long.

use crate::frame::StoredCode;

pub(crate) const BLOCK_PLACES: usize = 128;
/// The zigzag index of a block's last coefficient.
pub(crate) const LAST: usize = 63;

/// What a Huffman symbol means: how large its value is, and how it moves a lane's place.
#[derive(Clone, Copy)]
pub(crate) struct Symbol {
    /// The number of bits in the value that follows.
    pub(crate) size: u32,
    /// The next place is `(place + advance) | skip`.
    pub(crate) advance: u32,
    pub(crate) skip: u32,
}

impl Symbol {
    fn new(symbol: u8, is_dc: bool) -> Self {
        match (u32::from(symbol >> 4), u32::from(symbol & 15)) {
            (_, size) if is_dc => Self { size, advance: (BLOCK_PLACES - LAST) as u32, skip: 0 },
            (..15, 0) => Self { size: 0, advance: 1, skip: LAST as u32 },
            (zeros, size) => Self { size, advance: zeros + 1, skip: 0 },
        }
    }
}

/// The `len` low `bits` that stand for a symbol.
#[derive(Clone, Copy)]
pub(crate) struct Word {
    pub(crate) bits: u32,
    pub(crate) len: u32,
    pub(crate) symbol: Symbol,
}

/// A canonical Huffman code.
#[derive(Clone, Copy, Default)]
pub(crate) struct Code {
    is_dc: bool,
    /// The first 16 bits that are past all words up to each length, indexed by that length less one.
    limits: [u16; 16],
    /// What turns a word into its index in `symbols`, indexed by the word's length less one.
    offsets: [u32; 16],
    symbols: [[u8; 16]; 16],
}

/// A [`Code`] as a device reads it.
#[derive(Clone, Copy, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct CodeTable {
    limits: [u16; 16],
    offsets: [u8; 16],
    symbols: [[u8; 16]; 16],
}

impl Code {
    /// Builds the code, or returns `None` where libjpeg-turbo refuses it.
    pub(crate) fn new(stored: StoredCode) -> Option<Self> {
        let mut code = Self { is_dc: stored.is_dc, ..Self::default() };
        code.symbols.as_flattened_mut().get_mut(..stored.symbols.len())?.copy_from_slice(stored.symbols);
        let (mut next_word, mut index) = (0_u32, 0_u32);
        for (n, &count) in stored.counts.iter().enumerate() {
            code.offsets[n] = index.wrapping_sub(next_word);
            (next_word, index) = (next_word + u32::from(count), index + u32::from(count));
            // No word may be all ones.
            code.limits[n] = (next_word << (15 - n)).try_into().ok()?;
            next_word <<= 1;
        }
        (!stored.is_dc || stored.symbols.iter().all(|&size| size < 16)).then_some(code)
    }

    pub(crate) fn table(&self) -> CodeTable {
        CodeTable {
            limits: self.limits,
            offsets: self.offsets.map(|offset| offset as u8),
            symbols: self.symbols,
        }
    }

    fn word(&self, bits: u32, len: u32) -> Word {
        let index = bits.wrapping_add(self.offsets[len as usize - 1]) as u8;
        Word { bits, len, symbol: Symbol::new(self.symbols.as_flattened()[usize::from(index)], self.is_dc) }
    }

    /// Returns the words of up to `longest` bits, from the shortest.
    pub(crate) fn words(&self, longest: u32) -> impl Iterator<Item = Word> {
        let starts = std::iter::once(0).chain(self.limits);
        (1..=longest).zip(starts.zip(self.limits)).flat_map(move |(len, (start, limit))| {
            (start >> (16 - len)..limit >> (16 - len)).map(move |bits| self.word(bits.into(), len))
        })
    }

    /// Returns the word that `next` begins with, if any.
    pub(crate) fn look_up(&self, next: u16) -> Option<Word> {
        let len = 1 + u32::from(self.limits.iter().map(|&limit| u16::from(limit <= next)).sum::<u16>());
        (len <= 16).then(|| self.word(u32::from(next) >> (16 - len), len))
    }
}
