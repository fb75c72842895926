//! Merges the ranges that a round needs into few requests.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use tarfeed_remote::RequestLimiter;
use tarfeed_shards::coalesce::Coalescing;
use tarfeed_shards::shard::{RangeRequest, Remote};

/// A member that an item needs.
pub(super) struct WantedRange {
    pub(super) shard: Arc<Remote>,
    pub(super) range: Range<u64>,
    pub(super) item: usize,
}

/// A shard's address, and an offset in it.
type RangeKey = (usize, u64);

impl WantedRange {
    fn key(&self) -> RangeKey {
        (Arc::as_ptr(&self.shard) as usize, self.range.start)
    }
}

#[derive(Default)]
pub(super) struct Requests {
    limiter: RequestLimiter,
    /// The range requests that items still hold, by their starts. What one has fetched in passing may be wanted next.
    live: BTreeMap<RangeKey, Weak<RangeRequest>>,
    /// How many there were when the dead ones were last removed.
    swept_len: usize,
}

impl Requests {
    /// Calls `give` with each wanted range's item, and a request that holds the range. Returns how many bytes of
    /// the new requests were not wanted. Items from the number `later` on only join the requests of others.
    pub(super) fn coalesce(
        &mut self,
        mut wanted_ranges: Vec<WantedRange>,
        later: usize,
        mut give: impl FnMut(usize, &Arc<RangeRequest>),
    ) -> u64 {
        if self.live.len() > 2 * self.swept_len {
            self.live.retain(|_, request| request.strong_count() > 0);
            self.swept_len = self.live.len();
        }
        wanted_ranges
            .retain(|wanted| self.holder(wanted).inspect(|request| give(wanted.item, request)).is_none());
        wanted_ranges.sort_by_key(WantedRange::key);

        let (mut groups, mut rest) = (Vec::new(), &wanted_ranges[..]);
        while let Some(first) = rest.first() {
            let mut range = first.range.clone();
            let joins = |wanted: &&WantedRange| {
                Arc::ptr_eq(&wanted.shard, &first.shard)
                    && !self.has_start_in(wanted, range.end)
                    && Coalescing::REMOTE.join(&mut range, &wanted.range)
            };
            let group;
            (group, rest) = rest.split_at(1 + rest[1..].iter().take_while(joins).count());
            groups.extend(group.iter().any(|wanted| wanted.item < later).then_some((range, group)));
        }

        // What is needed first is asked for first.
        groups.sort_by_cached_key(|(_, group)| group.iter().map(|wanted| wanted.item).min());
        let len = |range: &Range<u64>| range.end - range.start;
        let fetched: u64 = groups.iter().map(|(range, _)| len(range)).sum();
        let used: u64 = groups.iter().flat_map(|(_, group)| *group).map(|wanted| len(&wanted.range)).sum();
        for (range, group) in groups {
            let request = RangeRequest::start(&self.limiter, &group[0].shard, range);
            self.live.insert(group[0].key(), Arc::downgrade(&request));
            group.iter().for_each(|wanted| give(wanted.item, &request));
        }
        fetched.saturating_sub(used)
    }

    fn holder(&self, wanted: &WantedRange) -> Option<Arc<RangeRequest>> {
        let (shard, start) = wanted.key();
        let near = (shard, start.saturating_sub(Coalescing::REMOTE.max_len))..=(shard, start);
        let nearest = self.live.range(near).rev().find_map(|(_, request)| request.upgrade());
        nearest.filter(|request| request.holds(&wanted.shard, &wanted.range))
    }

    /// Returns whether the gap from `from` up to the wanted range holds bytes that are here already.
    fn has_start_in(&self, wanted: &WantedRange, from: u64) -> bool {
        let (shard, start) = wanted.key();
        from < start
            && self.live.range((shard, from)..(shard, start)).any(|(_, request)| request.strong_count() > 0)
    }
}
