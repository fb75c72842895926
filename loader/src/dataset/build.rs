//! The functions that make datasets: sources, stages, and their combinations.

use std::any::type_name_of_val;
use std::ffi::OsStr;
use std::sync::Arc;

use super::{Dataset, Graph, Inner, Mix, Node, Parts, Picked};
use crate::dataset::stages::{
    Associate, Decode, KEYS_CHECKED, KeyOwners, Origin, Rename, SampleCache, Stage, StageChain, Table,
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
/// The most parts in a dataset. Combining one with itself again and again doubles them each time.
const MAX_PARTS: usize = 1 << 20;

/// Makes an indexed dataset of `len` samples that `row` makes, on any thread, from their numbers.
pub fn from_rows(len: u64, row: impl Fn(u64) -> Result<Sample> + Send + Sync + 'static) -> Dataset {
    Dataset::from_locked_rows(CallLocks::default(), len, row)
}

/// Joins datasets one after another. The result is indexed if all of them are.
pub fn concat(datasets: impl IntoIterator<Item = Dataset>) -> Result<Dataset> {
    Dataset::combined("concat", [], Node::Concat(Parts::new(datasets.into_iter().collect())))
}

/// Interleaves datasets in proportion to their weights.
///
/// If all are indexed, so is the mix: an epoch has their summed length, and each carries on through its own
/// order across epochs, repeating as needed. Otherwise an epoch lasts until each has come once in full.
pub fn mix(weighted: impl IntoIterator<Item = (Dataset, f64)>, seed: u64) -> Result<Dataset> {
    let (parts, weights): (Vec<_>, Vec<_>) = weighted.into_iter().unzip();
    let settings = [("weights", format!("{weights:?}")), ("seed", seed.to_string())];
    Dataset::combined("mix", settings, Node::Mix(Mix::new(parts, weights, seed)?))
}

impl Dataset {
    /// Makes a dataset, and works out what follows from its inputs. `name` and `settings` are those of its [`Graph`].
    pub(super) fn new(
        name: &'static str,
        settings: impl Into<Vec<(&'static str, String)>>,
        node: Node,
        len: Option<u64>,
        chains: Vec<StageChain>,
    ) -> Self {
        let joined = match (&node, chains[0].stages.last()) {
            (Node::Staged(_), Some(Stage::Join(join))) => Some(&join.other),
            _ => None,
        };
        let read = || node.inputs().iter().chain(joined);
        let inputs = read().map(|input| input.graph().clone()).collect();
        let levels = 1 + read().map(|input| input.0.levels).max().unwrap_or(0);
        let parts = read().fold(0, |sum, input| input.0.parts.saturating_add(sum)).max(1);
        let any_input = |has: fn(&Inner) -> bool| node.inputs().iter().any(|input| has(&input.0));
        let mix = if let (Node::Mix(mix), Some(_)) = (&node, len) { Some(mix) } else { None };
        let keeps_one_epoch =
            matches!(node, Node::Picked(..) | Node::Packed(..) | Node::Slice(..) | Node::Cache(..));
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
            parts,
            by_key: Default::default(),
        }))
    }

    /// As [`from_rows`], for a function whose calls take these locks.
    #[doc(hidden)]
    pub fn from_locked_rows(
        locks: CallLocks,
        len: u64,
        row: impl Fn(u64) -> Result<Sample> + Send + Sync + 'static,
    ) -> Self {
        let origin = Origin::Rows(len, Arc::new(Function { locks, call: row }));
        Self::of_source("from_rows", [("rows", len.to_string())], origin.into())
    }

    /// Makes an indexed dataset of a table. Only the columns that are needed are looked at.
    #[doc(hidden)]
    pub fn from_table(table: Table) -> Self {
        Self::of_source(
            "from_rows",
            [("rows", table.rows.to_string())],
            Origin::Table(Arc::new(table)).into(),
        )
    }

    pub(crate) fn of_shards(shards: Shards) -> Self {
        let settings =
            [("shards", shards.list.len().to_string()), ("samples", shards.sample_count().to_string())];
        Self::of_source("open", settings, Origin::Shards(Arc::new(shards)).into())
    }

    /// Returns all samples of one chain's origin, through that chain's stages.
    pub(crate) fn of_chain(chain: &StageChain) -> Self {
        Self::of_source("open", [], chain.clone())
    }

    fn of_source(
        name: &'static str,
        settings: impl Into<Vec<(&'static str, String)>>,
        chain: StageChain,
    ) -> Self {
        Self::new(name, settings, Node::Source, Some(chain.origin.len()), vec![chain])
    }

    pub(crate) fn of_streams(streams: Streams) -> Self {
        let settings = [("shards", streams.names().len().to_string())];
        Self::new("stream", settings, Node::Streams(Arc::new(streams)), None, vec![Origin::Stream.into()])
    }

    fn combined(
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
        Self::new(name, settings, node, len, chains).checked()
    }

    pub(super) fn checked(self) -> Result<Self> {
        self.check_limits().map(|()| self)
    }

    pub(crate) fn check_limits(&self) -> Result<()> {
        if self.0.parts > MAX_PARTS {
            return Err(Error::usage(
                "the dataset has more than a million parts",
                "join or concatenate fewer datasets",
            ));
        }
        if self.len().is_some_and(|len| len >= ENDLESS) {
            return Err(Error::usage("the dataset has more than 2^62 samples", "use fewer"));
        }
        if self.0.freezes_mix {
            return Err(Error::usage(
                "one epoch of this mix leaves out samples of a large part, and a slice, subset, subsample, split or a \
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

    pub(super) fn staged(
        &self,
        name: &'static str,
        settings: impl Into<Vec<(&'static str, String)>>,
        stage: impl Fn(&Origin) -> Stage,
    ) -> Self {
        let mut chains = self.0.chains.clone();
        chains.iter_mut().for_each(|chain| chain.stages.push(stage(&chain.origin)));
        Self::new(name, settings, Node::Staged(self.clone()), self.len(), chains)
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
        let line_files = self.sources().into_iter().filter(|name| lines::is_shard_of_lines(name)).collect();
        let owners = KeyOwners::new(keys, line_files);
        let associate = Arc::new(Associate { look_up: Arc::new(Function { locks, call: look_up }), owners });
        self.staged("associate", settings, |origin| Stage::Associate(associate.clone(), origin.identity()))
    }

    /// Logs each sample as it passes.
    pub fn trace(&self, label: &str) -> Self {
        self.staged("trace", [("label", format!("{label:?}"))], |_| Stage::Trace(label.into()))
    }

    /// Keeps samples in memory once they have been made. A stream is kept only after a whole pass.
    pub fn cache(&self) -> Self {
        if self.len().is_none() {
            let chain = StageChain { origin: Origin::Stream, stages: vec![Stage::Copy] };
            return Self::new("cache", [], Node::Cache(self.clone(), Arc::default()), None, vec![chain]);
        }
        self.staged("cache", [], |origin| Stage::Cache(Arc::new(SampleCache::new(origin.len()))))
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
        Self::new("select", settings, node, None, vec![Origin::Stream.into()])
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
