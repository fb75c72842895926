//! Merges the ranges that a round needs into few requests.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use tarfeed_remote::Lane;
use tarfeed_shards::coalesce::Coalescing;
use tarfeed_shards::shard::{Piece, Remote};

/// A member that an item needs.
pub(super) struct Wish {
    pub(super) shard: Arc<Remote>,
    pub(super) range: Range<u64>,
    pub(super) item: usize,
}

/// A shard's address, and an offset in it.
type Spot = (usize, u64);

impl Wish {
    fn spot(&self) -> Spot {
        (Arc::as_ptr(&self.shard) as usize, self.range.start)
    }
}

#[derive(Default)]
pub(super) struct Requests {
    lane: Lane,
    /// The pieces that items still hold, by their starts. What one has fetched in passing may be wanted next.
    live: BTreeMap<Spot, Weak<Piece>>,
    /// How many there were when the dead ones were last removed.
    swept_len: usize,
}

impl Requests {
    /// Calls `give` with each wish's item, and a piece that holds its range. Returns how many bytes of the new
    /// pieces no wish has asked for.
    pub(super) fn grant(&mut self, mut wishes: Vec<Wish>, mut give: impl FnMut(usize, &Arc<Piece>)) -> u64 {
        if self.live.len() > 2 * self.swept_len {
            self.live.retain(|_, piece| piece.strong_count() > 0);
            self.swept_len = self.live.len();
        }
        wishes.retain(|wish| self.holder(wish).inspect(|piece| give(wish.item, piece)).is_none());
        wishes.sort_by_key(Wish::spot);

        let (mut groups, mut rest) = (Vec::new(), &wishes[..]);
        while let Some(first) = rest.first() {
            let mut range = first.range.clone();
            let joins = |wish: &&Wish| {
                Arc::ptr_eq(&wish.shard, &first.shard)
                    && !self.has_start_in(wish, range.end)
                    && Coalescing::REMOTE.join(&mut range, &wish.range)
            };
            let group;
            (group, rest) = rest.split_at(1 + rest[1..].iter().take_while(joins).count());
            groups.push((range, group));
        }

        // What is needed first is asked for first.
        groups.sort_by_cached_key(|(_, group)| group.iter().map(|wish| wish.item).min());
        let len = |range: &Range<u64>| range.end - range.start;
        let fetched: u64 = groups.iter().map(|(range, _)| len(range)).sum();
        for (range, group) in groups {
            let piece = Piece::start(&self.lane, &group[0].shard, range);
            self.live.insert(group[0].spot(), Arc::downgrade(&piece));
            group.iter().for_each(|wish| give(wish.item, &piece));
        }
        fetched.saturating_sub(wishes.iter().map(|wish| len(&wish.range)).sum())
    }

    fn holder(&self, wish: &Wish) -> Option<Arc<Piece>> {
        let (shard, start) = wish.spot();
        let near = (shard, start.saturating_sub(Coalescing::REMOTE.max_len))..=(shard, start);
        let nearest = self.live.range(near).rev().find_map(|(_, piece)| piece.upgrade());
        nearest.filter(|piece| piece.holds(&wish.shard, &wish.range))
    }

    /// Whether the gap from `from` up to the wish holds bytes that are here already.
    fn has_start_in(&self, wish: &Wish, from: u64) -> bool {
        let (shard, start) = wish.spot();
        from < start
            && self.live.range((shard, from)..(shard, start)).any(|(_, piece)| piece.strong_count() > 0)
    }
}
