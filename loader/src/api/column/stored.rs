//! Fills in a column from what the cache has for each shard, and adds what it lacks.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use super::cells::Cells;
use super::scan::Scan;
use crate::dataset::Dataset;
use crate::dataset::stages::{Body, Origin, StageChain};
use crate::executor::bad_samples::OnError;
use tarfeed_base::cancel::check_cancelled;
use tarfeed_base::error::{ErrorKind, Result};
use tarfeed_base::threads;
use tarfeed_shards::shard::{ColumnCache, ColumnClaim, ColumnFile, Shards};

/// The least that is read at a time: enough to occupy the threads, and little enough to be shared among ranks.
const ROUND_SAMPLES: u64 = 1 << 15;
/// The most shards in a round. Each holds a lock file open.
const ROUND_SHARDS: usize = 64;
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(20);

/// The number of a chain, and of a shard in its list.
type ShardKey = (usize, usize);

/// A shard that some of the dataset's samples are in.
struct Wanted<'a> {
    key: ShardKey,
    /// The numbers of its samples in its list.
    samples: Range<u64>,
    /// How many of them the dataset has.
    count: u64,
    file: ColumnFile<'a>,
}

impl Wanted<'_> {
    fn len(&self) -> u64 {
        self.samples.end - self.samples.start
    }

    fn load(&self) -> Option<Cells> {
        Cells::decode(&self.file.load()?, self.len() as usize)
    }
}

/// Returns the values that the cache has or is worth giving. The others are left as gaps.
pub(super) fn cells(data: &Dataset, scan: &Scan, on_error: OnError) -> Result<Cells> {
    let (cache, mut cells) = (ColumnCache::default(), Cells::new(data.len().unwrap_or(0) as usize)?);
    let Some(spec) = scan.field.recipe() else { return Ok(cells) };
    let recipe =
        |chain: &StageChain| Some(format!("{} {} {spec}", env!("CARGO_PKG_VERSION"), chain.recipe()?));
    let recipes: Vec<_> = data.chains().iter().map(recipe).collect();
    if recipes.iter().all(Option::is_none) {
        return Ok(cells);
    }

    let mut counts = BTreeMap::new();
    each_run(data, |key, _, rows| {
        *counts.entry(key).or_insert(0) += rows.len() as u64;
        Ok(())
    })?;
    let counts = Vec::from_iter(counts);
    let look_up = |_: &mut (), at: usize| {
        let (key @ (chain, shard), count) = counts[at];
        let (Some(shards), Some(recipe)) = (shards_of(&data.chains()[chain]), &recipes[chain]) else {
            return Ok(None);
        };
        let samples = shards.starts[shard]..shards.starts[shard + 1];
        let wanted = cache.file(shards, shard, recipe)?.map(|file| Wanted { key, samples, count, file });
        Ok(wanted.map(|wanted| (wanted.load(), wanted)))
    };
    let (mut parts, mut missing) = (HashMap::new(), Vec::new());
    for (part, wanted) in threads::map(counts.len(), threads::for_disk(), look_up)?.into_iter().flatten() {
        match part {
            Some(part) => {
                scan.advance(wanted.count);
                parts.insert(wanted.key, part);
            }
            // A few samples of a shard are read more cheaply by themselves.
            None => missing.extend((2 * wanted.count >= wanted.len()).then_some(wanted)),
        }
    }
    make(data, (scan, on_error), missing, &mut parts)?;

    each_run(data, |key, number, mut rows| {
        let Some(part) = parts.get(&key) else { return Ok(()) };
        rows.try_fold(number, |number, row| cells.put(number, part, row).map(|()| number + 1)).map(drop)
    })?;
    Ok(cells)
}

/// Works out and saves the parts of `missing` shards, but waits for those that another process is working on. What it
/// leaves undone is read without the cache.
fn make(
    data: &Dataset,
    (scan, on_error): (&Scan, OnError),
    mut missing: Vec<Wanted>,
    parts: &mut HashMap<ShardKey, Cells>,
) -> Result<()> {
    // Shards are taken from the end of the list, which is cheap.
    missing.reverse();
    while !missing.is_empty() {
        let (mut round, mut busy, mut samples) = (Vec::<(Wanted, ColumnClaim)>::new(), Vec::new(), 0);
        while samples < ROUND_SAMPLES
            && round.len() < ROUND_SHARDS
            && let Some(wanted) =
                missing.pop_if(|next| round.first().is_none_or(|(first, _)| first.key.0 == next.key.0))
        {
            let Ok(claim) = wanted.file.claim() else { return Ok(()) };
            match (wanted.load(), claim) {
                (Some(part), _) => {
                    scan.advance(wanted.count);
                    parts.insert(wanted.key, part);
                }
                (None, Some(claim)) => {
                    samples += wanted.len();
                    round.push((wanted, claim));
                }
                (None, None) => busy.push(wanted),
            }
        }
        missing.splice(..0, busy);
        let Some(chain) = round.first().map(|(first, _)| &data.chains()[first.key.0]) else {
            check_cancelled()?;
            std::thread::sleep(if missing.is_empty() { Duration::ZERO } else { WAIT_FOR_OTHERS });
            continue;
        };
        let numbers = round.iter().flat_map(|(wanted, _)| wanted.samples.clone());
        let cells = match scan.cells(&Dataset::of_chain(chain).take(numbers)?, OnError::Skip) {
            // The samples that do not go together may be some that the dataset leaves out.
            Err(error) if error.kind() == ErrorKind::Batch => return Ok(()),
            other => other?,
        };
        let (mut start, mut will_fail) = (0, false);
        for (wanted, _claim) in round {
            let len = wanted.len() as usize;
            let bytes = cells.encode(start..start + len);
            will_fail |= on_error == OnError::Raise
                && wanted.count >= wanted.len()
                && cells.is_filled[start..][..len].contains(&false);
            parts.extend(Cells::decode(&bytes, len).map(|part| (wanted.key, part)));
            wanted.file.save(bytes);
            start += len;
        }
        if will_fail {
            break;
        }
    }
    Ok(())
}

fn shards_of(chain: &StageChain) -> Option<&Shards> {
    if let Origin::Shards(shards) = &chain.origin { Some(shards) } else { None }
}

/// Calls `visit` for each run of the dataset's samples that follow one another in a shard, with that shard, the number
/// of the run's first sample, and the run's rows in the shard.
fn each_run(
    data: &Dataset,
    mut visit: impl FnMut(ShardKey, usize, Range<usize>) -> Result<()>,
) -> Result<()> {
    let (len, mut number) = (data.len().unwrap_or(0), 0);
    let stored = |number: u64| {
        let item = data.item(number, 0);
        if let Body::At(at) = item.body { Some((item.chain, at)) } else { None }
    };
    while number < len {
        let mut count = 1;
        if let Some((chain, first)) = stored(number)
            && let Some(shards) = shards_of(&data.chains()[chain])
        {
            let place = shards.place(first);
            let most = (shards.starts[place.shard + 1] - first).min(len - number);
            count = (1..most).find(|&it| stored(number + it) != Some((chain, first + it))).unwrap_or(most);
            visit((chain, place.shard), number as usize, place.sample..place.sample + count as usize)?;
        }
        number += count;
    }
    Ok(())
}
