//! Looks ahead in a run's order, and asks servers for the bytes that are coming.
//!
//! Items are planned in rounds, so that neighbours in a shard share a request even if they are far apart in the
//! order. A request also takes in the neighbours that are wanted soon after its round, and so a whole window of a
//! shuffle.
//! Invariant: the items come out as they went in. One that was not planned is fetched by its worker.

mod openers;
mod requests;
mod seek_pages;

use std::collections::VecDeque;
use std::sync::Arc;

use openers::Openers;
use requests::{Requests, WantedRange};
use seek_pages::SeekPages;

use super::pipeline::StoredPart;
use super::{Item, Pipeline};
use crate::dataset::ItemIter;
use tarfeed_base::error::{Error, Result};

/// The smallest round. A round is as large as all that was taken before it, within these limits, so a peek fetches
/// little. The next one is planned when no more than its size is left.
const MIN_ROUND_BYTES: u64 = 4 << 20;
const MAX_ROUND_BYTES: u64 = 64 << 20;
const MAX_ROUND_ITEMS: usize = 16_384;
/// How far beyond the planned items their shards are opened.
const LOOKAHEAD_ITEMS: usize = 1024;

/// Starts range requests for the remote items that are coming, and hands the items on in order.
pub(crate) struct ReadAhead {
    pipeline: Arc<Pipeline>,
    planned: Queue,
    /// The items after the planned ones, whose shards are being opened.
    lookahead: Queue,
    /// The input's error, which comes after those items.
    failure: Option<Error>,
    taken_bytes: u64,
    /// What the last round fetched in passing, for each member. It takes up memory too.
    gap_bytes: u64,
    requests: Requests,
    seek_pages: SeekPages,
    openers: Openers,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Item>,
    bytes: u64,
}

impl Queue {
    fn push(&mut self, item: Item) {
        self.bytes += item.size;
        self.items.push_back(item);
    }

    fn pop(&mut self) -> Option<Item> {
        self.items.pop_front().inspect(|item| self.bytes -= item.size)
    }
}

impl ReadAhead {
    /// Returns a read-ahead for the pipeline, or `None` if no item can be remote.
    pub(crate) fn new(pipeline: &Arc<Pipeline>) -> Option<Self> {
        pipeline.is_remote().then(|| {
            let (planned, lookahead, requests, seek_pages, openers) = Default::default();
            Self {
                pipeline: pipeline.clone(),
                planned,
                lookahead,
                failure: None,
                taken_bytes: 0,
                gap_bytes: 0,
                requests,
                seek_pages,
                openers,
            }
        })
    }

    /// Wraps an item iterator in a read-ahead. The first `unwanted` items will be thrown away, and nothing is
    /// fetched for them.
    pub(crate) fn over(pipeline: &Arc<Pipeline>, item_iter: ItemIter, mut unwanted: u64) -> ItemIter {
        let Some(mut ahead) = Self::new(pipeline) else { return item_iter };
        let mut item_iter = item_iter.fuse();
        Box::new(std::iter::from_fn(move || match unwanted.checked_sub(1) {
            Some(left) => item_iter.next().inspect(|_| unwanted = left),
            None => ahead.next(&mut item_iter),
        }))
    }

    /// Drops the items that it has taken from its input and not given out.
    pub(crate) fn forget(&mut self) {
        (self.planned, self.lookahead, self.failure) = Default::default();
    }

    pub(crate) fn next(&mut self, input: &mut impl Iterator<Item = Result<Item>>) -> Option<Result<Item>> {
        if self.planned.items.is_empty() && self.lookahead.items.is_empty() && self.failure.is_none() {
            // The input may be slow, so it is read ahead only for the sake of remote items.
            match input.next()? {
                Ok(item) if !self.pipeline.remote(&item).is_empty() => self.look_at(item),
                other => return Some(other),
            }
        }
        let round = self.taken_bytes.clamp(MIN_ROUND_BYTES, MAX_ROUND_BYTES);
        if self.planned.bytes <= round && self.planned.items.len() <= MAX_ROUND_ITEMS {
            self.plan(input, round);
        }
        let item = self.planned.pop().inspect(|item| self.taken_bytes += item.size);
        item.map(Ok).or_else(|| self.failure.take().map(Err))
    }

