//! Which samples there are: sources, and the stages that make one dataset of another.
//!
//! A dataset only says where each sample is and what is to be done to it. Slicing, mixing and shuffling
//! move those [`Item`]s about; nothing is read or decoded until a consumer wants a sample.
//!
//! - `build`, `choose` and `nest` make datasets, and `graph` and `identity` describe them.
//! - `indexed` finds the item behind a number, with `bit_set` for subsets, and `keys` finds the number of a key.
//! - `parts`, `mix` and `mix_order` combine several datasets.
//! - `item_iter` makes one pass, and `parallel_map` has `workers` make its samples.
//! - `stages` turns items into samples.

mod bit_set;
mod build;
mod choose;
mod graph;
mod identity;
mod indexed;
mod item_iter;
mod keys;
mod mix;
mod mix_order;
mod nest;
mod parallel_map;
mod parts;
pub(crate) mod stages;
mod workers;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use build::{concat, from_rows, mix};
pub use graph::Graph;
pub(crate) use identity::Identity;
use indexed::Picked;
pub(crate) use item_iter::{EpochContext, ItemIter, Share};
pub(crate) use keys::{Found, KeyTable, Keys};
use mix::Mix;
pub(crate) use mix_order::{MixOrder, Pick};
use once_cell::race::OnceBox;
pub(crate) use parallel_map::OrderedParallelMap;
use parts::Parts;
pub(crate) use workers::{Work, Workers};

use crate::dataset::stages::{Item, Origin, PictureUse, Pipeline, Predicate, Projection, Stage, StageChain};
use tarfeed_base::call_lock::CallLock;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::SampleSeed;
use tarfeed_base::value::Sample;
use tarfeed_shards::shard::{Shard, ShardSlot, Shards};
use tarfeed_shards::stream::Streams;

/// Samples in some order. An *indexed* dataset has a length and gives any sample; a *stream* is only read
/// from front to back. Stages return a new dataset, and clones are cheap.
#[derive(Clone)]
#[must_use]
pub struct Dataset(Arc<Inner>);

struct Inner {
    node: Node,
    /// The number of samples, or `None` for a stream.
    len: Option<u64>,
    chains: Vec<StageChain>,
    graph: Graph,
    /// The height of its tree.
    levels: usize,
    /// How many sources a sample may be read from, those of joined datasets and of packed documents too.
    parts: usize,
    /// The numbers by key, once one has been asked for.
    by_key: OnceBox<KeyTable>,
    /// The most `map`s that a sample passes, which keeps the seeds of the next apart from theirs.
    maps: u64,
    /// The most `subsample`s that a sample passes, for the same reason.
    subsamples: u64,
    /// Whether it is an indexed mix, or is made of one by stages and `concat`.
    holds_mix: bool,
    /// Whether one epoch holds only some of the samples of a mix in it.
    leaves_samples_out: bool,
    /// Whether a stage keeps the samples of such an epoch for all epochs, so that the others would never come.
    freezes_mix: bool,
}

/// How a dataset's items come from those of its inputs.
enum Node {
    /// Indexed shards or rows.
    Source,
    Streams(Arc<Streams>),
    /// The input's items, with one more stage.
    Staged(Dataset),
    Concat(Parts),
    Mix(Mix),
    /// Rows of the input's documents, with a hash of which document is where.
    Packed(Dataset, u64),
    /// Some samples of an indexed dataset.
    Picked(Dataset, Picked),
    // Each of the rest is a stream.
    Slice(Dataset, Stride),
    Subsample(Dataset, BernoulliFilter),
    Select(Dataset, Arc<Predicate>),
    Shuffle {
        input: Dataset,
        buffer: usize,
        seed: u64,
    },
    Cache(Dataset, Arc<Mutex<HashMap<Share, Arc<[Item]>>>>),
}

/// Every `step`th number from `start` up to `stop`.
#[derive(Clone, Copy, Debug)]
struct Stride {
    start: u64,
    stop: u64,
    step: u64,
}

