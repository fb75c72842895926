//! Cuts the samples into even shards, and writes those side by side.

use std::path::PathBuf;

use anyhow::Result;
use tarfeed::{Dataset, Reading, Sample, ShardWriter, Value};

use super::{Arguments, Planned, literal};
use crate::terminal::progress_bar;

/// Cuts the order into as few shards as the limits allow, whose counts differ by one at most.
pub(super) fn cut_evenly<'a>(order: &'a [u64], planned: &[Planned], arguments: &Arguments) -> Vec<&'a [u64]> {
    let cut = |shards: usize| {
        (0..shards).map(move |shard| &order[order.len() * shard / shards..order.len() * (shard + 1) / shards])
    };
    let bytes = |shard: &[u64]| {
        shard.iter().map(|&number| planned[number as usize].bytes).sum::<u64>() + tarfeed::internal::END_BYTES
    };
    let by_count = (order.len() as u64).div_ceil(arguments.max_samples.unwrap_or(u64::MAX));
    let fewest = (by_count.max(bytes(order).div_ceil(arguments.max_bytes)) as usize).min(order.len());
    // A few huge samples are no reason to make every shard tiny.
    let mut counts = (fewest..=(2 * fewest).min(order.len())).step_by(fewest.div_ceil(64));
    let shards = counts
        .find(|&shards| cut(shards).all(|shard| shard.len() == 1 || bytes(shard) <= arguments.max_bytes));
    if shards.is_none() {
        tracing::warn!(
            "the samples differ so much in size that some even shards are larger than --max-bytes"
        );
    }
    cut(shards.unwrap_or(fewest)).collect()
}

pub(super) fn write_shards(
    data: &Dataset,
    planned: &[Planned],
    shards: &[&[u64]],
    paths: &[PathBuf],
    Arguments { baseline, storage, .. }: &Arguments,
) -> Result<()> {
    let bar = progress_bar("packing", planned.len() as u64);
    let write = |_: &mut (), shard: usize| {
        let numbers = shards[shard];
        let writer = ShardWriter::new(literal(&paths[shard]))?.storage_options(storage.pairs()?)?;
        let mut writer = writer.overwrite(true).max_bytes(u64::MAX);
        // In their own order, remote samples are fetched ahead.
        let is_stretch = numbers.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        let stretch =
            || data.slice(numbers[0]..numbers[0] + numbers.len() as u64, 1)?.read(Reading::new().threads(1));
        let mut stretch = is_stretch.then(stretch).transpose()?;
        for &number in numbers {
            tarfeed::internal::check_cancelled()?;
            let sample = stretch.as_mut().and_then(Iterator::next).unwrap_or_else(|| data.get(number));
            let sample = sample?.with_key(&planned[number as usize].key);
            writer.write(&if *baseline { with_baseline_jpegs(sample)? } else { sample })?;
            bar.inc(1);
        }
        writer.finish().map(drop)
    };
    // Loose files and finishing a shard both wait for the disk.
    let threads = (2 * std::thread::available_parallelism().map_or(1, usize::from)).min(32);
    tarfeed::internal::threads::map(shards.len(), threads, write)?;
    Ok(())
}

fn with_baseline_jpegs(mut sample: Sample) -> tarfeed::Result<Sample> {
    for entry in &mut sample.entries {
        if let Value::Bytes(bytes) = &mut entry.value
            && let Some(baseline) = bytes.read(tarfeed::internal::to_baseline)?
        {
            *bytes = baseline.into();
        }
    }
    Ok(sample)
}
