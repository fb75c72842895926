//! Takes items, which only say where a sample is, through their stages.

use std::sync::Arc;
use std::time::Duration;

use super::sample_cache::CachedSample;
use super::{Body, Chunk, InFlightSample, Item, Origin, Projection, Stage, StageChain, Stored};
use crate::dataset::Dataset;
use tarfeed_base::call_lock::CallLock;
use tarfeed_base::error::Result;
use tarfeed_base::value::Sample;
use tarfeed_shards::index::Index;
use tarfeed_shards::shard::{LocalRead, Place, Shards};

/// The size that a row is taken to have, so that rows share a task as small samples do.
const BYTES_OF_A_ROW: u64 = 2 << 10;

/// The ranges that have been planned for some items, and the time that has been spent in plain reads.
pub(crate) type Io<'a> = (&'a mut [LocalRead], &'a mut Duration);

/// A stored sample, and what is needed of it.
pub(super) type StoredPart<'a> = (&'a Arc<Shards>, Place, &'a Projection);

/// A dataset's stage chains, with what one consumer needs of them.
pub(crate) struct Pipeline {
    chains: Vec<PlannedChain>,
    is_for_specs: bool,
    /// The consumer's lock on the user's functions, which all its pipelines share.
    pub(crate) turn: Arc<CallLock>,
}

struct PlannedChain {
    chain: StageChain,
    /// What is needed of its origin.
    projection: Projection,
    /// The pipelines of the other datasets that its samples are made of, the last first.
    nested: Vec<Nested>,
}

#[derive(Clone)]
struct Nested {
    /// The step that reads it: 0 packs a row, and `n + 1` is stage `n`.
    step: usize,
    /// The address of the dataset, what is needed of it, and whether only specs see that.
    purpose: (usize, Projection, bool),
    pipeline: Arc<Pipeline>,
}

impl PlannedChain {
    /// The parts of a concat share the pipelines of what follows it, which are found in the chain `before`.
    fn new(
        chain: &StageChain,
        wanted: &Projection,
        is_for_specs: bool,
        turn: &Arc<CallLock>,
        before: Option<&Self>,
    ) -> Self {
        let nest = |step, data: &Dataset, projection: Projection, is_for_specs| {
            let purpose = (data.chains().as_ptr().addr(), projection, is_for_specs);
            let shared = before.and_then(|it| it.nested.iter().find(|nested| nested.purpose == purpose));
            let pipeline = shared.map_or_else(
                || data.pipeline(&purpose.1, is_for_specs, turn.clone()),
                |it| it.pipeline.clone(),
            );
            Nested { step, purpose, pipeline }
        };
        let (mut projection, mut nested, mut is_for_specs) = (wanted.clone(), Vec::new(), is_for_specs);
        for (number, stage) in chain.stages.iter().enumerate().rev() {
            if let Stage::Join(join) = stage {
                nested.push(nest(number + 1, &join.other, projection.clone(), is_for_specs));
            }
            (projection, is_for_specs) = (projection.before(stage), is_for_specs && !stage.sees_all());
        }
        if let Origin::Packed(packed) = &chain.origin {
            nested.push(nest(0, &packed.documents, packed.projection(), true));
        }
        Self { chain: chain.clone(), projection, nested }
    }

    fn pipeline_at(&self, step: usize) -> Option<&Pipeline> {
        self.nested.iter().find(|nested| nested.step == step).map(|nested| &*nested.pipeline)
    }

    /// Returns the last cache that holds the sample, as the step that follows it, and the sample.
    fn cached(&self, number: u64) -> Option<(usize, &CachedSample)> {
        self.chain.stages.iter().enumerate().rev().find_map(|(at, stage)| match stage {
            Stage::Cache(cache) => Some((at + 2, cache.get(number)?)),
            _ => None,
        })
    }
}

