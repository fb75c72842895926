//! `info`, `ls` and `index`: the commands that need only a source's indexes.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tarfeed::{Dataset, OpenOptions, Shard};

use crate::terminal::{count, escaped, progress_bar, size};

const MOST_FIELDS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Source {
    /// Shards: paths, folders, globs, or patterns like 'train-{000..127}.tar'
    #[arg(required = true, value_name = "SOURCE")]
    pub(crate) sources: Vec<PathBuf>,
}

impl Source {
    pub(crate) fn open(&self) -> tarfeed::Result<Dataset> {
        self.open_with(OpenOptions::new())
    }

    pub(crate) fn open_with(&self, options: OpenOptions) -> tarfeed::Result<Dataset> {
        let mut bar = None;
        let options = options.progress(move |progress| {
            let bar = bar.get_or_insert_with(|| progress_bar("indexing", progress.shards as u64));
            bar.set_position(progress.shards_done as u64);
            bar.set_message(format!(
                "{} shards, {} scanned",
                progress.shards_done,
                size(progress.bytes_scanned)
            ));
            ControlFlow::Continue(())
        });
        options.open(&self.sources)
    }
}

#[derive(clap::Args)]
pub(crate) struct Listing {
    #[command(flatten)]
    source: Source,
    /// Stop after this many samples
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
}

/// For each field, how many samples have it and their bytes in all.
fn tally_fields(data: &Dataset) -> BTreeMap<&str, (u64, u64)> {
    let mut fields = BTreeMap::new();
    for (name, bytes) in data.shards().flat_map(Shard::listing).flat_map(|(_, fields)| fields) {
        let (samples, total) = fields.entry(name).or_insert((0, 0));
        *samples += 1;
        *total += bytes;
    }
    fields
}

pub(crate) fn info(source: &Source, json: bool, out: &mut impl Write) -> Result<()> {
    let data = source.open()?;
    let (shards, bytes) = (data.shards().count(), data.shards().map(Shard::size).sum::<u64>());
    let fields = tally_fields(&data);
    if json {
        let field = |(&name, &(samples, bytes)): (&&str, _)| {
            (name.to_owned(), json!({"samples": samples, "bytes": bytes}))
        };
        let fields: Map<_, _> = fields.iter().map(field).collect();
        return Ok(writeln!(
            out,
            "{}",
            json!({"shards": shards, "samples": data.len().unwrap_or(0), "bytes": bytes, "fields": fields})
        )?);
    }
    let counts = || data.shards().map(Shard::samples);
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
    let samples = data.shards().flat_map(|shard| shard.listing().map(move |sample| (shard.path(), sample)));
    for (shard, (key, fields)) in samples.take(listing.limit.unwrap_or(usize::MAX)) {
        if json {
            let fields: Map<_, _> = fields.map(|(name, bytes)| (name.into(), Value::from(bytes))).collect();
            let (shard, key) = (shard.to_string_lossy(), key.to_string_lossy());
            writeln!(out, "{}", json!({"shard": shard, "key": key, "fields": fields}))?;
        } else {
            let [shard, key] = [shard.as_os_str(), key].map(|name| escaped(name.as_encoded_bytes()));
            let fields: Vec<_> =
                fields.map(|(name, bytes)| format!("{}:{bytes}", escaped(name.as_bytes()))).collect();
            writeln!(out, "{shard}\t{key}\t{}", fields.join(" "))?;
        }
    }
    Ok(())
}

pub(crate) fn index(source: &Source, json: bool, out: &mut impl Write) -> Result<()> {
    let data = source.open_with(OpenOptions::new().write_indexes(true))?;
    let shards = data.shards().count() as u64;
    if json {
        writeln!(out, "{}", json!({"shards": shards, "samples": data.len().unwrap_or(0)}))?;
    } else {
        writeln!(
            out,
            "indexed {} samples; each of {} shards has a .tfi file beside it",
            count(data.len().unwrap_or(0)),
            count(shards)
        )?;
    }
    Ok(())
}
