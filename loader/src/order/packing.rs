//! Which documents share each row of tokens. Saved states depend on it, as docs/formats.md spells out.

use std::collections::BTreeMap;
use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;
use zerocopy::IntoBytes;

use super::Permutation;
use tarfeed_base::error::Result;
use tarfeed_base::random::{Random, RngDomain, hash};
use tarfeed_base::room;

/// How many documents share one entry in the table of where they start.
const BLOCK: usize = 64;

/// The rows that documents of known lengths are packed into.
pub(crate) struct PackedRows {
    /// The tokens in a row.
    pub(crate) length: u32,
    lengths: Vec<u32>,
    /// The documents that have tokens, row after row.
    order: Vec<u32>,
    /// The others. They are dealt to the rows all the same, where their length is checked.
    empty: Vec<u32>,
    cuts: Cuts,
    /// A hash of all that decides the rows.
    pub(crate) hash: u64,
}

enum Cuts {
    /// Documents are whole. This has where each row starts in the order and then the end, and a shuffle of the rows.
    Whole(Vec<u32>, Permutation),
    /// Documents run on. This has the tokens before each block of the order, and then the total.
    Split(Vec<u64>),
}

/// The part of a document that is in one row.
pub(crate) struct Piece {
    pub(crate) document: u64,
    pub(crate) tokens: Range<usize>,
    /// The length of the whole document.
    pub(crate) whole: usize,
}

impl PackedRows {
    /// Packs fewer than 2^32 documents. Unless they are `split`, none may be longer than a row.
    pub(crate) fn new(lengths: Vec<u32>, length: u32, split: bool, seed: u64) -> Result<Self> {
        let numbers = (0..lengths.len() as u32).map(|number| (number, lengths[number as usize]));
        let empty = numbers.clone().filter(|&(_, len)| len == 0).map(|(number, _)| number).collect();
        let full = numbers.filter(|&(_, len)| len > 0).map(|(number, _)| number);
        let mut order = room::collected(lengths.len(), full)?;
        Random::new(RngDomain::Sequences, &[seed, 0]).shuffle(&mut order);
        let cuts = if split {
            let tokens = |block: &[u32]| block.iter().map(|&it| u64::from(lengths[it as usize])).sum::<u64>();
            let before = |total: &mut u64, block| Some(std::mem::replace(total, *total + tokens(block)));
            Cuts::Split(order.chunks(BLOCK).chain([&[][..]]).scan(0, before).collect())
        } else {
            let starts = first_fit_decreasing(&mut order, &lengths, length)?;
            let rows =
                Permutation::new(starts.len() as u64 - 1, Random::new(RngDomain::Sequences, &[seed, 1]));
            Cuts::Whole(starts, rows)
        };
        let hash = [length.into(), split.into(), seed].into_iter().fold(xxh3_64(lengths.as_bytes()), hash);
        Ok(Self { length, lengths, order, empty, cuts, hash })
    }

    pub(crate) fn len(&self) -> u64 {
        match &self.cuts {
            Cuts::Whole(starts, _) => starts.len() as u64 - 1,
            Cuts::Split(before) => before[before.len() - 1].div_ceil(self.length.into()),
        }
    }

    pub(crate) fn is_split(&self) -> bool {
        matches!(self.cuts, Cuts::Split(_))
    }

    /// Returns what a row holds, in order.
    pub(crate) fn pieces(&self, row: u64) -> Vec<Piece> {
        let whole = |&document: &u32| {
            let whole = self.lengths[document as usize] as usize;
            Piece { document: document.into(), tokens: 0..whole, whole }
        };
        let mut pieces = Vec::new();
        match &self.cuts {
            Cuts::Whole(starts, rows) => {
                let row = rows.get(row) as usize;
                pieces.extend(self.order[starts[row] as usize..starts[row + 1] as usize].iter().map(whole));
            }
            Cuts::Split(before) => {
                let block = before.partition_point(|&tokens| tokens <= row * u64::from(self.length)) - 1;
                let mut skipped = (row * u64::from(self.length) - before[block]) as usize;
                let (mut documents, mut room) =
                    (self.order[block * BLOCK..].iter().map(whole), self.length as usize);
                while let Some(piece) = documents.next().filter(|_| room > 0) {
                    let tokens = skipped.min(piece.whole)..(skipped + room).min(piece.whole);
                    (skipped, room) = (skipped - tokens.start, room - tokens.len());
                    pieces.extend((!tokens.is_empty()).then_some(Piece { tokens, ..piece }));
                }
            }
        }
        pieces.extend(self.empty.iter().skip(row as usize).step_by(self.len() as usize).map(whole));
        pieces
    }
}

/// Fills one row after another, each time with the longest document that still fits, and of equals with the first. It
/// puts `documents` in that order, and returns where each row starts and then the end.
fn first_fit_decreasing(documents: &mut [u32], lengths: &[u32], length: u32) -> Result<Vec<u32>> {
    let own_lengths = room::collected(documents.len(), documents.iter().map(|&it| lengths[it as usize]))?;
    let mut next = vec![0_u32; own_lengths.iter().max().map_or(0, |&longest| longest as usize + 1)];
    own_lengths.iter().for_each(|&len| next[len as usize] += 1);
    let (mut waiting, mut total) = (BTreeMap::new(), 0);
    for (count, len) in next.iter_mut().zip(0..).filter(|(count, _)| **count > 0) {
        waiting.insert(len, total..total + *count);
        total += std::mem::replace(count, total);
    }
    let mut sorted = room::collected(documents.len(), documents.iter().copied())?;
    for (&document, len) in documents.iter().zip(own_lengths) {
        sorted[next[len as usize] as usize] = document;
        next[len as usize] += 1;
    }

    let (mut starts, mut placed) = (vec![0], 0);
    while !waiting.is_empty() {
        let mut room = length;
        while let Some((&len, places)) = waiting.range_mut(..=room).next_back() {
            for place in places.take((room / len) as usize) {
                (documents[placed], placed, room) = (sorted[place as usize], placed + 1, room - len);
            }
            if Range::is_empty(places) {
                waiting.remove(&len);
            }
        }
        room::push(&mut starts, placed as u32)?;
    }
    Ok(starts)
}