/// A subsample's filter. It keeps a sample or not by where it is stored, so that `open` and `stream` agree.
#[derive(Clone, Copy, Debug)]
struct BernoulliFilter {
    share: f64,
    seed: u64,
    /// How many subsamples came before, which would otherwise draw the same.
    depth: u64,
}

impl Node {
    fn inputs(&self) -> &[Dataset] {
        match self {
            Self::Source | Self::Streams(_) => &[],
            Self::Concat(parts) | Self::Mix(Mix { parts, .. }) => &parts.list,
            Self::Staged(input)
            | Self::Packed(input, _)
            | Self::Picked(input, _)
            | Self::Slice(input, _)
            | Self::Subsample(input, _)
            | Self::Select(input, _)
            | Self::Shuffle { input, .. }
            | Self::Cache(input, _) => std::slice::from_ref(input),
        }
    }
}

impl Dataset {
    /// Returns the number of samples, or `None` for a stream.
    pub fn len(&self) -> Option<u64> {
        self.0.len
    }

    /// Returns whether it is known to have no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == Some(0)
    }

    /// Returns the indexed shards that its samples come from, in order. This opens those that a manifest has only
    /// counted.
    pub fn shards(&self) -> Result<impl Iterator<Item = &Shard> + Clone> {
        self.open_shards()?;
        Ok(self.slots().filter_map(|slot| Some(&**slot.pinned()?)))
    }

    /// Opens all shards that its samples come from, so that their keys are known.
    pub(crate) fn open_shards(&self) -> Result<()> {
        self.shard_lists().try_for_each(Shards::open_all)
    }

    /// Tells its shards that they will be read anew.
    pub(crate) fn begin_pass(&self) {
        self.shard_lists().for_each(Shards::begin_pass);
    }

    /// Returns the name of every shard that its samples come from, indexed or not, in order.
    pub fn sources(&self) -> Vec<&Path> {
        match &self.0.node {
            Node::Source => self.slots().map(|slot| &*slot.name).collect(),
            Node::Streams(streams) => streams.names().collect(),
            other => other.inputs().iter().flat_map(Self::sources).collect(),
        }
    }

    /// See [`internal::listing`](crate::internal::listing).
    pub(crate) fn listing(&self) -> Vec<(PathBuf, Option<u64>)> {
        match &self.0.node {
            Node::Streams(streams) => streams.secret_names().map(|name| (name, None)).collect(),
            _ => self.slots().map(ShardSlot::listed_again).collect(),
        }
    }

    /// Returns the tree of its stages.
    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    /// Reads the sample with this number, and takes it through the stages on the calling thread.
    ///
    /// A mix is refused if one epoch leaves some of its samples out, since no number would reach those.
    pub fn get(&self, number: u64) -> Result<Sample> {
        self.get_in_epoch(number, None, 0)
    }

    /// As [`Dataset::get`], in a chosen epoch. The seeds of `map` also follow from `seed`.
    #[doc(hidden)]
    pub fn get_in_epoch(&self, number: u64, epoch: Option<u64>, seed: u64) -> Result<Sample> {
        self.check_limits()?;
        let len = self.indexed_len("give a sample by its number")?;
        if number >= len {
            return Err(no_such_sample(number, len));
        }
        if epoch.is_none() && self.0.leaves_samples_out {
            return Err(Error::usage(
                "one epoch of this mix leaves out samples of a large part, and a number alone never reaches them",
                "give it to a Loader or iterate it; in Python, calling its set_epoch before each epoch works too",
            ));
        }
        let epoch = epoch.unwrap_or(0);
        let item = self.item(number, epoch);
        let (pipeline, item) = (
            Pipeline::new(&self.0.chains[item.chain..=item.chain], &Projection::all(), false, Arc::default()),
            Item { chain: 0, sample_seed: Some(SampleSeed([seed, epoch, number])), ..item },
        );
        let mut reads = Vec::new();
        pipeline.add_reads(&item, &mut reads);
        let mut made =
            pipeline.run([&item].into_iter(), (&mut reads, &mut Duration::default()), &|| true, |_| {});
        made.remove(0).0
    }

    /// Returns the length, if each sample has a number of its own. `wanted` completes "a stream cannot ...".
    pub(crate) fn numbered_len(&self, wanted: &str) -> Result<u64> {
        self.check_limits()?;
        if self.0.leaves_samples_out {
            return Err(Error::usage(
                format!("one epoch of this mix leaves out samples of a large part, so it cannot {wanted}"),
                "do this to the parts and mix the results, or weight them by repeating samples with `take` and `concat`",
            ));
        }
        self.indexed_len(wanted)
    }

    /// Returns the length, or an error for a stream. `wanted` completes "a stream cannot ...".
    pub(crate) fn indexed_len(&self, wanted: &str) -> Result<u64> {
        self.len().ok_or_else(|| {
            Error::usage(
                format!("a stream cannot {wanted}"),
                "use `open` in place of `stream`, `take` in place of `select`, and the Loader's shuffle in place of `shuffle`",
            )
        })
    }

    /// Returns its sources, each with the stages that follow it.
    pub(crate) fn chains(&self) -> &[StageChain] {
        &self.0.chains
    }

    /// Returns its own lists of shards, and then those of joined datasets and of packed documents.
    fn shard_lists(&self) -> std::vec::IntoIter<&Shards> {
        let (mut lists, mut datasets, mut seen) = (Vec::new(), vec![self], HashSet::new());
        while let Some(data) = datasets.pop() {
            for chain in &data.0.chains {
                if let Origin::Shards(shards) = &chain.origin {
                    lists.push(&**shards);
                }
                datasets.extend(chain.nested().filter(|nested| seen.insert(Arc::as_ptr(&nested.0))));
            }
        }
        lists.into_iter()
    }

    fn slots(&self) -> impl Iterator<Item = &ShardSlot> + Clone {
        self.shard_lists().flat_map(|shards| &shards.list)
    }

    /// Returns whether it is what `open` returned, with no stage after that.
    pub(crate) fn is_just_shards(&self) -> bool {
        matches!((&self.0.node, &self.0.chains[0].origin), (Node::Source, Origin::Shards(_)))
    }

    /// Returns whether any sample can be had as cheaply as the next.
    pub(crate) fn is_plain(&self) -> bool {
        self.shard_lists().all(|shards| shards.are_plain)
    }

    /// Returns whether a stage gives each epoch another order.
    pub(crate) fn shuffles(&self) -> bool {
        match &self.0.node {
            Node::Shuffle { .. } => true,
            // These read their input in its one fixed order.
            Node::Slice(..) | Node::Cache(..) => false,
            other => self.len().is_none() && other.inputs().iter().any(Self::shuffles),
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.shard_lists().any(|shards| shards.are_remote)
    }

    /// Refuses an output of pictures that a `decode` contradicts. `is_seen` says that whole samples are wanted.
    pub(crate) fn check_decoding(&self, image: &PictureUse, is_seen: bool) -> Result<()> {
        let is_seen = match (&self.0.node, self.0.chains[0].stages.last()) {
            (Node::Staged(_), Some(Stage::Decode(decode))) => {
                decode.check_agrees(image, is_seen).map(|()| is_seen)?
            }
            (Node::Staged(_), Some(Stage::Join(join))) => {
                join.other.check_decoding(image, is_seen).map(|()| is_seen)?
            }
            (Node::Packed(..), _) => return Ok(()),
            (Node::Staged(_), Some(stage)) => is_seen || stage.sees_all(),
            (node, _) => is_seen || matches!(node, Node::Select(..) | Node::Cache(..)),
        };
        self.0.node.inputs().iter().try_for_each(|input| input.check_decoding(image, is_seen))
    }

    pub(crate) fn pipeline(
        &self,
        wanted: &Projection,
        is_for_specs: bool,
        turn: Arc<CallLock>,
    ) -> Arc<Pipeline> {
        Arc::new(Pipeline::new(&self.0.chains, wanted, is_for_specs, turn))
    }
}

fn no_such_sample(number: u64, len: u64) -> Error {
    Error::usage(format!("there is no sample {number} among {len}"), "count from 0")
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.graph())
    }
}
