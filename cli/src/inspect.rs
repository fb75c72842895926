//! `info` and `ls`: the commands that show what a source's indexes hold.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tarfeed::{Dataset, Shard, internal};

use crate::filter::Filter;
use crate::source::SourceArguments;
use crate::terminal::{count, escaped, size, write_json};

const MAX_FIELDS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Listing {
    #[command(flatten)]
    source: SourceArguments,
    /// Stop after this many samples
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    filter: Filter,
}

/// Counts, for each field, how many samples have it and their bytes in all.
fn tally_fields<'a>(shards: impl Iterator<Item = &'a Shard>) -> BTreeMap<&'a str, (u64, u64)> {
    let mut fields = BTreeMap::new();
    for (name, bytes) in shards.flat_map(Shard::listing).flat_map(|(_, fields)| fields) {
        let (samples, total) = fields.entry(name).or_insert((0, 0));
        *samples += 1;
        *total += bytes;
    }
    fields
}

pub(crate) fn info(source: &SourceArguments, json: bool, out: &mut impl Write) -> Result<()> {
    let data = source.open()?;
    let all = data.shards()?;
    let (shards, bytes) = (all.clone().count(), all.clone().map(Shard::size).sum::<u64>());
    let fields = tally_fields(all.clone());
    if json {
        let field = |(&name, &(samples, bytes)): (&&str, _)| {
            (name.to_owned(), json!({"samples": samples, "bytes": bytes}))
        };
        let fields: Map<_, _> = fields.iter().map(field).collect();
        let samples = data.len().unwrap_or(0);
        return write_json(
            out,
            &json!({"shards": shards, "samples": samples, "bytes": bytes, "fields": fields}),
        );
    }
    let counts = || all.clone().map(Shard::samples);
    let (fewest, most) = (counts().min().unwrap_or(0), counts().max().unwrap_or(0));
    writeln!(out, "shards   {} ({})", count(shards as u64), size(bytes))?;
    writeln!(
        out,
        "samples  {} ({} to {} a shard)",
        count(data.len().unwrap_or(0)),
        count(fewest),
        count(most)
    )?;
    writeln!(out, "\n{:<16} {:>14} {:>12} {:>12}", "field", "samples", "mean size", "total")?;
    for (name, &(samples, bytes)) in fields.iter().take(MAX_FIELDS_SHOWN) {
        let name = escaped(name.as_bytes());
        writeln!(out, "{name:<16} {:>14} {:>12} {:>12}", count(samples), size(bytes / samples), size(bytes))?;
    }
    if fields.len() > MAX_FIELDS_SHOWN {
        writeln!(out, "and {} more fields, which --json lists", fields.len() - MAX_FIELDS_SHOWN)?;
    }
    Ok(())
}

pub(crate) fn list(
    Listing { source, limit, filter }: &Listing,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let (mut left, mut filter) = (limit.unwrap_or(usize::MAX), filter.clone());
    if limit.is_none() {
        list_first(&mut left, (&source.open()?, &mut filter), json, out)?;
        return filter.check_found();
    }
    // A look at a few samples must not index, or fetch, every shard.
    for shard in internal::expand(&source.storage.options()?, &source.sources)? {
        if left == 0 {
            return Ok(());
        }
        let one = SourceArguments { sources: vec![shard], storage: source.storage.clone() };
        let data = one.open_with(|options| internal::as_listed(options, Vec::new()))?;
        list_first(&mut left, (&data, &mut filter), json, out)?;
    }
    filter.check_found()
}

/// Lists samples until none is `left` to list.
fn list_first(
    left: &mut usize,
    (data, filter): (&Dataset, &mut Filter),
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let kept = filter.numbers(data)?;
    let samples = data.shards()?.flat_map(|shard| shard.listing().map(move |sample| (shard.path(), sample)));
    let is_kept =
        |(_, number): &(_, u64)| kept.as_ref().is_none_or(|kept| kept.binary_search(number).is_ok());
    for ((shard, (key, fields)), _) in samples.zip(0..).filter(is_kept).take(*left) {
        *left -= 1;
        if json {
            let fields: Map<_, _> = fields.map(|(name, bytes)| (name.into(), Value::from(bytes))).collect();
            let (shard, key) = (shard.to_string_lossy(), key.to_string_lossy());
            write_json(out, &json!({"shard": shard, "key": key, "fields": fields}))?;
        } else {
            let [shard, key] = [shard.as_os_str(), key].map(|name| escaped(name.as_encoded_bytes()));
            let fields: Vec<_> =
                fields.map(|(name, bytes)| format!("{}:{bytes}", escaped(name.as_bytes()))).collect();
            writeln!(out, "{shard}\t{key}\t{}", fields.join(" "))?;
        }
    }
    Ok(())
}
