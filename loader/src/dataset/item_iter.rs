//! One pass over a dataset from front to back, as items.
//!
//! Invariant: the items are a function of the dataset and the [`EpochContext`], whatever its threads, so a pass
//! can be replayed. Nothing is to be asked of an item iterator after an error.

use std::ops::Range;
use std::sync::Arc;

use super::parallel_map::OrderedParallelMap;
use super::{Dataset, MixOrder, Node, Stride, Workers};
use crate::dataset::stages::{Body, Item, Predicate, Projection};
use crate::order::{Method, Permutation};
use tarfeed_base::call_lock::CallLock;
use tarfeed_base::cancel::CancellationToken;
use tarfeed_base::error::{ErrorKind, Result};
use tarfeed_base::random::{Random, RngDomain, SampleSeed, hash};
use tarfeed_base::sync::Unpoisoned;
use tarfeed_shards::stream::Streams;

/// The buffer of a loader's `shuffle`: this many samples, or fewer if they are this large together.
const BUFFER_SAMPLES: usize = 2000;
const BUFFER_BYTES: u64 = 256 << 20;

pub(crate) type ItemIter = Box<dyn Iterator<Item = Result<Item>> + Send>;

/// Which of how many readers this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Share {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

impl Share {
    pub(crate) const ALL: Self = Self { index: 0, count: 1 };

    fn of(self, item_iter: ItemIter) -> ItemIter {
        every(item_iter, Stride { start: self.index, stop: u64::MAX, step: self.count })
    }
}

/// What decides the items of one pass over a dataset, and the threads that make them.
#[derive(Clone)]
pub(crate) struct EpochContext {
    /// The seed and the epoch behind each sample's random choices.
    pub(crate) sample_seed: [u64; 2],
    /// The seed and the epoch behind the order.
    pub(crate) order: [u64; 2],
    /// Whether sources are shuffled.
    pub(crate) shuffles: bool,
    pub(crate) share: Share,
    /// The numbers that are read of an indexed dataset.
    pub(crate) stretch: Range<u64>,
    pub(crate) workers: Workers,
    /// The reader's lock on the user's functions.
    pub(crate) turn: Arc<CallLock>,
    pub(crate) stop: CancellationToken,
}

impl EpochContext {
    pub(super) fn random(&self, purpose: RngDomain, seed: u64) -> Random {
        Random::new(purpose, &[self.order[0], self.order[1], self.share.index, seed])
    }

    /// Returns the context of one part, whose random choices are unrelated to those of another part.
    pub(super) fn of_part(&self, part: u64) -> Self {
        let salted = |[seed, epoch]: [u64; 2]| [hash(seed, part), epoch];
        Self { sample_seed: salted(self.sample_seed), order: salted(self.order), ..self.clone() }
    }

    /// Returns the context that reads in the one order that no seed or epoch changes.
    fn fixed(&self) -> Self {
        Self { order: [0; 2], shuffles: false, ..self.clone() }
    }

    fn stamp(&self, item: Item) -> Item {
        let [seed, epoch] = self.sample_seed;
        Item { sample_seed: Some(SampleSeed([seed, epoch, item.id])), ..item }
    }

    /// Gives this pass's seed to an item that a cache made under seed 0. Any other seed that it has keeps parts and
    /// laps apart.
    fn restamp(&self, item: Item) -> Item {
        let SampleSeed([salt, _, place]) = item.sample_seed.unwrap_or(SampleSeed([0, 0, item.id]));
        let [seed, epoch] = self.sample_seed;
        Item {
            sample_seed: Some(SampleSeed([if salt == 0 { seed } else { hash(seed, salt) }, epoch, place])),
            ..item
        }
    }

    /// Returns the numbers below `len` that fall to `share`, from a shuffle that all readers agree on.
    fn numbers(&self, len: u64, share: Share) -> impl Iterator<Item = u64> + Send + use<> {
        let shuffle =
            self.shuffles.then(|| Permutation::new(len, Random::new(RngDomain::StreamOrder, &self.order)));
        (self.stretch.start + share.index..len.min(self.stretch.end))
            .step_by(share.count as usize)
            .map(move |at| shuffle.as_ref().map_or(at, |it| it.get(at)))
    }

    fn buffered(&self, item_iter: ItemIter) -> ItemIter {
        if self.shuffles {
            shuffled(item_iter, BUFFER_SAMPLES, BUFFER_BYTES, self.random(RngDomain::SourceBuffer, 0))
        } else {
            item_iter
        }
    }
}

impl Dataset {
    pub(crate) fn item_iter(&self, pass: &EpochContext) -> ItemIter {
        match &self.0.node {
            Node::Source | Node::Picked(..) | Node::Packed(..) => self.numbered(pass),
            Node::Staged(_) | Node::Concat(_) | Node::Mix(_) if self.len().is_some() => self.numbered(pass),
            Node::Streams(streams) => pass.buffered(read(streams.clone(), pass.clone())),
            Node::Staged(input) => input.item_iter(pass),
            Node::Mix(mix) => mix.item_iter(pass),
            Node::Concat(parts) => {
                let (parts, pass) = (parts.clone(), pass.clone());
                let order = pass.numbers(parts.list.len() as u64, Share::ALL);
                Box::new(order.flat_map(move |part| parts.item_iter(part as usize, &pass)))
            }
            // Its numbers count all samples in their fixed order, so every reader has to go through them all.
            Node::Slice(input, stride) => pass.buffered(
                pass.share
                    .of(every(input.item_iter(&EpochContext { share: Share::ALL, ..pass.fixed() }), *stride)),
            ),
            &Node::Subsample(ref input, filter) => Box::new(
                input
                    .item_iter(pass)
                    .filter(move |item| item.as_ref().map_or(true, |item| filter.keeps(item))),
            ),
            Node::Select(input, keep) => input.made(pass, Some(keep.clone())),
            Node::Shuffle { input, buffer, seed } => {
                shuffled(input.item_iter(pass), *buffer, u64::MAX, pass.random(RngDomain::Buffer, *seed))
            }
            Node::Cache(input, kept) => {
                let (kept, own_pass) = (kept.clone(), pass.clone());
                let whole = kept.lock().unpoisoned().get(&pass.share).cloned();
                let item_iter: ItemIter = match whole {
                    Some(items) => Box::new((0..items.len()).map(move |at| Ok(items[at].clone()))),
                    None => {
                        let (share, made) = (
                            pass.share,
                            input.made(&EpochContext { sample_seed: [0; 2], ..pass.fixed() }, None),
                        );
                        recorded(made, move |items| _ = kept.lock().unpoisoned().insert(share, items))
                    }
                };
                pass.buffered(Box::new(item_iter.map(move |item| item.map(|item| own_pass.restamp(item)))))
            }
        }
    }

