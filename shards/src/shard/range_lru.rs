//! Reads remote shards for programs that ask for little at a time, in an order that nobody knows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tarfeed_remote::RequestLimiter;

use super::byte_source::ByteSource;
use super::{RangeRequest, Remote, changed};
use crate::coalesce::Coalescing;
use crate::tar::Extent;
use tarfeed_base::error::Result;
use tarfeed_base::sync::Unpoisoned;

const MAX_REQUEST_BYTES: u64 = Coalescing::REMOTE.max_len;
const MAX_BYTES: u64 = 32 << 20;
const MAX_REQUESTS: usize = 256;

/// The latest range requests, with the one used last in front.
#[derive(Default)]
pub(super) struct RangeLru {
    limiter: RequestLimiter,
    requests: Mutex<VecDeque<Arc<RangeRequest>>>,
}

/// The bytes of one remote member with its header. A small member is fetched whole, and goes through the cache.
struct RemoteMember<'a> {
    lru: &'a RangeLru,
    shard: &'a Arc<Remote>,
    number: usize,
    extent: Extent,
}

impl ByteSource for RemoteMember<'_> {
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let &Self { lru, shard, number, extent } = self;
        let bytes = match extent.size {
            ..=MAX_REQUEST_BYTES => {
                shard.member(number, extent, || lru.request(shard, extent.with_header()).wait())
            }
            _ => lru.request(shard, range.clone()).wait(),
        };
        bytes?.part(&range).map(<[u8]>::to_vec).ok_or_else(changed)
    }
}

impl RangeLru {
    /// Returns a source for the ranges within one member.
    pub(super) fn member<'a>(
        &'a self,
        shard: &'a Arc<Remote>,
        number: usize,
        extent: Extent,
    ) -> impl ByteSource + 'a {
        RemoteMember { lru: self, shard, number, extent }
    }

    /// Returns a request that holds `range`, which is started if need be. A read that goes on from an earlier one
    /// fetches twice as much as that did.
    fn request(&self, shard: &Arc<Remote>, range: Range<u64>) -> Arc<RangeRequest> {
        let len = |request: &Arc<RangeRequest>| request.range.end - request.range.start;
        let mut requests = self.requests.lock().unpoisoned();
        let found = requests.iter().position(|request| request.holds(shard, &range));
        let request = found.and_then(|at| requests.remove(at)).unwrap_or_else(|| {
            let leads_here = |request: &&Arc<RangeRequest>| {
                request.is_of(shard)
                    && request.range.start <= range.start
                    && Coalescing::REMOTE.are_near(&request.range, &range)
            };
            let wanted = requests
                .iter()
                .find(leads_here)
                .map_or(0, |request| (2 * len(request)).min(MAX_REQUEST_BYTES));
            RangeRequest::start(
                &self.limiter,
                shard,
                range.start..(range.start + wanted).min(shard.file_version.size()).max(range.end),
            )
        });
        requests.push_front(request.clone());
        let totals =
            requests.iter().scan(0, |total, request| Some(std::mem::replace(total, *total + len(request))));
        let cached = totals.take_while(|&before| before < MAX_BYTES).count();
        requests.truncate(cached.min(MAX_REQUESTS));
        request
    }
}
