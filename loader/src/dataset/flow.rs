//! One pass over a dataset from front to back, as items.
//!
//! Invariant: the items are a function of the dataset and the [`Pass`], whatever its threads, so a pass
//! can be replayed. Nothing is to be asked of a flow after an error.

use std::ops::Range;
use std::sync::Arc;

use super::evaluate::Evaluation;
use super::{Dataset, MixOrder, Shape, Stride, Workers};
use crate::dataset::stages::{Body, Item, Needs, Predicate};
use crate::order::{Method, Permutation};
use tarfeed_base::call_lock::CallLock;
use tarfeed_base::cancel::Stop;
use tarfeed_base::error::{ErrorKind, Result};
use tarfeed_base::random::{Luck, Purpose, Random, hash};
use tarfeed_base::sync::Unpoisoned;
use tarfeed_shards::stream::Streams;

/// The buffer of a loader's `shuffle`: this many samples, or fewer if they are this large together.
const BUFFER_SAMPLES: usize = 2000;
const BUFFER_BYTES: u64 = 256 << 20;

pub(crate) type Flow = Box<dyn Iterator<Item = Result<Item>> + Send>;

/// Which of how many readers this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Share {
    pub(crate) index: u64,
    pub(crate) count: u64,
}

impl Share {
    pub(crate) const ALL: Self = Self { index: 0, count: 1 };

    fn of(self, flow: Flow) -> Flow {
        every(flow, Stride { start: self.index, stop: u64::MAX, step: self.count })
    }
}

#[derive(Clone)]
pub(crate) struct Pass {
    /// The seed and the epoch behind each sample's random choices.
    pub(crate) luck: [u64; 2],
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
    pub(crate) stop: Stop,
}

impl Pass {
    pub(super) fn random(&self, purpose: Purpose, seed: u64) -> Random {
        Random::new(purpose, &[self.order[0], self.order[1], self.share.index, seed])
    }

    /// With choices that are unrelated to those for another part.
    pub(super) fn of_part(&self, part: u64) -> Self {
        let salted = |[seed, epoch]: [u64; 2]| [hash(seed, part), epoch];
        Self { luck: salted(self.luck), order: salted(self.order), ..self.clone() }
    }

    /// In the one order that no seed or epoch changes.
    fn fixed(&self) -> Self {
        Self { order: [0; 2], shuffles: false, ..self.clone() }
    }

    fn stamp(&self, item: Item) -> Item {
        let [seed, epoch] = self.luck;
        Item { luck: Some(Luck([seed, epoch, item.id])), ..item }
    }

    /// For an item that a cache made under seed 0. Any other seed that it has keeps parts and laps apart.
    fn restamp(&self, item: Item) -> Item {
        let Luck([salt, _, place]) = item.luck.unwrap_or(Luck([0, 0, item.id]));
        let [seed, epoch] = self.luck;
        Item { luck: Some(Luck([if salt == 0 { seed } else { hash(seed, salt) }, epoch, place])), ..item }
    }

    /// The numbers below `len` that fall to `share`, from a shuffle that all readers agree on.
    fn numbers(&self, len: u64, share: Share) -> impl Iterator<Item = u64> + Send + use<> {
        let shuffle =
            self.shuffles.then(|| Permutation::new(len, Random::new(Purpose::StreamOrder, &self.order)));
        (self.stretch.start + share.index..len.min(self.stretch.end))
            .step_by(share.count as usize)
            .map(move |at| shuffle.as_ref().map_or(at, |it| it.get(at)))
    }

    fn buffered(&self, flow: Flow) -> Flow {
        if self.shuffles {
            shuffled(flow, BUFFER_SAMPLES, BUFFER_BYTES, self.random(Purpose::SourceBuffer, 0))
        } else {
            flow
        }
    }
}

