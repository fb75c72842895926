//! Takes items, which only say where a sample is, through their stages.

use std::sync::Arc;
use std::time::Duration;

use super::sample_cache::CachedSample;
use super::{Chunk, InFlightSample, Projection, Stage, Stored};
use tarfeed_base::call_lock::{CallLock, Function};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::SampleSeed;
use tarfeed_base::value::Sample;
use tarfeed_shards::index::Index;
use tarfeed_shards::shard::{LocalRead, Place, RangeRequest, Shards};

/// The size that a row is taken to have, so that rows share a task as small samples do.
const BYTES_OF_A_ROW: u64 = 2 << 10;

pub(crate) type RowFunction = Function<dyn Fn(u64) -> Result<Sample> + Send + Sync>;

/// Where the samples of a stage chain come from.
#[derive(Clone)]
pub(crate) enum Origin {
    Shards(Arc<Shards>),
    Rows(u64, Arc<RowFunction>),
    /// A stream, whose items bring their samples with them.
    Stream,
}

/// One source of a dataset, and the stages between it and the dataset's end.
#[derive(Clone)]
pub(crate) struct StageChain {
    pub(crate) origin: Origin,
    pub(crate) stages: Vec<Stage>,
}

/// Where an item's sample is.
#[derive(Clone)]
pub(crate) enum Body {
    /// A number in the chain's origin.
    At(u64),
    Held(Arc<Sample>),
    /// The error of a stage before a `select`. The item keeps its place, as any bad sample does.
    Bad(Error),
}

/// A sample that has yet to be made. Making it again gives the same.
#[derive(Clone)]
pub(crate) struct Item {
    pub(crate) chain: usize,
    pub(crate) body: Body,
    /// A hash of where it is stored, if it is in a stream.
    pub(crate) id: u64,
    /// The seed of its random choices, or `None` until its place in a pass is known.
    pub(crate) sample_seed: Option<SampleSeed>,
    /// The stored bytes that it holds or was made from.
    pub(crate) size: u64,
    /// What has been asked of a server for it.
    pub(crate) requests: Vec<Arc<RangeRequest>>,
}

impl Item {
    pub(crate) fn new(body: Body) -> Self {
        Self { chain: 0, body, id: 0, sample_seed: None, size: 0, requests: Vec::new() }
    }
}

/// A dataset's stage chains, with what one consumer needs of them.
pub(crate) struct Pipeline {
    chains: Vec<(StageChain, Projection)>,
    is_for_specs: bool,
    /// The consumer's lock on the user's functions, which all its pipelines share.
    pub(crate) turn: Arc<CallLock>,
}

impl Pipeline {
    pub(crate) fn new(
        chains: &[StageChain],
        wanted: &Projection,
        is_for_specs: bool,
        turn: Arc<CallLock>,
    ) -> Self {
        let projection = |chain: &StageChain| chain.stages.iter().rfold(wanted.clone(), Projection::before);
        Self {
            chains: chains.iter().map(|chain| (chain.clone(), projection(chain))).collect(),
            is_for_specs,
            turn,
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.chains
            .iter()
            .any(|(chain, _)| matches!(&chain.origin, Origin::Shards(shards) if shards.are_remote))
    }

    /// Returns where an item is, and what is needed of it, if that has to come from a server.
    pub(super) fn remote(&self, item: &Item) -> Option<(&Arc<Shards>, Place, &Projection)> {
        let (chain, projection) = &self.chains[item.chain];
        let (Origin::Shards(shards), &Body::At(number)) = (&chain.origin, &item.body) else { return None };
        let place = shards.place(number);
        (shards.list[place.shard].location.is_remote() && cached(chain, number).is_none())
            .then_some((shards, place, projection))
    }

    /// Speeds up the look-ups of these items in their indexes, which are about to be made.
    pub(crate) fn warm<'a>(&self, items: impl Iterator<Item = &'a Item>, with_keys: bool) {
        let in_index = |item: &Item| {
            let (Origin::Shards(shards), &Body::At(number)) = (&self.chains[item.chain].0.origin, &item.body)
            else {
                return None;
            };
            let Place { shard, sample } = shards.place(number);
            Some((&shards.list[shard].pinned()?.index, sample))
        };
        Index::warm(&items.map_while(in_index).collect::<Vec<_>>(), with_keys);
    }