impl Pipeline {
    pub(crate) fn new(
        chains: &[StageChain],
        wanted: &Projection,
        is_for_specs: bool,
        turn: Arc<CallLock>,
    ) -> Self {
        let mut planned = Vec::with_capacity(chains.len());
        chains
            .iter()
            .for_each(|it| planned.push(PlannedChain::new(it, wanted, is_for_specs, &turn, planned.last())));
        Self { chains: planned, is_for_specs, turn }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.chains.iter().any(|PlannedChain { chain, nested, .. }| {
            matches!(&chain.origin, Origin::Shards(shards) if shards.are_remote)
                || nested.iter().any(|nested| nested.pipeline.is_remote())
        })
    }

    /// Calls `visit` with each stored sample that an item is expected to need: its own, its partners' and its
    /// documents.
    fn each_stored<'a>(&'a self, item: &Item, visit: &mut dyn FnMut(&'a Arc<Shards>, u64, &'a Projection)) {
        let (planned, &Body::At(number)) = (&self.chains[item.chain], &item.body) else { return };
        let (PlannedChain { chain, projection, nested }, cached) = (planned, planned.cached(number));
        if let (Origin::Shards(shards), None) = (&chain.origin, cached) {
            visit(shards, number, projection);
        }
        for Nested { step, pipeline, .. } in
            nested.iter().filter(|it| cached.is_none_or(|(next, _)| it.step >= next))
        {
            match (step.checked_sub(1).map(|stage| &chain.stages[stage]), &chain.origin) {
                (Some(Stage::Join(join)), origin) => {
                    join.expected_partner(origin, &item.body)
                        .iter()
                        .for_each(|it| pipeline.each_stored(it, visit));
                }
                (_, Origin::Packed(packed)) => {
                    packed.items(number).for_each(|it| pipeline.each_stored(&it, visit))
                }
                _ => {}
            }
        }
    }

    /// Returns what an item needs from servers.
    pub(super) fn remote(&self, item: &Item) -> Vec<StoredPart<'_>> {
        let mut parts = Vec::new();
        self.each_stored(item, &mut |shards, number, projection| {
            let place = shards.place(number);
            parts
                .extend(shards.list[place.shard].location.is_remote().then_some((shards, place, projection)));
        });
        parts
    }

    /// Speeds up the look-ups of these items in their indexes, which are about to be made.
    pub(crate) fn warm<'a>(&self, items: impl Iterator<Item = &'a Item> + Clone, with_keys: bool) {
        let in_index = |item: &Item| {
            let (Origin::Shards(shards), &Body::At(number)) =
                (&self.chains[item.chain].chain.origin, &item.body)
            else {
                return None;
            };
            let Place { shard, sample } = shards.place(number);
            Some((&shards.list[shard].pinned()?.index, sample))
        };
        let Some(PlannedChain { chain, nested, .. }) =
            items.clone().next().map(|first| &self.chains[first.chain])
        else {
            return;
        };
        Index::warm(&items.clone().map_while(in_index).collect::<Vec<_>>(), with_keys || !nested.is_empty());
        // A join first compares the key of the partner with the same number.
        for Nested { step, pipeline, .. } in nested {
            if let Some(Stage::Join(join)) = step.checked_sub(1).map(|stage| &chain.stages[stage]) {
                pipeline.warm(
                    items.clone().filter_map(|item| join.aligned_item(item)).collect::<Vec<_>>().iter(),
                    true,
                );
            }
        }
    }

    /// Adds the ranges that an item needs, and returns about how many bytes it takes in.
    pub(crate) fn add_reads(&self, item: &Item, reads: &mut Vec<LocalRead>) -> u64 {
        let mut bytes = None;
        self.each_stored(item, &mut |shards, number, projection| {
            *bytes.get_or_insert(0) += shards.add_reads(number, projection, reads);
        });
        bytes.unwrap_or(if let Body::At(_) = item.body { BYTES_OF_A_ROW } else { item.size })
    }

    /// Returns each item's sample, and the stored bytes that it was made from. `finish` is a last stage for all.
    pub(crate) fn run<'a>(
        &self,
        items: impl Iterator<Item = &'a Item> + Clone,
        (reads, reading): Io,
        is_wanted: &dyn Fn() -> bool,
        finish: impl FnOnce(&mut Chunk),
    ) -> Vec<(Result<Sample>, u64)> {
        self.warm(items.clone(), true);
        let mut all_in_flight: Vec<_> = items.clone().map(|item| self.load(item, (reads, reading))).collect();
        let mut used: Vec<usize> = items.clone().map(|item| item.chain).collect();
        used.sort_unstable();
        used.dedup();
        for number in used {
            let own = all_in_flight.iter_mut().zip(items.clone()).filter(|(_, item)| item.chain == number);
            let own = own.map(|(in_flight, _)| in_flight).collect();
            self.run_stages(&self.chains[number], own, (reads, reading), is_wanted);
        }
        finish(&mut Chunk { all_in_flight: all_in_flight.iter_mut().collect(), is_wanted, turn: &self.turn });
        all_in_flight.into_iter().map(|in_flight| (in_flight.sample, in_flight.stored.size)).collect()
    }

    fn load(&self, item: &Item, io: Io) -> InFlightSample {
        let planned @ PlannedChain { chain, projection, nested } = &self.chains[item.chain];
        let in_flight = |sample, number, size, step| InFlightSample {
            sample,
            stored: Stored { number, size },
            sample_seed: item.sample_seed,
            requests: if nested.is_empty() { Vec::new() } else { item.requests.clone() },
            step,
        };
        match &item.body {
            Body::Held(sample) => in_flight(Ok(Sample::clone(sample)), 0, item.size, 1),
            Body::Bad(error) => in_flight(Err(error.clone()), 0, item.size, 1),
            &Body::At(number) => match (planned.cached(number), &chain.origin) {
                (Some((step, (sample, size))), _) => in_flight(sample.independent(), number, *size, step),
                (None, Origin::Shards(shards)) => {
                    let sample = shards.sample(number, (projection, &item.requests), io);
                    let size = sample.as_ref().map_or(0, Sample::stored_size);
                    in_flight(sample, number, size, 1)
                }
                (None, Origin::Table(table)) => in_flight(table.sample(number, projection), number, 0, 1),
                (None, _) => in_flight(Ok(Sample::new(number.to_string())), number, 0, 0),
            },
        }
    }

    fn run_stages(
        &self,
        planned: &PlannedChain,
        mut all_in_flight: Vec<&mut InFlightSample>,
        (reads, reading): Io,
        is_wanted: &dyn Fn() -> bool,
    ) {
        let StageChain { origin, stages } = &planned.chain;
        for step in 0..=stages.len() {
            let arrived = all_in_flight.iter_mut().filter(|in_flight| in_flight.step <= step);
            let mut chunk =
                Chunk { all_in_flight: arrived.map(|it| &mut **it).collect(), is_wanted, turn: &self.turn };
            match (step.checked_sub(1).map(|stage| &stages[stage]), origin, planned.pipeline_at(step)) {
                (None, Origin::Rows(_, row), _) => chunk.each_calling(
                    &row.locks,
                    |_| true,
                    |sample, stored, _| (row.call)(stored.number).map(|row| *sample = row),
                ),
                (None, Origin::Packed(packed), Some(documents)) => {
                    chunk
                        .all_in_flight
                        .into_iter()
                        .for_each(|row| packed.fill(row, documents, (reads, reading), is_wanted));
                }
                (None, ..) => {}
                (Some(Stage::Join(join)), _, Some(other)) => {
                    join.apply(&mut chunk, origin, other, (reads, reading))
                }
                _ => chunk.apply(stages, step - 1, self.is_for_specs),
            }
        }
    }
}
