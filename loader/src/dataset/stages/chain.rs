//! A source and the stages that follow it, and the items that stand for its samples.

use std::path::Path;
use std::sync::Arc;

use super::{Packed, Stage, Table};
use crate::dataset::Dataset;
use tarfeed_base::call_lock::Function;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::SampleSeed;
use tarfeed_base::value::Sample;
use tarfeed_shards::shard::{RangeRequest, Shards};

pub(crate) type RowFunction = Function<dyn Fn(u64) -> Result<Sample> + Send + Sync>;

/// Where the samples of a stage chain come from.
#[derive(Clone)]
pub(crate) enum Origin {
    Shards(Arc<Shards>),
    Rows(u64, Arc<RowFunction>),
    Table(Arc<Table>),
    Packed(Arc<Packed>),
    /// A stream, whose items bring their samples with them.
    Stream,
}

impl Origin {
    /// Returns the number of its samples that have a number.
    pub(crate) fn len(&self) -> u64 {
        match self {
            Self::Shards(shards) => shards.sample_count(),
            Self::Rows(len, _) => *len,
            Self::Table(table) => table.rows,
            Self::Packed(packed) => packed.rows.len(),
            Self::Stream => 0,
        }
    }

    /// Returns a number that tells it from the other origins of this process.
    pub(crate) fn identity(&self) -> u64 {
        let address = match self {
            Self::Shards(shards) => Arc::as_ptr(shards).addr(),
            Self::Rows(_, rows) => Arc::as_ptr(rows).addr(),
            Self::Table(table) => Arc::as_ptr(table).addr(),
            Self::Packed(packed) => Arc::as_ptr(packed).addr(),
            Self::Stream => 0,
        };
        address as u64
    }

    /// Returns the key of a sample and the name of its shard, if that shard is open.
    pub(crate) fn stored_key(&self, body: &Body) -> Option<(&[u8], &Path)> {
        let (Self::Shards(shards), &Body::At(number)) = (self, body) else { return None };
        let place = shards.place(number);
        let slot = &shards.list[place.shard];
        Some((slot.pinned()?.index.key(place.sample), &slot.name))
    }
}

/// One source of a dataset, and the stages between it and the dataset's end.
#[derive(Clone)]
pub(crate) struct StageChain {
    pub(crate) origin: Origin,
    pub(crate) stages: Vec<Stage>,
}

impl From<Origin> for StageChain {
    fn from(origin: Origin) -> Self {
        Self { origin, stages: Vec::new() }
    }
}

impl StageChain {
    /// Returns the other datasets that its samples are made of.
    pub(crate) fn nested(&self) -> impl Iterator<Item = &Dataset> {
        let documents =
            if let Origin::Packed(packed) = &self.origin { Some(&packed.documents) } else { None };
        let joined = self
            .stages
            .iter()
            .filter_map(|it| if let Stage::Join(join) = it { Some(&join.other) } else { None });
        documents.into_iter().chain(joined)
    }

    pub(crate) fn has_map(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage, Stage::Map(..)))
    }

    /// Returns whether its samples come out with the keys that an index has for them.
    pub(crate) fn keeps_stored_keys(&self) -> bool {
        matches!(self.origin, Origin::Shards(_)) && !self.has_map()
    }

    /// Returns text that is equal for chains that make the same of the same shard, or `None` if the user's code or
    /// other data has a say.
    pub(crate) fn recipe(&self) -> Option<String> {
        let of_stage = |stage: &Stage| match stage {
            Stage::Decode(decode) => decode.recipe(),
            Stage::Rename(rename) => Some(rename.recipe.clone()),
            Stage::Trace(_) => Some(String::new()),
            _ => None,
        };
        self.stages.iter().map(of_stage).collect()
    }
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
