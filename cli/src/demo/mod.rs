//! `demo`: writes shards of made-up photos, and benchmarks them.

mod photo;

use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use tarfeed::{OpenOptions, Sample, ShardWriter};

use crate::pack::literal;
use crate::signals::scratch_folder;
use crate::source::SourceArguments;
use crate::terminal::progress_bar;
use crate::{bench, seek_points};

const SHARDS: u64 = 4;
const CLASSES: u64 = 10;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Where to keep the shards, as demo-0.tar to demo-3.tar [default: a temporary folder]
    folder: Option<PathBuf>,
    /// How many photos to make, at about 110 KB each
    #[arg(long, default_value_t = 2000, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    samples: u32,
    #[command(flatten)]
    options: bench::Options,
}

pub(crate) fn run(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let temporary;
    let folder = match &arguments.folder {
        Some(folder) => folder,
        None => {
            temporary = scratch_folder(&std::env::temp_dir())
                .context("cannot make a temporary folder; name a folder to use")?;
            temporary.path()
        }
    };
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {folder:?}"))?;
    let sources: Vec<PathBuf> = (0..SHARDS.min(arguments.samples.into()))
        .map(|shard| folder.join(format!("demo-{shard}.tar")))
        .collect();
    write_shards(&sources, arguments.samples.into())?;
    // Indexes beside the shards go when they do, unlike ones in the cache.
    seek_points::add(&OpenOptions::new().write_indexes(true).open(&sources)?)?;
    bench::run(
        &bench::Arguments { source: SourceArguments::local(sources), options: arguments.options.clone() },
        json,
        out,
    )
}

fn write_shards(paths: &[PathBuf], samples: u64) -> Result<()> {
    let (bar, shards) = (&progress_bar("making photos", samples), paths.len() as u64);
    std::thread::scope(|scope| {
        let writers: Vec<_> = (paths.iter().zip(0..))
            .map(|(path, shard)| {
                let numbers = samples * shard / shards..samples * (shard + 1) / shards;
                let advice =
                    move || format!("cannot write {path:?}; name a writable folder with room for the shards");
                scope.spawn(move || write_shard(path, numbers, bar).with_context(advice))
            })
            .collect();
        writers.into_iter().try_for_each(|writer| writer.join().map_err(|_| anyhow!("a writer panicked"))?)
    })
}

fn write_shard(path: &Path, numbers: Range<u64>, bar: &ProgressBar) -> Result<()> {
    let mut writer = ShardWriter::new(literal(path))?.overwrite(true).max_bytes(u64::MAX);
    for number in numbers {
        let class = number % CLASSES;
        let photo = photo::photo(number, class as f32 / CLASSES as f32)?;
        writer.write(&Sample::new(format!("{number:06}")).with("jpg", photo).with("cls", class as i64))?;
        bar.inc(1);
    }
    Ok(writer.finish().map(drop)?)
}
