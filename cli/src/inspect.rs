//! `info`, `ls` and `index`: the commands that need only a source's indexes.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tarfeed::{Shard, rules};

use crate::seek_points;
use crate::source::Source;
use crate::terminal::{count, escaped, size, write_json};

const MOST_FIELDS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Listing {
    #[command(flatten)]
    source: Source,
    /// Stop after this many samples
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(clap::Args)]
pub(crate) struct Indexing {
    #[command(flatten)]
    source: Source,
    /// Where the list of shards and their counts goes [default: manifest.json beside the first shard]
    #[arg(long, value_name = "FILE.json")]
    manifest: Option<PathBuf>,
    /// Write no .tfi files, for shards that you can only read
    #[arg(long, requires = "manifest")]
    only_manifest: bool,
    /// Add seek points, with which JPEGs load about 1.5 times as fast. They take 3% of the photos' size
    #[arg(long, conflicts_with = "only_manifest")]
    jpeg: bool,
}

/// For each field, how many samples have it and their bytes in all.
fn tally_fields<'a>(shards: impl Iterator<Item = &'a Shard>) -> BTreeMap<&'a str, (u64, u64)> {
    let mut fields = BTreeMap::new();
    for (name, bytes) in shards.flat_map(Shard::listing).flat_map(|(_, fields)| fields) {
        let (samples, total) = fields.entry(name).or_insert((0, 0));
        *samples += 1;
        *total += bytes;
    }
    fields
}

pub(crate) fn info(source: &Source, json: bool, out: &mut impl Write) -> Result<()> {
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
    for (name, &(samples, bytes)) in fields.iter().take(MOST_FIELDS_SHOWN) {
        let name = escaped(name.as_bytes());
        writeln!(out, "{name:<16} {:>14} {:>12} {:>12}", count(samples), size(bytes / samples), size(bytes))?;
    }
    if fields.len() > MOST_FIELDS_SHOWN {
        writeln!(out, "and {} more fields, which --json lists", fields.len() - MOST_FIELDS_SHOWN)?;
    }
    Ok(())
}

pub(crate) fn list(listing: &Listing, json: bool, out: &mut impl Write) -> Result<()> {
    let data = listing.source.open()?;
    let samples = data.shards()?.flat_map(|shard| shard.listing().map(move |sample| (shard.path(), sample)));
    for (shard, (key, fields)) in samples.take(listing.limit.unwrap_or(usize::MAX)) {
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

pub(crate) fn index(
    Indexing { source, manifest, only_manifest, jpeg }: &Indexing,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let data = source.open_with(|options| {
        if *only_manifest { rules::recounting(options) } else { options.write_indexes(true) }
    })?;
    let shards = rules::counted(&data)?;
    let manifest = rules::write_manifest(&source.storage.options()?, &shards, manifest.as_deref())?;
    let points = jpeg.then(|| seek_points::add(&data)).transpose()?;
    let (shards, samples) = (shards.len() as u64, data.len().unwrap_or(0));
    if json {
        let manifest = manifest.as_ref().map(|name| name.to_string_lossy());
        let mut summary = json!({"shards": shards, "samples": samples, "manifest": manifest});
        points.into_iter().for_each(|points| summary["seek_points"] = seek_points::json(points));
        return write_json(out, &summary);
    }
    let (samples, shards) = (count(samples), count(shards));
    match only_manifest {
        true => writeln!(out, "counted {samples} samples in {shards} shards")?,
        false => {
            writeln!(out, "indexed {samples} samples; each of {shards} shards has a .tfi file beside it")?
        }
    }
    if let Some(points) = points {
        writeln!(out, "{}", seek_points::describe(points))?;
    }
    if let Some(manifest) = manifest {
        writeln!(out, "{manifest:?} lists them, and opens at once")?;
    }
    Ok(())
}
