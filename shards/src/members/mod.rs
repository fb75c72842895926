//! The rules by which members become samples, as far as `open` and `stream` share them.

mod filter;

use std::path::Path;
use std::sync::Arc;

pub(crate) use filter::Filter;
pub use filter::Selector;

use tarfeed_base::error::{Error, Result, quoted};

/// The most faults of one shard that are warned of. The rest are only counted.
const MAX_WARNINGS: u64 = 10;
const MAX_FAULTS_KEPT: usize = 10_000;

/// What decides whether a fault of one shard is passed over, and tells the user if so.
pub(crate) struct DamagePolicy {
    shard: Arc<Path>,
    is_skipped: bool,
    count: u64,
    faults: Vec<Error>,
}

impl DamagePolicy {
    pub(crate) fn new(shard: Arc<Path>, is_skipped: bool) -> Self {
        Self { shard, is_skipped, count: 0, faults: Vec::new() }
    }

    /// Gives the error back, unless it is to be passed over. `lost` completes "skipped ...".
    pub(crate) fn pass_over(&mut self, error: Error, lost: &str) -> Result<()> {
        let error = error.in_shard(&self.shard);
        if !(self.is_skipped && error.is_damage()) {
            return Err(error);
        }
        self.count += 1;
        if self.count <= MAX_WARNINGS {
            tracing::warn!("skipped {lost}: {error}");
        }
        if self.faults.len() < MAX_FAULTS_KEPT {
            self.faults.push(error);
        }
        Ok(())
    }

    /// Passes over the rest of the shard or gives the error back, for a fault that reading cannot get past.
    pub(crate) fn give_up(&mut self, error: Error) -> Result<()> {
        self.pass_over(error, "the rest of a shard")
    }

    pub(crate) fn into_faults(mut self) -> Vec<Error> {
        std::mem::take(&mut self.faults)
    }
}

impl Drop for DamagePolicy {
    fn drop(&mut self) {
        if self.count > MAX_WARNINGS {
            tracing::warn!("skipped {} damaged parts of shard {:?} in all", self.count, self.shard);
        }
    }
}

pub(crate) fn repeated(key: &[u8], path: &[u8]) -> Error {
    let cause = format!("member {} repeats a field that the sample already has", quoted(path));
    Error::bad_shard(cause, "write the shard again with a key of its own for each sample").in_sample(key)
}

pub(crate) fn warn_of_missing_end(shard: &Path, samples: u64) {
    tracing::warn!(
        "shard {shard:?} has no end-of-archive blocks, so it may have been cut short; \
         check that it should have {samples} samples"
    );
}