    /// Adds the ranges that an item needs, and returns about how many bytes it takes in.
    pub(crate) fn add_reads(&self, item: &Item, reads: &mut Vec<LocalRead>) -> u64 {
        let (chain, projection) = &self.chains[item.chain];
        match (&chain.origin, &item.body) {
            (Origin::Shards(shards), &Body::At(number)) if cached(chain, number).is_none() => {
                shards.add_reads(number, projection, reads)
            }
            (_, Body::At(_)) => BYTES_OF_A_ROW,
            _ => item.size,
        }
    }

    /// Returns each item's sample, and the stored bytes that it was made from. `finish` is a last stage for all.
    /// Time that is spent in plain reads is added to `reading`.
    pub(crate) fn run<'a>(
        &self,
        items: impl Iterator<Item = &'a Item> + Clone,
        (reads, reading): (&mut [LocalRead], &mut Duration),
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
            self.run_stages(&self.chains[number].0, own.map(|(in_flight, _)| in_flight).collect(), is_wanted);
        }
        finish(&mut Chunk { all_in_flight: all_in_flight.iter_mut().collect(), is_wanted, turn: &self.turn });
        all_in_flight.into_iter().map(|in_flight| (in_flight.sample, in_flight.stored.size)).collect()
    }

    fn load(&self, item: &Item, io: (&mut [LocalRead], &mut Duration)) -> InFlightSample {
        let (chain, projection) = &self.chains[item.chain];
        let in_flight = |sample, number, size, step| InFlightSample {
            sample,
            stored: Stored { number, size },
            sample_seed: item.sample_seed,
            step,
        };
        match &item.body {
            Body::Held(sample) => in_flight(Ok(Sample::clone(sample)), 0, item.size, 1),
            Body::Bad(error) => in_flight(Err(error.clone()), 0, item.size, 1),
            &Body::At(number) => match (cached(chain, number), &chain.origin) {
                (Some((stage, (sample, size))), _) => {
                    in_flight(sample.independent(), number, *size, stage + 2)
                }
                (None, Origin::Shards(shards)) => {
                    let sample = shards.sample(number, (projection, &item.requests), io);
                    let size = sample.as_ref().map_or(0, Sample::stored_size);
                    in_flight(sample, number, size, 1)
                }
                (None, _) => in_flight(Ok(Sample::new(number.to_string())), number, 0, 0),
            },
        }
    }

    fn run_stages(
        &self,
        chain: &StageChain,
        mut all_in_flight: Vec<&mut InFlightSample>,
        is_wanted: &dyn Fn() -> bool,
    ) {
        fn at<'a>(all_in_flight: &'a mut [&mut InFlightSample], step: usize) -> Vec<&'a mut InFlightSample> {
            let arrived = all_in_flight.iter_mut().filter(|in_flight| in_flight.step <= step);
            arrived.map(|in_flight| &mut **in_flight).collect()
        }
        let turn = &*self.turn;
        if let Origin::Rows(_, row) = &chain.origin {
            let fetch =
                |sample: &mut Sample, stored: Stored, _| (row.call)(stored.number).map(|row| *sample = row);
            Chunk { all_in_flight: at(&mut all_in_flight, 0), is_wanted, turn }.each_calling(
                &row.locks,
                |_| true,
                fetch,
            );
        }
        for number in 0..chain.stages.len() {
            let mut chunk = Chunk { all_in_flight: at(&mut all_in_flight, number + 1), is_wanted, turn };
            chunk.apply(&chain.stages, number, self.is_for_specs);
        }
    }
}

/// Returns the last cache of a chain that holds the sample, and the sample.
fn cached(chain: &StageChain, number: u64) -> Option<(usize, &CachedSample)> {
    chain.stages.iter().enumerate().rev().find_map(|(at, stage)| match stage {
        Stage::Cache(cache) => Some((at, cache.get(number)?)),
        _ => None,
    })
}
