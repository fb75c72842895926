//! Reads remote shards for programs that ask for little at a time, in an order that nobody knows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tarfeed_remote::Lane;

use super::{Piece, Remote, changed};
use crate::coalesce::Coalescing;
use crate::tar::Extent;
use tarfeed_base::error::Result;
use tarfeed_base::sync::Unpoisoned;

const LARGEST_PIECE: u64 = Coalescing::REMOTE.max_len;
const MOST_BYTES: u64 = 32 << 20;
const MOST_PIECES: usize = 256;

/// The last pieces that were fetched, with the one used last in front.
#[derive(Default)]
pub(super) struct Recent {
    lane: Lane,
    pieces: Mutex<VecDeque<Arc<Piece>>>,
}

impl Recent {
    /// `range` is within the member. One that is small is fetched whole, and goes through the cache.
    pub(super) fn read(
        &self,
        shard: &Arc<Remote>,
        (member, extent): (usize, Extent),
        range: Range<u64>,
    ) -> Result<Vec<u8>> {
        let excerpt = match extent.size {
            ..=LARGEST_PIECE => {
                shard.member(member, extent, || self.piece(shard, extent.with_header()).wait())
            }
            _ => self.piece(shard, range.clone()).wait(),
        };
        excerpt?.part(&range).map(<[u8]>::to_vec).ok_or_else(changed)
    }

    /// A read that goes on from an earlier one fetches twice as much as that did.
    fn piece(&self, shard: &Arc<Remote>, range: Range<u64>) -> Arc<Piece> {
        let len = |piece: &Arc<Piece>| piece.range.end - piece.range.start;
        let mut pieces = self.pieces.lock().unpoisoned();
        let found = pieces.iter().position(|piece| piece.holds(shard, &range));
        let piece = found.and_then(|at| pieces.remove(at)).unwrap_or_else(|| {
            let leads_here = |piece: &&Arc<Piece>| {
                piece.is_of(shard)
                    && piece.range.start <= range.start
                    && Coalescing::REMOTE.are_near(&piece.range, &range)
            };
            let wanted =
                pieces.iter().find(leads_here).map_or(0, |piece| (2 * len(piece)).min(LARGEST_PIECE));
            Piece::start(
                &self.lane,
                shard,
                range.start..(range.start + wanted).min(shard.stamp.size()).max(range.end),
            )
        });
        pieces.push_front(piece.clone());
        let totals =
            pieces.iter().scan(0, |total, piece| Some(std::mem::replace(total, *total + len(piece))));
        let kept = totals.take_while(|&before| before < MOST_BYTES).count();
        pieces.truncate(kept.min(MOST_PIECES));
        piece
    }
}
