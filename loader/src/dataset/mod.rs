//! Which samples there are: sources, and the stages that make one dataset of another.
//!
//! A dataset only says where each sample is and what is to be done to it. Slicing, mixing and shuffling
//! move those [`Item`]s about; nothing is read or decoded until a consumer wants a sample.

mod build;
mod evaluate;
mod flow;
mod graph;
mod identity;
mod indexed;
mod mix;
mod parts;
mod samples;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use build::{concat, from_rows, mix};
pub(crate) use flow::{Flow, Pass, Share};
pub use graph::Graph;
pub(crate) use identity::Identity;
use indexed::Picked;
pub(crate) use indexed::View;
use mix::Mix;
use parts::Parts;
pub use samples::{Reading, Samples};

use crate::error::{Error, Result};
use crate::shard::{Shard, Shards, Slot};
use crate::stages::{Item, Needs, Origin, Pipeline, Route, Stage};
use crate::stream::Streams;
use crate::value::Sample;

type Predicate = dyn Fn(&Sample) -> Result<bool> + Send + Sync;

/// Samples in some order. An *indexed* dataset has a length and gives any sample; a *stream* is only read
/// from front to back. Stages return a new dataset, and clones are cheap.
#[derive(Clone)]
#[must_use]
pub struct Dataset(Arc<Inner>);

struct Inner {
    shape: Shape,
    /// `None` for a stream.
    len: Option<u64>,
    routes: Vec<Route>,
    graph: Graph,
    /// The height of its tree.
    levels: usize,
}

/// How a dataset's items come from those of its inputs.
enum Shape {
    /// Indexed shards or rows.
    Source,
    Streams(Arc<Streams>),
    /// The same items, with one more stage.
    Staged(Dataset),
    Concat(Parts),
    Mix(Mix),
    /// Of an indexed dataset. The rest are of streams, or make one.
    Picked(Dataset, Picked),
    Slice(Dataset, Stride),
    Subsample(Dataset, Coin),
    Select(Dataset, Arc<Predicate>),
    Shuffle {
        input: Dataset,
        buffer: usize,
        seed: u64,
    },
    Cache(Dataset, Arc<Mutex<HashMap<Share, Arc<[Item]>>>>),
}

#[derive(Clone, Copy, Debug)]
struct Stride {
    start: u64,
    stop: u64,
    step: u64,
}

/// Keeps a sample or not by where it is stored, so that `open` and `stream` agree.
#[derive(Clone, Copy, Debug)]
struct Coin {
    share: f64,
    seed: u64,
    /// The subsamples that came before, which would otherwise toss the same.
    depth: u64,
}

impl Shape {
    fn inputs(&self) -> &[Dataset] {
        match self {
            Self::Source | Self::Streams(_) => &[],
            Self::Concat(parts) | Self::Mix(Mix { parts, .. }) => &parts.list,
            Self::Staged(input)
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
    /// The number of samples, or `None` for a stream.
    pub fn len(&self) -> Option<u64> {
        self.0.len
    }

    /// Whether it is known to have no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == Some(0)
    }

    /// The indexed shards that its samples come from, in order. This opens those that a manifest has only counted.
    pub fn shards(&self) -> Result<impl Iterator<Item = &Shard> + Clone> {
        self.shard_lists().try_for_each(Shards::open_all)?;
        Ok(self.slots().filter_map(|slot| Some(&**slot.get()?)))
    }

    /// The name of every shard that its samples come from, indexed or not, in order.
    pub fn sources(&self) -> Vec<&Path> {
        match &self.0.shape {
            Shape::Source => self.slots().map(|slot| &*slot.name).collect(),
            Shape::Streams(streams) => streams.names().collect(),
            other => other.inputs().iter().flat_map(Self::sources).collect(),
        }
    }

    /// See [`internal::listing`](crate::internal::listing).
    pub(crate) fn listing(&self) -> Vec<(PathBuf, Option<u64>)> {
        match &self.0.shape {
            Shape::Streams(streams) => streams.secret_names().map(|name| (name, None)).collect(),
            _ => self.slots().map(Slot::listed_again).collect(),
        }
    }

    /// The tree of its stages.
    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    /// Reads the sample with this number, and takes it through the stages on the calling thread.
    pub fn get(&self, number: u64) -> Result<Sample> {
        let len = self.indexed_len("give a sample by its number")?;
        if number >= len {
            return Err(Error::usage(format!("there is no sample {number} among {len}"), "count from 0"));
        }
        let item = self.item(number, View::default());
        let (pipeline, item) = (
            Pipeline::new(&self.0.routes[item.route..=item.route], &Needs::all(), false),
            Item { route: 0, ..item },
        );
        let mut spans = Vec::new();
        pipeline.add_spans(&item, &mut spans);
        let mut made =
            pipeline.run([&item].into_iter(), (&mut spans, &mut Duration::default()), &|| true, |_| {});
        made.remove(0).0
    }

    /// `wish` completes "a stream cannot ...".
    fn indexed_len(&self, wish: &str) -> Result<u64> {
        self.len().ok_or_else(|| {
            Error::usage(
                format!("a stream cannot {wish}"),
                "use `open`, without `select` and `shuffle` before this",
            )
        })
    }

    fn shard_lists(&self) -> impl Iterator<Item = &Shards> + Clone {
        self.0.routes.iter().filter_map(|route| {
            if let Origin::Shards(shards) = &route.origin { Some(&**shards) } else { None }
        })
    }

    fn slots(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.shard_lists().flat_map(|shards| &shards.list)
    }

    /// Whether any sample can be had as cheaply as the next.
    pub(crate) fn is_plain(&self) -> bool {
        self.shard_lists().all(|shards| shards.are_plain)
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.shard_lists().any(|shards| shards.are_remote)
    }

    /// Whether pictures reach the specs as RGB, and not as files. `is_seen` says that whole samples are wanted.
    pub(crate) fn decodes_before_specs(&self, is_seen: bool) -> bool {
        let is_seen = match (&self.0.shape, self.0.routes[0].stages.last()) {
            (Shape::Staged(_), Some(Stage::Decode(decode))) if is_seen && decode.makes_rgb() => return true,
            (Shape::Staged(_), Some(stage)) => is_seen || stage.sees_all(),
            (shape, _) => is_seen || matches!(shape, Shape::Select(..) | Shape::Cache(..)),
        };
        self.0.shape.inputs().iter().any(|input| input.decodes_before_specs(is_seen))
    }

    pub(crate) fn pipeline(&self, wanted: &Needs, is_for_specs: bool) -> Arc<Pipeline> {
        Arc::new(Pipeline::new(&self.0.routes, wanted, is_for_specs))
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.graph())
    }
}
