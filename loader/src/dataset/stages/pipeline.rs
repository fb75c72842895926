//! Takes items, which only say where a sample is, through their stages.

use std::sync::Arc;
use std::time::Duration;

use super::memo::Kept;
use super::{Chunk, Needs, Passenger, Stage, Stored};
use tarfeed_base::call_lock::{CallLock, Function};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::Luck;
use tarfeed_base::value::Sample;
use tarfeed_shards::shard::{Piece, Place, Shards, Span};

/// Stands in for the size of a row, so that rows share a task as small samples do.
const BYTES_OF_A_ROW: u64 = 2 << 10;

pub(crate) type RowFunction = Function<dyn Fn(u64) -> Result<Sample> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Origin {
    Shards(Arc<Shards>),
    Rows(u64, Arc<RowFunction>),
    /// Its items bring their samples with them.
    Stream,
}

/// One source of a dataset, and the stages between it and the dataset's end.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) origin: Origin,
    pub(crate) stages: Vec<Stage>,
}

#[derive(Clone)]
pub(crate) enum Body {
    /// A number in the route's origin.
    At(u64),
    Held(Arc<Sample>),
    /// A stage before a `select` failed on it. It keeps its place, as any bad sample does.
    Bad(Error),
}

/// A sample that has yet to be made. Making it again gives the same.
#[derive(Clone)]
pub(crate) struct Item {
    pub(crate) route: usize,
    pub(crate) body: Body,
    /// In a stream: a hash of where it is stored.
    pub(crate) id: u64,
    /// `None` until its place in a pass is known.
    pub(crate) luck: Option<Luck>,
    /// The stored bytes that it holds or was made from.
    pub(crate) size: u64,
    /// What has been asked of a server for it.
    pub(crate) pieces: Vec<Arc<Piece>>,
}

impl Item {
    pub(crate) fn new(body: Body) -> Self {
        Self { route: 0, body, id: 0, luck: None, size: 0, pieces: Vec::new() }
    }
}

/// A dataset's routes, with what one consumer needs of them.
pub(crate) struct Pipeline {
    routes: Vec<(Route, Needs)>,
    is_for_specs: bool,
    /// The consumer's lock on the user's functions, which all its pipelines share.
    pub(crate) turn: Arc<CallLock>,
}

impl Pipeline {
    pub(crate) fn new(routes: &[Route], wanted: &Needs, is_for_specs: bool, turn: Arc<CallLock>) -> Self {
        let needs = |route: &Route| route.stages.iter().rfold(wanted.clone(), Needs::before);
        Self {
            routes: routes.iter().map(|route| (route.clone(), needs(route))).collect(),
            is_for_specs,
            turn,
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.routes
            .iter()
            .any(|(route, _)| matches!(&route.origin, Origin::Shards(shards) if shards.are_remote))
    }

    /// Where an item is, and what is needed of it, if that has to come from a server.
    pub(super) fn remote(&self, item: &Item) -> Option<(&Arc<Shards>, Place, &Needs)> {
        let (route, needs) = &self.routes[item.route];
        let (Origin::Shards(shards), &Body::At(number)) = (&route.origin, &item.body) else { return None };
        let place = shards.place(number);
        (shards.list[place.shard].location.is_remote() && kept(route, number).is_none())
            .then_some((shards, place, needs))
    }

    /// Adds the ranges that an item needs, and returns about how many bytes it takes in.
    pub(crate) fn add_spans(&self, item: &Item, spans: &mut Vec<Span>) -> u64 {
        let (route, needs) = &self.routes[item.route];
        match (&route.origin, &item.body) {
            (Origin::Shards(shards), &Body::At(number)) if kept(route, number).is_none() => {
                shards.add_spans(number, needs, spans)
            }
            (_, Body::At(_)) => BYTES_OF_A_ROW,
            _ => item.size,
        }
    }

    /// Each item's sample, and the stored bytes that it was made from. `finish` is a last stage for all.
    /// Time that is spent in plain reads is added to `reading`.
    pub(crate) fn run<'a>(
        &self,
        items: impl Iterator<Item = &'a Item> + Clone,
        (spans, reading): (&mut [Span], &mut Duration),
        is_wanted: &dyn Fn() -> bool,
        finish: impl FnOnce(&mut Chunk),
    ) -> Vec<(Result<Sample>, u64)> {
        let mut passengers: Vec<_> = items.clone().map(|item| self.board(item, (spans, reading))).collect();
        let mut used: Vec<usize> = items.clone().map(|item| item.route).collect();
        used.sort_unstable();
        used.dedup();
        for number in used {
            let own = passengers.iter_mut().zip(items.clone()).filter(|(_, item)| item.route == number);
            self.travel(&self.routes[number].0, own.map(|(passenger, _)| passenger).collect(), is_wanted);
        }
        finish(&mut Chunk { passengers: passengers.iter_mut().collect(), is_wanted, turn: &self.turn });
        passengers.into_iter().map(|passenger| (passenger.sample, passenger.stored.size)).collect()
    }

    fn board(&self, item: &Item, io: (&mut [Span], &mut Duration)) -> Passenger {
        let (route, needs) = &self.routes[item.route];
        let passenger = |sample, number, size, step| Passenger {
            sample,
            stored: Stored { number, size },
            luck: item.luck,
            step,
        };
        match &item.body {
            Body::Held(sample) => passenger(Ok(Sample::clone(sample)), 0, item.size, 1),
            Body::Bad(error) => passenger(Err(error.clone()), 0, item.size, 1),
            &Body::At(number) => match (kept(route, number), &route.origin) {
                (Some((stage, (sample, size))), _) => {
                    passenger(sample.independent(), number, *size, stage + 2)
                }
                (None, Origin::Shards(shards)) => {
                    let sample = shards.sample(number, (needs, &item.pieces), io);
                    let size = sample.as_ref().map_or(0, Sample::stored_size);
                    passenger(sample, number, size, 1)
                }
                (None, _) => passenger(Ok(Sample::new(number.to_string())), number, 0, 0),
            },
        }
    }

    fn travel(&self, route: &Route, mut passengers: Vec<&mut Passenger>, is_wanted: &dyn Fn() -> bool) {
        fn at<'a>(passengers: &'a mut [&mut Passenger], step: usize) -> Vec<&'a mut Passenger> {
            let arrived = passengers.iter_mut().filter(|passenger| passenger.step <= step);
            arrived.map(|passenger| &mut **passenger).collect()
        }
        let turn = &*self.turn;
        if let Origin::Rows(_, row) = &route.origin {
            let fetch =
                |sample: &mut Sample, stored: Stored, _| (row.call)(stored.number).map(|row| *sample = row);
            Chunk { passengers: at(&mut passengers, 0), is_wanted, turn }.each_calling(
                &row.locks,
                |_| true,
                fetch,
            );
        }
        for number in 0..route.stages.len() {
            let mut chunk = Chunk { passengers: at(&mut passengers, number + 1), is_wanted, turn };
            chunk.apply(&route.stages, number, self.is_for_specs);
        }
    }
}

/// The last cache of a route that holds the sample, and the sample.
fn kept(route: &Route, number: u64) -> Option<(usize, &Kept)> {
    route.stages.iter().enumerate().rev().find_map(|(at, stage)| match stage {
        Stage::Cache(memo) => Some((at, memo.get(number)?)),
        _ => None,
    })
}
