//! `info` and `ls`: the commands that need only a source's indexes.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tarfeed::{Dataset, Shard, internal};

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

pub(crate) fn list(Listing { source, limit }: &Listing, json: bool, out: &mut impl Write) -> Result<()> {
    let Some(mut left) = *limit else { return list_first(usize::MAX, &source.open()?, json, out) };
    // A look at a few samples must not index, or fetch, every shard.
    for shard in internal::expand(&source.storage.options()?, &source.sources)? {
        if left == 0 {
            break;
        }
        let one = SourceArguments { sources: vec![shard], storage: source.storage.clone() };
        let data = one.open_with(|options| internal::as_listed(options, Vec::new()))?;
        list_first(left, &data, json, out)?;
        left = left.saturating_sub(data.len().unwrap_or(0) as usize);
    }
    Ok(())
}

fn list_first(limit: usize, data: &Dataset, json: bool, out: &mut impl Write) -> Result<()> {
    let samples = data.shards()?.flat_map(|shard| shard.listing().map(move |sample| (shard.path(), sample)));
    for (shard, (key, fields)) in samples.take(limit) {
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
