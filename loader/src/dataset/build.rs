//! The functions that make datasets: sources, stages, and joins.

use std::any::type_name_of_val;
use std::ffi::OsStr;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::bit_set::BitSet;
use super::{BernoulliFilter, Dataset, Graph, Inner, Mix, Node, Parts, Picked, Stride};
use crate::dataset::stages::{
    Associate, Decode, KEYS_CHECKED, Origin, Rename, SampleCache, Stage, StageChain,
};
use crate::order::ENDLESS;
use tarfeed_base::call_lock::{CallLocks, Function};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::{Sample, Str, Value};
use tarfeed_shards::lines;
use tarfeed_shards::shard::Shards;
use tarfeed_shards::stream::Streams;

/// The deepest that stages may be nested. Each level takes stack, in every thread that walks the tree.
const MAX_LEVELS: usize = 256;
/// The most parts in a joined dataset. Joining a dataset with itself again and again doubles them each time.
const MAX_PARTS: usize = 1 << 20;

/// Makes an indexed dataset of `len` samples that `row` makes, on any thread, from their numbers.
pub fn from_rows(len: u64, row: impl Fn(u64) -> Result<Sample> + Send + Sync + 'static) -> Dataset {
    Dataset::from_locked_rows(CallLocks::default(), len, row)
}

/// Joins datasets one after another. The result is indexed if all of them are.
pub fn concat(datasets: impl IntoIterator<Item = Dataset>) -> Result<Dataset> {
    Dataset::joined("concat", [], Node::Concat(Parts::new(datasets.into_iter().collect())))
}

/// Interleaves datasets in proportion to their weights.
///
/// If all are indexed, so is the mix: an epoch has their summed length, and each carries on through its own
/// order across epochs, repeating as needed. Otherwise an epoch lasts until each has come once in full.
pub fn mix(weighted: impl IntoIterator<Item = (Dataset, f64)>, seed: u64) -> Result<Dataset> {
    let (parts, weights): (Vec<_>, Vec<_>) = weighted.into_iter().unzip();
    let settings = [("weights", format!("{weights:?}")), ("seed", seed.to_string())];
    Dataset::joined("mix", settings, Node::Mix(Mix::new(parts, weights, seed)?))
}

