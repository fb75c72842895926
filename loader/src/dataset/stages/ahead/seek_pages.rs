//! Fetches the seek points of remote shards in pages, since a request for each picture's would cost what they save.
//!
//! Pages pay where neighbours in a shard come close together in the order. Elsewhere a budget keeps the waste small,
//! and pictures go without.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use tarfeed_remote::RequestLimiter;

use crate::dataset::stages::Projection;
use tarfeed_shards::shard::{RangeRequest, Shard};

const PAGE_BYTES: u64 = 128 << 10;
/// How far a page goes on past its end, so that it holds all the points that begin in it, unless a picture is large.
const OVERLAP: u64 = 8 << 10;
/// The most pages that are kept: enough for the open windows of a window shuffle on one rank.
const MAX_PAGES: usize = 1024;
/// How many bytes of pages may be fetched for each byte of points that was asked for.
const MAX_WASTE: u64 = 2;
/// The same at the start of a run, until as many pages have been fetched as are kept. Every window then opens at once.
const MAX_FIRST_WASTE: u64 = 64;

/// The index's address, and the page's number.
type Key = (usize, u64);

pub(super) struct SeekPages {
    limiter: RequestLimiter,
    pages: HashMap<Key, Arc<RangeRequest>>,
    oldest_first: VecDeque<Key>,
    /// Bytes that may still be fetched.
    budget: u64,
}

impl Default for SeekPages {
    fn default() -> Self {
        let (limiter, pages, oldest_first) = Default::default();
        Self { limiter, pages, oldest_first, budget: 4 * PAGE_BYTES }
    }
}

impl SeekPages {
    /// Returns a range request for the page of a remote shard's index that holds a member's seek points.
    pub(super) fn get(
        &mut self,
        shard: &Shard,
        member: usize,
        projection: &Projection,
    ) -> Option<Arc<RangeRequest>> {
        let (index, all) = shard.remote_index().zip(shard.index.all_seek_points())?;
        let points = shard.seek_points(member, projection)?;
        let waste = if self.pages.len() < MAX_PAGES { MAX_FIRST_WASTE } else { MAX_WASTE };
        self.budget = (self.budget + (points.end - points.start) * waste).min(MAX_PAGES as u64 * PAGE_BYTES);
        let number = (points.start - all.start) / PAGE_BYTES;
        let key = (Arc::as_ptr(index) as usize, number);
        if let Some(page) = self.pages.get(&key).filter(|page| page.holds(index, &points)) {
            return Some(page.clone());
        }
        let start = all.start + number * PAGE_BYTES;
        let end = start.saturating_add(PAGE_BYTES + OVERLAP).clamp(points.end, all.end);
        self.budget = self.budget.checked_sub(end - start)?;
        let page = RangeRequest::start(&self.limiter, index, start..end);
        // A page that had to grow serves few pictures, and would take more than its share of memory.
        if end - start <= PAGE_BYTES + OVERLAP && self.pages.insert(key, page.clone()).is_none() {
            self.oldest_first.push_back(key);
            if self.oldest_first.len() > MAX_PAGES {
                self.oldest_first.pop_front().and_then(|oldest| self.pages.remove(&oldest));
            }
        }
        Some(page)
    }
}
