//! `index`: writes indexes beside the shards, and a manifest.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use tarfeed::internal;

use crate::seek_points;
use crate::source::SourceArguments;
use crate::terminal::{count, write_json};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: SourceArguments,
    /// Where the list of shards and their counts goes [default: manifest.json beside the first shard]
    #[arg(long, value_name = "FILE.json")]
    manifest: Option<PathBuf>,
    /// Write no .tfi files, for shards that you can only read
    #[arg(long, requires = "manifest")]
    only_manifest: bool,
    /// Add seek points, with which JPEGs load faster. They take 3% of the photos' size
    #[arg(long, conflicts_with = "only_manifest")]
    jpeg: bool,
}

pub(crate) fn run(
    Arguments { source, manifest, only_manifest, jpeg }: &Arguments,
    json: bool,
    out: &mut impl Write,
) -> Result<()> {
    let data = source.open_with(|options| {
        if *only_manifest { internal::recounting(options) } else { options.write_indexes(true) }
    })?;
    let shards = internal::counted(&data)?;
    let manifest = internal::write_manifest(&source.storage.options()?, &shards, manifest.as_deref())?;
    let points = jpeg.then(|| seek_points::add(&data)).transpose()?;
    let (shards, samples) = (shards.len() as u64, data.len().unwrap_or(0));
    if json {
        let manifest = manifest.as_ref().map(|name| name.to_string_lossy());
        let points = points.map(seek_points::json);
        return write_json(
            out,
            &json!({"shards": shards, "samples": samples, "manifest": manifest, "seek_points": points}),
        );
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