impl Dataset {
    fn new(
        name: &'static str,
        settings: impl Into<Vec<(&'static str, String)>>,
        node: Node,
        len: Option<u64>,
        chains: Vec<StageChain>,
    ) -> Self {
        let inputs = node.inputs().iter().map(|input| input.graph().clone()).collect();
        let levels = 1 + node.inputs().iter().map(|input| input.0.levels).max().unwrap_or(0);
        let any_input = |has: fn(&Inner) -> bool| node.inputs().iter().any(|input| has(&input.0));
        let mix = if let (Node::Mix(mix), Some(_)) = (&node, len) { Some(mix) } else { None };
        let keeps_one_epoch = matches!(node, Node::Picked(..) | Node::Slice(..) | Node::Cache(..));
        let leaves_samples_out =
            mix.is_some_and(Mix::leaves_samples_out) || any_input(|it| it.leaves_samples_out);
        let most =
            |count: fn(&Inner) -> u64| node.inputs().iter().map(|input| count(&input.0)).max().unwrap_or(0);
        let is_map = matches!((&node, chains[0].stages.last()), (Node::Staged(_), Some(Stage::Map(..))));
        let is_subsample = matches!(node, Node::Subsample(..) | Node::Picked(_, Picked::Subsample(_)));
        Self(Arc::new(Inner {
            maps: most(|it| it.maps) + u64::from(is_map),
            subsamples: most(|it| it.subsamples) + u64::from(is_subsample),
            holds_mix: len.is_some() && !keeps_one_epoch && (mix.is_some() || any_input(|it| it.holds_mix)),
            leaves_samples_out,
            freezes_mix: keeps_one_epoch && leaves_samples_out || any_input(|it| it.freezes_mix),
            graph: Graph { name, settings: settings.into(), inputs },
            node,
            len,
            chains,
            levels,
        }))
    }

    /// As [`from_rows`], for a function whose calls take these locks.
    #[doc(hidden)]
    pub fn from_locked_rows(
        locks: CallLocks,
        len: u64,
        row: impl Fn(u64) -> Result<Sample> + Send + Sync + 'static,
    ) -> Self {
        let chain = StageChain {
            origin: Origin::Rows(len, Arc::new(Function { locks, call: row })),
            stages: Vec::new(),
        };
        Self::new("from_rows", [("rows", len.to_string())], Node::Source, Some(len), vec![chain])
    }

    pub(crate) fn of_shards(shards: Shards) -> Self {
        let (len, settings) = (
            shards.sample_count(),
            [("shards", shards.list.len().to_string()), ("samples", shards.sample_count().to_string())],
        );
        let chain = StageChain { origin: Origin::Shards(Arc::new(shards)), stages: Vec::new() };
        Self::new("open", settings, Node::Source, Some(len), vec![chain])
    }

    pub(crate) fn of_streams(streams: Streams) -> Self {
        let settings = [("shards", streams.names().len().to_string())];
        Self::new("stream", settings, Node::Streams(Arc::new(streams)), None, vec![held(None)])
    }

    fn joined(
        name: &'static str,
        settings: impl Into<Vec<(&'static str, String)>>,
        node: Node,
    ) -> Result<Self> {
        let parts = node.inputs();
        if parts.is_empty() {
            return Err(Error::usage(format!("{name} was given no datasets"), "give at least one"));
        }
        if parts.iter().map(|part| part.0.chains.len()).sum::<usize>() > MAX_PARTS {
            let cause = format!("the {name} would have more than a million parts");
            return Err(Error::usage(
                cause,
                "give a list of shards to one `open`, and repeat data with `epochs`",
            ));
        }
        let len = parts.iter().try_fold(0_u64, |sum, part| Some(sum.saturating_add(part.len()?)));
        let chains = parts.iter().flat_map(|part| part.0.chains.clone()).collect();
        let joined = Self::new(name, settings, node, len, chains);
        joined.check_limits().map(|()| joined)
    }

    pub(crate) fn check_limits(&self) -> Result<()> {
        if self.len().is_some_and(|len| len >= ENDLESS) {
            return Err(Error::usage("the dataset has more than 2^62 samples", "use fewer"));
        }
        if self.0.freezes_mix {
            return Err(Error::usage(
                "one epoch of this mix leaves out samples of a large part, and a slice, subset, subsample or a \
                 stream's cache of it would never reach them",
                "apply that stage to the parts, and mix the results",
            ));
        }
        if self.0.levels <= MAX_LEVELS {
            return Ok(());
        }
        let remedy = "do more in each stage, and pass all datasets to one concat or mix";
        Err(Error::usage("stages are nested more than 256 deep", remedy))
    }

    fn staged(
        &self,
        name: &'static str,
        settings: impl Into<Vec<(&'static str, String)>>,
        stage: impl Fn(&Origin) -> Stage,
    ) -> Self {
        let mut chains = self.0.chains.clone();
        chains.iter_mut().for_each(|chain| chain.stages.push(stage(&chain.origin)));
        Self::new(name, settings, Node::Staged(self.clone()), self.len(), chains)
    }

    /// Makes a dataset of some of the same items.
    fn thinned(
        &self,
        name: &'static str,
        settings: impl Into<Vec<(&'static str, String)>>,
        node: Node,
    ) -> Result<Self> {
        let len = if let Node::Picked(_, picked) = &node { Some(picked.len()) } else { None };
        let thinned = Self::new(name, settings, node, len, self.0.chains.clone());
        thinned.check_limits().map(|()| thinned)
    }

    /// Decodes each field by its last extension.
    pub fn decode(&self, decode: Decode) -> Self {
        self.staged("decode", decode.settings(), |_| Stage::Decode(decode.clone()))
    }

    /// Applies `map` to each sample, on several threads. An error of kind [`Sample`](crate::ErrorKind::Sample)
    /// marks the sample as bad.
    pub fn map(&self, map: impl Fn(Sample) -> Result<Sample> + Send + Sync + 'static) -> Self {
        self.locked_map(CallLocks::default(), map)
    }

    /// As [`Dataset::map`], for a function whose calls take these locks.
    #[doc(hidden)]
    pub fn locked_map(
        &self,
        locks: CallLocks,
        map: impl Fn(Sample) -> Result<Sample> + Send + Sync + 'static,
    ) -> Self {
        let (settings, map) =
            ([("fn", type_name_of_val(&map).into())], Arc::new(Function { locks, call: map }));
        let maps_before = self.0.maps;
        self.staged("map", settings, |_| Stage::Map(map.clone(), maps_before))
    }

    /// Takes pairs of a new name and an old one, which may be alternatives split by `;`, or a glob that
    /// matches one field. With `keep`, the other fields stay.
    pub fn rename(
        &self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
        keep: bool,
    ) -> Result<Self> {
        let pairs: Vec<_> = pairs.into_iter().map(|(new, old)| (new.into(), old.into())).collect();
        let rename = Arc::new(Rename::new(&pairs, keep)?);
        let settings = [("mapping", format!("{pairs:?}")), ("keep", keep.to_string())];
        Ok(self.staged("rename", settings, |_| Stage::Rename(rename.clone())))
    }

    /// Adds the fields that `look_up` gives for each sample's key. Reading a sample whose key is also that of
    /// one in another shard is an error.
    pub fn associate(
        &self,
        look_up: impl Fn(&OsStr) -> Result<Vec<(Str, Value)>> + Send + Sync + 'static,
    ) -> Self {
        self.locked_associate(CallLocks::default(), look_up)
    }

    /// As [`Dataset::associate`], for a function whose calls take these locks.
    #[doc(hidden)]
    pub fn locked_associate(
        &self,
        locks: CallLocks,
        look_up: impl Fn(&OsStr) -> Result<Vec<(Str, Value)>> + Send + Sync + 'static,
    ) -> Self {
        let settings = [("fn", type_name_of_val(&look_up).into())];
        let known =
            self.len().filter(|_| self.slots().nth(1).is_some()).unwrap_or(0).min(KEYS_CHECKED as u64);
        let keys = (0..known).filter_map(|number| self.stored_key(number));
        let line_files = self.sources().into_iter().filter(|name| lines::is_named_so(name)).collect();
        let associate =
            Arc::new(Associate::new(Arc::new(Function { locks, call: look_up }), keys, line_files));
        self.staged("associate", settings, |origin| {
            let rows = if let Origin::Rows(_, rows) = origin { Arc::as_ptr(rows).addr() } else { 0 };
            Stage::Associate(associate.clone(), rows as u64)
        })
    }

    /// Logs each sample as it passes.
    pub fn trace(&self, label: &str) -> Self {
        self.staged("trace", [("label", format!("{label:?}"))], |_| Stage::Trace(label.into()))
    }

    /// Keeps samples in memory once they have been made. A stream is kept only after a whole pass.
    pub fn cache(&self) -> Self {
        if self.len().is_none() {
            return Self::new(
                "cache",
                [],
                Node::Cache(self.clone(), Arc::default()),
                None,
                vec![held(Some(Stage::Copy))],
            );
        }
        self.staged("cache", [], |origin| {
            Stage::Cache(Arc::new(SampleCache::new(match origin {
                Origin::Shards(shards) => shards.sample_count(),
                Origin::Rows(len, _) => *len,
                Origin::Stream => 0,
            })))
        })
    }

    /// Keeps every `step`th sample of a range. They are the same samples in every epoch.
    pub fn slice(&self, range: impl RangeBounds<u64>, step: u64) -> Result<Self> {
        if step == 0 {
            return Err(Error::usage("a slice's step is 0", "give at least 1"));
        }
        let past = |bound: Bound<&u64>, is_start: bool| match bound {
            Bound::Included(&at) => at.saturating_add((!is_start).into()),
            Bound::Excluded(&at) => at.saturating_add(is_start.into()),
            Bound::Unbounded if is_start => 0,
            Bound::Unbounded => u64::MAX,
        };
        let stop = past(range.end_bound(), false).min(self.len().unwrap_or(u64::MAX));
        let stride = Stride { start: past(range.start_bound(), true).min(stop), stop, step };
        let node = match self.len() {
            Some(_) => Node::Picked(self.clone(), Picked::Stride(stride)),
            None => Node::Slice(self.clone(), stride),
        };
        self.thinned(
            "slice",
            [("start", stride.start), ("stop", stop), ("step", step)].map(|(name, n)| (name, n.to_string())),
            node,
        )
    }

    /// Keeps each sample with probability `share`. They are the same samples in every epoch.
    pub fn subsample(&self, share: f64, seed: u64) -> Result<Self> {
        if !(0.0..=1.0).contains(&share) {
            return Err(Error::usage(format!("a subsample's share is {share}"), "give a number from 0 to 1"));
        }
        let filter = BernoulliFilter { share, seed, depth: self.0.subsamples };
        let node = match self.len() {
            Some(len) => {
                let kept = BitSet::new(len, |number| filter.keeps(&self.identified(self.item(number, 0))))?;
                Node::Picked(self.clone(), Picked::Subsample(kept))
            }
            None => Node::Subsample(self.clone(), filter),
        };
        self.thinned("subsample", [("p", share.to_string()), ("seed", seed.to_string())], node)
    }

    /// Keeps the samples with these numbers, which must be in rising order.
    #[doc(hidden)]
    pub fn subset_of(&self, numbers: Vec<u64>) -> Result<Self> {
        let len = self.indexed_len("give a subset, only `select`")?;
        if !numbers.is_sorted_by(|a, b| a < b) || numbers.last().is_some_and(|&last| last >= len) {
            let cause = format!("the numbers of a subset must rise, and stay below {len}");
            return Err(Error::usage(cause, "make the subset again from this data"));
        }
        let settings = [("samples", numbers.len().to_string())];
        self.thinned("subset", settings, Node::Picked(self.clone(), Picked::List(numbers.into())))
    }

    /// Keeps the samples that `keep` accepts, asking it on several threads while loading. This makes a stream.
    pub fn select(&self, keep: impl Fn(&Sample) -> Result<bool> + Send + Sync + 'static) -> Self {
        self.locked_select(CallLocks::default(), keep)
    }

    /// As [`Dataset::select`], for a function whose calls take these locks.
    #[doc(hidden)]
    pub fn locked_select(
        &self,
        locks: CallLocks,
        keep: impl Fn(&Sample) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        let settings = [("fn", type_name_of_val(&keep).into())];
        let node = Node::Select(self.clone(), Arc::new(Function { locks, call: keep }));
        Self::new("select", settings, node, None, vec![held(None)])
    }

    /// Shuffles within a buffer of this many samples, anew for each epoch of a loader. This makes a stream.
    pub fn shuffle(&self, buffer: usize, seed: u64) -> Result<Self> {
        if buffer == 0 {
            return Err(Error::usage("a shuffle's buffer is 0", "give at least 1"));
        }
        let settings = [("buffer", buffer.to_string()), ("seed", seed.to_string())];
        self.thinned("shuffle", settings, Node::Shuffle { input: self.clone(), buffer, seed })
    }
}

fn held(stage: Option<Stage>) -> StageChain {
    StageChain { origin: Origin::Stream, stages: stage.into_iter().collect() }
}