    fn numbered(&self, pass: &EpochContext) -> ItemIter {
        self.begin_pass();
        let (data, pass, [seed, epoch]) = (self.clone(), pass.clone(), pass.order);
        let mut mixed = MixOrder::of(self, if pass.shuffles { Method::Full } else { Method::Off }, seed);
        let permuting = EpochContext { shuffles: pass.shuffles && mixed.is_none(), ..pass.clone() };
        let numbers = permuting.numbers(self.len().unwrap_or(0), pass.share);
        Box::new(numbers.map(move |number| {
            let item = mixed
                .as_mut()
                .map_or_else(|| data.item(number, epoch), |order| order.pick(epoch, number).item());
            let item = data.identified(item);
            // A mix may hold a sample twice, and each is to have choices of its own.
            pass.stop.check().map(|()| Item { id: item.id, ..pass.stamp(Item { id: number, ..item }) })
        }))
    }

    /// Items that hold their finished samples, less those that `keep` refuses.
    fn made(&self, pass: &EpochContext, keep: Option<Arc<Predicate>>) -> ItemIter {
        match OrderedParallelMap::start(self, pass, &Projection::all(), keep) {
            Err(error) => Box::new(std::iter::once(Err(error))),
            Ok(parallel_map) => Box::new(parallel_map.map(|made| {
                let (item, sample) = made?;
                let body = match sample {
                    Ok(sample) => Body::Held(Arc::new(sample)),
                    Err(error) if error.kind() == ErrorKind::Sample => Body::Bad(error),
                    Err(error) => return Err(error),
                };
                Ok(Item { chain: 0, body, ..item })
            })),
        }
    }
}

/// Reads this reader's share of the streams. They are split by shard, or by sample if some reader would get no shard.
fn read(streams: Arc<Streams>, pass: EpochContext) -> ItemIter {
    let shards = streams.names().len() as u64;
    let (by_shard, by_sample) =
        if shards >= pass.share.count { (pass.share, Share::ALL) } else { (Share::ALL, pass.share) };
    by_sample.of(Box::new(pass.numbers(shards, by_shard).flat_map(move |shard| {
        let pass = pass.clone();
        streams.clone().read(shard as usize, pass.stop.clone()).zip(0..).map(move |(sample, number)| {
            let sample = sample?;
            let (size, id) = (sample.stored_size(), hash(shard, number));
            Ok(pass.stamp(Item { id, size, ..Item::new(Body::Held(Arc::new(sample))) }))
        })
    })))
}

/// Keeps the items of a stride, and reads no further than it must.
fn every(mut item_iter: ItemIter, Stride { start: mut wanted, stop, step }: Stride) -> ItemIter {
    let mut count = 0;
    Box::new(std::iter::from_fn(move || {
        while wanted < stop {
            let item = item_iter.next()?;
            count += 1;
            if item.is_err() || count > wanted {
                wanted = wanted.saturating_add(step);
                return Some(item);
            }
        }
        None
    }))
}

/// Shuffles items in a buffer. An error comes at once. Emptying the buffer first would give an order that a replay
/// does not repeat.
fn shuffled(item_iter: ItemIter, most_items: usize, most_bytes: u64, mut random: Random) -> ItemIter {
    let (mut input, mut buffer, mut bytes) = (Some(item_iter), Vec::<Item>::new(), 0);
    Box::new(std::iter::from_fn(move || {
        while buffer.len() < most_items
            && bytes < most_bytes
            && let Some(item_iter) = &mut input
        {
            match item_iter.next() {
                Some(Ok(item)) => {
                    bytes += item.size;
                    buffer.push(item);
                }
                None => input = None,
                failure => return failure,
            }
        }
        if buffer.is_empty() {
            return None;
        }
        let item = buffer.swap_remove(random.below(buffer.len() as u64) as usize);
        bytes -= item.size;
        Some(Ok(item))
    }))
}

/// Gives `keep` all the items, if the iterator is read to its end without an error.
fn recorded(mut item_iter: ItemIter, keep: impl Fn(Arc<[Item]>) + Send + 'static) -> ItemIter {
    let mut items = Some(Vec::new());
    Box::new(std::iter::from_fn(move || {
        let Some(item) = item_iter.next() else {
            keep(items.take()?.into());
            return None;
        };
        let item = item.and_then(|item| match &item.body {
            Body::Held(sample) => Ok(Item { body: Body::Held(Arc::new(sample.independent()?)), ..item }),
            _ => Ok(item),
        });
        match &item {
            Ok(item) => items.as_mut()?.push(item.clone()),
            Err(_) => items = None,
        }
        Some(item)
    }))
}
