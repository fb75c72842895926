//! What is done to each sample between its shard and its batch, a chunk of samples at a time.
//!
//! - `chain` is a source with its stages, and `pipeline` runs the chains of a dataset for one consumer.
//! - `projection` says which members have to be read, and `ahead` fetches those of remote shards early.
//! - `decode`, `rename`, `associate`, `join` and `sample_cache` are stages, and `key_owners` finds repeated keys.
//! - `table` and `packed` are sources that are not shards.

mod ahead;
mod associate;
mod chain;
mod decode;
mod join;
mod key_owners;
mod packed;
mod pipeline;
mod projection;
mod rename;
mod sample_cache;
mod table;

use std::sync::Arc;

pub(crate) use ahead::ReadAhead;
pub(crate) use associate::Associate;
pub(crate) use chain::{Body, Item, Origin, StageChain};
pub use decode::Decode;
pub(crate) use decode::PictureUse;
pub(crate) use join::{Join, shared_key};
pub(crate) use key_owners::{KEYS_CHECKED, KeyOwners};
pub(crate) use packed::{Packed, PackedField};
use pipeline::Io;
pub(crate) use pipeline::Pipeline;
pub(crate) use projection::Projection;
pub(crate) use rename::{Rename, matches};
pub(crate) use sample_cache::SampleCache;
pub use table::{Cells, Table};
use xxhash_rust::xxh3::xxh3_64;

use tarfeed_base::call_lock::{CallLock, CallLocks, Function};
use tarfeed_base::error::{Error, Result, guarded};
use tarfeed_base::random::{RngDomain, SampleSeed};
use tarfeed_base::value::{Sample, SampleField, Value};
use tarfeed_shards::shard::RangeRequest;

pub(crate) type MapFunction = Function<dyn Fn(Sample) -> Result<Sample> + Send + Sync>;
pub(crate) type Predicate = Function<dyn Fn(&Sample) -> Result<bool> + Send + Sync>;

/// One operation that is applied to each sample.
#[derive(Clone)]
pub(crate) enum Stage {
    Decode(Decode),
    /// The user's function, with the number of maps before it, which keeps their seeds apart.
    Map(Arc<MapFunction>, u64),
    Rename(Arc<Rename>),
    /// A look-up by key, with the identity of its chain's origin.
    Associate(Arc<Associate>, u64),
    Join(Arc<Join>),
    Trace(Arc<str>),
    /// Keeps each result by its number in the origin.
    Cache(Arc<SampleCache>),
    /// Copies what a stream's cache holds, so that later stages and the caller cannot change it.
    Copy,
}

impl Stage {
    /// Returns whether it takes in every field, decoded in full.
    pub(crate) fn sees_all(&self) -> bool {
        matches!(self, Self::Map(..) | Self::Cache(_))
    }
}

/// A sample's number in its origin, and its stored size.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    number: u64,
    size: u64,
}

/// One sample on its way through the stages.
struct InFlightSample {
    sample: Result<Sample>,
    stored: Stored,
    sample_seed: Option<SampleSeed>,
    /// What has been asked of a server for the other samples that it is made of.
    requests: Vec<Arc<RangeRequest>>,
    /// The first step that it has yet to take: 0 fetches a row, and `n + 1` is stage `n`.
    step: usize,
}

/// Samples in flight that are at the same stage.
pub(crate) struct Chunk<'a, 'b> {
    all_in_flight: Vec<&'a mut InFlightSample>,
    /// Says whether the work is still wanted, which is false once it has been cancelled.
    is_wanted: &'b dyn Fn() -> bool,
    /// The reader's own lock on the user's functions.
    turn: &'b CallLock,
}

impl Chunk<'_, '_> {
    /// Applies `step` to each sample that is still good.
    fn each(&mut self, mut step: impl FnMut(&mut Sample, Stored, Option<SampleSeed>) -> Result<()>) {
        for InFlightSample { sample: outcome, stored, sample_seed, .. } in
            self.all_in_flight.iter_mut().map(|it| &mut **it)
        {
            let Ok(sample) = outcome else { continue };
            let done = if (self.is_wanted)() {
                guarded(|| step(sample, *stored, *sample_seed))
            } else {
                Err(Error::stopped())
            };
            if let Err(error) = done {
                *outcome = Err(sample.locate(error));
            }
        }
    }

    /// As [`Chunk::each`], for a step that runs the user's code on samples for which `needs_user` holds.
    pub(crate) fn each_calling(
        &mut self,
        locks: &CallLocks,
        needs_user: impl Fn(&Sample) -> bool,
        step: impl FnMut(&mut Sample, Stored, Option<SampleSeed>) -> Result<()>,
    ) {
        if !self.all_in_flight.iter().any(|in_flight| in_flight.sample.as_ref().is_ok_and(&needs_user)) {
            return self.each(step);
        }
        if let Err(error) = locks.during(Some(self.turn), self.is_wanted, || self.each(step)) {
            self.each(|_, _, _| Err(error.clone()));
        }
    }

