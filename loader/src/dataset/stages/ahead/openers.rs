//! Threads that open shards before their samples are needed.

use std::collections::HashMap;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::threads;
use tarfeed_shards::shard::Shards;

type Request = (Arc<Shards>, usize);

/// A pool of threads that open shards. Dropping it stops its threads, which end by themselves.
pub(super) struct Openers {
    requests: (Sender<Request>, Receiver<Request>),
    /// The pass in which each shard was last asked for, by the address of its list and its number.
    asked: HashMap<(usize, usize), u64>,
    threads: usize,
    stop: CancellationToken,
}

impl Default for Openers {
    fn default() -> Self {
        Self {
            requests: crossbeam_channel::unbounded(),
            asked: HashMap::new(),
            threads: 0,
            stop: CancellationToken::default(),
        }
    }
}

impl Openers {
    /// Asks for a shard to be opened. A failure is left for whoever needs the shard to meet again.
    pub(super) fn ask(&mut self, shards: &Arc<Shards>, shard: usize) {
        let is_ready = shards.list[shard].get().is_some_and(|shard| shard.ranged().is_some());
        let pass = shards.passes();
        if is_ready || self.asked.insert((Arc::as_ptr(shards) as usize, shard), pass) == Some(pass) {
            return;
        }
        _ = self.requests.0.send((shards.clone(), shard));
        if self.threads < threads::FOR_NETWORK {
            self.threads += 1;
            let (requests, stop) = (self.requests.1.clone(), self.stop.clone());
            _ = threads::spawn("tarfeed-index", move || {
                let _watch = stop.enter();
                requests
                    .iter()
                    .take_while(|_| !stop.is_cancelled())
                    .for_each(|(shards, shard)| _ = shards.prepare(shard));
            });
        }
    }
}

impl Drop for Openers {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