    fn look_at(&mut self, item: Item) {
        for (shards, place, _) in self.pipeline.remote(&item) {
            self.openers.ask(shards, place.shard);
        }
        self.lookahead.push(item);
    }

    fn look_further(&mut self, input: &mut impl Iterator<Item = Result<Item>>) {
        while self.lookahead.items.len() < LOOKAHEAD_ITEMS
            && self.lookahead.bytes < MAX_ROUND_BYTES
            && self.failure.is_none()
        {
            match input.next() {
                Some(Ok(item)) => self.look_at(item),
                Some(Err(error)) => self.failure = Some(error),
                None => break,
            }
        }
    }

    /// Plans a round and starts its requests. A shard that is not open yet ends the round, unless there is nothing
    /// else to hand on.
    fn plan(&mut self, input: &mut impl Iterator<Item = Result<Item>>, round: u64) {
        let (pipeline, mut wanted_ranges) = (self.pipeline.clone(), Vec::new());
        let (most_bytes, most_items) =
            (self.planned.bytes + round, self.planned.items.len() + MAX_ROUND_ITEMS);
        while self.planned.bytes < most_bytes && self.planned.items.len() < most_items {
            self.look_further(input);
            let Some(front) = self.lookahead.items.front() else { break };
            let (mut size, mut requests) = (front.size, Vec::new());
            let parts = pipeline.remote(front);
            let is_closed = |(shards, place, _): &StoredPart| shards.list[place.shard].get().is_none();
            if !self.planned.items.is_empty() && parts.iter().any(is_closed) {
                break;
            }
            for (shards, place, projection) in parts {
                // If this fails, so will the worker, which can report it.
                let shard = shards.shard(place.shard).ok();
                let shard = shard.as_deref();
                let members = shard.into_iter().flat_map(|shard| shard.needed(place.sample, projection));
                for (member, extent) in members {
                    let (range, item) = (extent.with_header(), self.planned.items.len());
                    size += range.end - range.start + self.gap_bytes;
                    if let Some(shard) =
                        shard.and_then(|it| it.ranged()).filter(|it| !it.has_cached(member, extent))
                    {
                        wanted_ranges.push(WantedRange { shard: shard.clone(), range, item });
                    }
                    requests.extend(shard.and_then(|shard| self.seek_pages.get(shard, member, projection)));
                }
            }
            self.lookahead.pop().into_iter().for_each(|item| {
                requests.extend(item.requests);
                self.planned.push(Item { size, requests: std::mem::take(&mut requests), ..item })
            });
        }
        let members = wanted_ranges.len() as u64;
        // The first round asks for no more than it needs, so that a peek fetches little.
        if self.taken_bytes >= MIN_ROUND_BYTES {
            self.look_further(input);
            self.add_later_ranges(&mut wanted_ranges);
        }
        let (planned, later) = (self.planned.items.len(), &mut self.lookahead.items);
        let gaps = self.requests.coalesce(wanted_ranges, planned, |item, request| {
            let item =
                if item < planned { &mut self.planned.items[item] } else { &mut later[item - planned] };
            let requests = &mut item.requests;
            if !requests.last().is_some_and(|last| Arc::ptr_eq(last, request)) {
                requests.push(request.clone());
            }
        });
        self.gap_bytes = gaps.checked_div(members).unwrap_or(0);
    }

    /// Adds what the items after the planned ones need of open shards, up to the size of the largest round.
    fn add_later_ranges(&self, wanted_ranges: &mut Vec<WantedRange>) {
        let mut bytes = 0;
        for (item, later) in (self.planned.items.len()..).zip(&self.lookahead.items) {
            for (shards, place, projection) in self.pipeline.remote(later) {
                let Some(shard) = shards.list[place.shard].get() else { continue };
                for (member, extent) in shard.needed(place.sample, projection) {
                    bytes += extent.size + self.gap_bytes;
                    if bytes > MAX_ROUND_BYTES {
                        return;
                    }
                    if let Some(shard) = shard.ranged().filter(|it| !it.has_cached(member, extent)) {
                        wanted_ranges.push(WantedRange {
                            shard: shard.clone(),
                            range: extent.with_header(),
                            item,
                        });
                    }
                }
            }
        }
    }
}