    /// As [`Chunk::each`], for a step that touches the foreign values in a sample.
    fn each_touching(&mut self, mut step: impl FnMut(&mut Sample, Stored) -> Result<()>) {
        self.each_calling(&CallLocks::default(), Sample::has_foreign, |sample, stored, _| {
            step(sample, stored)
        });
    }

    /// Turns the foreign values of the fields that are `wanted` into native ones.
    pub(crate) fn make_native(&mut self, wanted: impl Fn(&str) -> bool) {
        let is_due = |entry: &SampleField| matches!(entry.value, Value::Foreign(_)) && wanted(&entry.name);
        self.each_calling(
            &CallLocks::default(),
            |sample| sample.entries.iter().any(is_due),
            |sample, _, _| {
                for entry in sample.entries.iter_mut().filter(|entry| is_due(entry)) {
                    if let Value::Foreign(object) = &entry.value {
                        entry.value = object.to_native().map_err(|error| error.in_field(&entry.name))?;
                    }
                }
                Ok(())
            },
        );
    }

    /// Says of each sample whether `keep` refuses it. One that is bad is not refused.
    pub(crate) fn refused_by(&mut self, keep: &Predicate) -> Vec<bool> {
        let mut answers = Vec::new();
        self.each_calling(
            &keep.locks,
            |_| true,
            |sample, _, _| (keep.call)(sample).map(|is_kept| answers.push(is_kept)),
        );
        let mut answers = answers.into_iter();
        self.all_in_flight
            .iter()
            .map(|in_flight| in_flight.sample.is_ok() && answers.next() == Some(false))
            .collect()
    }

    /// Applies stage `number` of `stages`. `ends_in_specs` says that nothing but specs sees the result.
    fn apply(&mut self, stages: &[Stage], number: usize, ends_in_specs: bool) {
        let later = &stages[number..];
        match &stages[number] {
            Stage::Decode(decode) => decode.apply(self, ends_in_specs && !later.iter().any(Stage::sees_all)),
            Stage::Rename(rename) => self.each(|sample, _, _| rename.apply(sample)),
            Stage::Map(map, maps_before) => self.each_calling(
                &map.locks,
                |_| true,
                |sample, Stored { number, .. }, sample_seed| {
                    // What a cache keeps must not depend on where in a run it was first needed.
                    let is_cached = later.iter().any(|stage| matches!(stage, Stage::Cache(_)));
                    let sample_seed = if is_cached {
                        Some(SampleSeed([0, xxh3_64(sample.key.as_encoded_bytes()), number]))
                    } else {
                        sample_seed
                    };
                    let seed = sample_seed.map(|sample_seed| {
                        (sample_seed.random(RngDomain::MapSeed, *maps_before).bits() >> 32) as u32
                    });
                    apply_map(map, sample, seed)
                },
            ),
            Stage::Associate(associate, origin) => {
                self.each_calling(
                    &associate.look_up.locks,
                    |_| true,
                    |sample, _, _| associate.apply(sample, *origin),
                );
            }
            // The pipeline does this itself, since it has more to read.
            Stage::Join(_) => {}
            Stage::Trace(label) => self.each_touching(|sample, _| {
                tracing::warn!("{label}: {sample:?}");
                Ok(())
            }),
            Stage::Cache(cache) => self.each_touching(|sample, stored| {
                sample.independent().map(|copy| cache.put(stored.number, (copy, stored.size)))
            }),
            Stage::Copy => self.each_touching(|sample, _| sample.independent().map(|copy| *sample = copy)),
        }
    }
}

/// Calls the function, and gives its result back what the sample knew of its origin.
fn apply_map(map: &MapFunction, sample: &mut Sample, seed: Option<u32>) -> Result<()> {
    let entries = std::mem::take(&mut sample.entries);
    let has_more_than_bytes = |entry: &&SampleField| matches!(&entry.value, Value::Bytes(bytes) if entry.stored_as.is_some() || bytes.seek_points().is_some());
    let files: Vec<SampleField> = entries.iter().filter(has_more_than_bytes).cloned().collect();
    let mut mapped = (map.call)(Sample { entries, seed, ..sample.clone() })?;
    for new in &mut mapped.entries {
        let Value::Bytes(after) = &mut new.value else { continue };
        for old in &files {
            let Value::Bytes(before) = &old.value else { continue };
            after.adopt_seek_points(before);
            // Bytes that the function has left alone are still of the format that their stored name says.
            if old.stored_as.is_some()
                && new.name == old.name
                && before.read(|before| after.read(|after| before == after))??
            {
                new.stored_as.clone_from(&old.stored_as);
            }
        }
    }
    sample.has_new_key |= mapped.key != sample.key;
    (sample.key, sample.url, sample.entries) = (mapped.key, mapped.url.or(sample.url.take()), mapped.entries);
    Ok(())
}