impl Dataset {
    pub(crate) fn flow(&self, pass: &Pass) -> Flow {
        match &self.0.shape {
            Shape::Source | Shape::Picked(..) => self.numbered(pass),
            Shape::Staged(_) | Shape::Concat(_) | Shape::Mix(_) if self.len().is_some() => {
                self.numbered(pass)
            }
            Shape::Streams(streams) => pass.buffered(read(streams.clone(), pass.clone())),
            Shape::Staged(input) => input.flow(pass),
            Shape::Mix(mix) => mix.flow(pass),
            Shape::Concat(parts) => {
                let (parts, pass) = (parts.clone(), pass.clone());
                let order = pass.numbers(parts.list.len() as u64, Share::ALL);
                Box::new(order.flat_map(move |part| parts.flow(part as usize, &pass)))
            }
            // Its numbers count all samples in their fixed order, so every reader has to go through them all.
            Shape::Slice(input, stride) => pass.buffered(
                pass.share.of(every(input.flow(&Pass { share: Share::ALL, ..pass.fixed() }), *stride)),
            ),
            &Shape::Subsample(ref input, coin) => Box::new(
                input.flow(pass).filter(move |item| item.as_ref().map_or(true, |item| coin.keeps(item))),
            ),
            Shape::Select(input, keep) => input.made(pass, Some(keep.clone())),
            Shape::Shuffle { input, buffer, seed } => {
                shuffled(input.flow(pass), *buffer, u64::MAX, pass.random(Purpose::Buffer, *seed))
            }
            Shape::Cache(input, kept) => {
                let (kept, own_pass) = (kept.clone(), pass.clone());
                let whole = kept.lock().unpoisoned().get(&pass.share).cloned();
                let flow: Flow = match whole {
                    Some(items) => Box::new((0..items.len()).map(move |at| Ok(items[at].clone()))),
                    None => {
                        let (share, made) =
                            (pass.share, input.made(&Pass { luck: [0; 2], ..pass.fixed() }, None));
                        recorded(made, move |items| _ = kept.lock().unpoisoned().insert(share, items))
                    }
                };
                pass.buffered(Box::new(flow.map(move |item| item.map(|item| own_pass.restamp(item)))))
            }
        }
    }

    fn numbered(&self, pass: &Pass) -> Flow {
        self.begin_pass();
        let (data, pass, [seed, epoch]) = (self.clone(), pass.clone(), pass.order);
        let mut mixed = MixOrder::of(self, if pass.shuffles { Method::Full } else { Method::Off }, seed);
        let permuting = Pass { shuffles: pass.shuffles && mixed.is_none(), ..pass.clone() };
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
    fn made(&self, pass: &Pass, keep: Option<Arc<Predicate>>) -> Flow {
        match Evaluation::start(self, pass, &Needs::all(), keep) {
            Err(error) => Box::new(std::iter::once(Err(error))),
            Ok(evaluation) => Box::new(evaluation.map(|made| {
                let (item, sample) = made?;
                let body = match sample {
                    Ok(sample) => Body::Held(Arc::new(sample)),
                    Err(error) if error.kind() == ErrorKind::Sample => Body::Bad(error),
                    Err(error) => return Err(error),
                };
                Ok(Item { route: 0, body, ..item })
            })),
        }
    }
}

/// Deals by shard, or by sample if some reader would get no shard.
fn read(streams: Arc<Streams>, pass: Pass) -> Flow {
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

/// Reads no further than it must.
fn every(mut flow: Flow, Stride { start: mut wanted, stop, step }: Stride) -> Flow {
    let mut count = 0;
    Box::new(std::iter::from_fn(move || {
        while wanted < stop {
            let item = flow.next()?;
            count += 1;
            if item.is_err() || count > wanted {
                wanted = wanted.saturating_add(step);
                return Some(item);
            }
        }
        None
    }))
}

/// An error comes at once. Emptying the buffer first would give an order that a replay does not repeat.
fn shuffled(flow: Flow, most_items: usize, most_bytes: u64, mut random: Random) -> Flow {
    let (mut input, mut buffer, mut bytes) = (Some(flow), Vec::<Item>::new(), 0);
    Box::new(std::iter::from_fn(move || {
        while buffer.len() < most_items
            && bytes < most_bytes
            && let Some(flow) = &mut input
        {
            match flow.next() {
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

/// Gives `keep` all the items, if the flow is read to its end without an error.
fn recorded(mut flow: Flow, keep: impl Fn(Arc<[Item]>) + Send + 'static) -> Flow {
    let mut items = Some(Vec::new());
    Box::new(std::iter::from_fn(move || {
        let Some(item) = flow.next() else {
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
