//! `pack`: turns loose files, JSON Lines or other shards into even shards with their indexes.
//!
//! - `folder` lists a folder of `loose_file`s and makes samples of them, and `archive` lists a tar file as one.
//! - `metadata` gives those samples the rows of a table, which `spreadsheet` and `cells` read if it is CSV.
//! - `keys` makes each key one that reads back, and `classes` has the list of class names.
//! - `shards` cuts and writes the shards, and `drafts` names them once all are written.

mod archive;
mod cells;
mod classes;
mod drafts;
mod folder;
mod keys;
mod loose_file;
mod metadata;
mod shards;
mod spreadsheet;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;
use classes::ClassList;
use drafts::Output;
use folder::Folder;
use loose_file::Layout;
use serde_json::json;
use shards::{cut_evenly, write_shards};
use tarfeed::internal::{ShardSet, archive_bytes, index_beside, shown_source, shuffled};
use tarfeed::{Dataset, Shard};

use crate::filter::Filter;
use crate::seek_points;
use crate::source::{SourceArguments, Storage};
use crate::terminal::{count, parse_size, size, usage, write_json};

const DEFAULT_NAME: &str = "shard-%06d.tar";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// One folder of loose files, or any shards or .jsonl files
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// A folder or a bucket's, or a pattern such as out/train-%06d.tar. Ending it in .gz, .zst, .xz or .bz2 compresses
    output: PathBuf,
    /// The most samples in a shard
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_samples: Option<u64>,
    /// The most bytes in a shard before compression, such as 500M
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = parse_size)]
    max_bytes: u64,
    /// Replace all shards of the output's pattern that exist
    #[arg(long)]
    overwrite: bool,
    /// Spread the samples over the shards at random
    #[arg(long)]
    shuffle: bool,
    /// Decides the shuffle
    #[arg(long, default_value_t = 0, requires = "shuffle")]
    seed: u64,
    /// How loose files become samples [default: told from their names]
    #[arg(long, value_enum)]
    layout: Option<Layout>,
    /// A CSV or JSON Lines file with a row for each loose file [default: metadata.csv or metadata.jsonl in the folder]
    #[arg(long, value_name = "FILE")]
    metadata: Option<PathBuf>,
    /// Leave out the JPEG seek points that `tarfeed index --jpeg` would add
    #[arg(long)]
    no_jpeg: bool,
    /// Rewrite progressive JPEGs as baseline ones, which have the same pixels and decode faster
    #[arg(long)]
    baseline: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    storage: Storage,
}

/// What is to be packed.
struct Contents {
    data: Dataset,
    /// A key and a size for each sample.
    planned: Vec<Planned>,
    classes: Vec<OsString>,
}

#[derive(Default)]
struct Planned {
    key: OsString,
    /// The sample's size in the archive.
    bytes: u64,
}

impl Planned {
    fn new<'a>(key: OsString, fields: impl Iterator<Item = (&'a str, u64)>) -> Self {
        Self { bytes: fields.map(|(name, size)| archive_bytes(key.len() + 1 + name.len(), size)).sum(), key }
    }
}

pub(crate) fn run(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let output = &tarfeed::internal::in_home(arguments.output.clone());
    let name = output.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_folder = output.is_dir()
        || output.as_os_str().as_encoded_bytes().ends_with(b"/")
        || !name.contains(['%', '.']);
    let set = ShardSet::new(&if is_folder { literal(output).join(DEFAULT_NAME) } else { output.clone() })?;
    let set = set.storage_options(arguments.storage.pairs()?)?;
    if !arguments.overwrite {
        set.check_free()?;
    }

    let (Contents { mut data, mut planned, classes }, layout) = contents(arguments)?;
    if planned.is_empty() {
        let shown: Vec<_> = arguments.sources.iter().map(|it| shown_source(&it.to_string_lossy())).collect();
        bail!("there are no samples in {:?}; name files like 0001.jpg, or give --layout", shown);
    }
    keys::make_plain(&mut planned);
    keys::make_unique(&mut planned);
    let mut filter = arguments.filter.clone();
    if let Some(kept) = filter.numbers(&data)? {
        filter.check_found()?;
        if kept.is_empty() {
            bail!(
                "none of the {} samples passes --where; check it with `tarfeed ls`",
                count(planned.len() as u64)
            );
        }
        planned = kept.iter().map(|&number| std::mem::take(&mut planned[number as usize])).collect();
        data = data.take(kept)?;
    }
    let len = planned.len() as u64;
    let order: Vec<u64> =
        if arguments.shuffle { shuffled(len, arguments.seed).collect() } else { (0..len).collect() };
    let shards = cut_evenly(&order, &planned, arguments);
    let paths: Option<Vec<PathBuf>> = (0..shards.len()).map(|shard| set.path_of(shard)).collect();
    let paths = paths.ok_or_else(|| {
        usage(format!("{output:?} names one shard, and {} are needed", shards.len()), "put %06d in it")
    })?;

    let class_list = ClassList::of(&classes, &paths[0]);
    if let Some(list) = &class_list {
        list.check_agrees(&set, arguments.overwrite)?;
    }
    let largest = shards
        .iter()
        .map(|shard| shard.iter().map(|&it| planned[it as usize].bytes).sum())
        .max()
        .unwrap_or(0);
    Output {
        largest,
        set: &set,
        overwrites: arguments.overwrite,
        shards: &paths,
        classes: class_list.as_ref(),
    }
    .write(|drafts| write_shards(&data, &planned, &shards, drafts, arguments))?;
    let written = SourceArguments { sources: paths.clone(), storage: arguments.storage.clone() };
    let written = written.open_with(|options| options.write_indexes(true))?;
    let points = (!arguments.no_jpeg).then(|| seek_points::add(&written)).transpose()?;

    let bytes = written.shards()?.map(Shard::size).sum();
    if json {
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        let classes: Vec<_> = classes.iter().map(|class| class.to_string_lossy()).collect();
        return write_json(
            out,
            &json!({
                "samples": len,
                "bytes": bytes,
                "shards": paths.len(),
                "paths": paths,
                "layout": layout,
                "classes": classes,
                "seek_points": points.map(seek_points::json),
            }),
        );
    }
    writeln!(
        out,
        "packed {} samples ({}) into {} shards ({}), from {:?} on",
        count(len),
        layout.as_deref().unwrap_or("shards"),
        paths.len(),
        size(bytes),
        paths[0]
    )?;
    if let Some(points) = points.filter(|points| points.pictures > 0) {
        writeln!(out, "{}", seek_points::describe(points))?;
    }
    if let Some(ClassList { path, .. }) = class_list {
        writeln!(out, "{} classes are numbered from 0 in the order of {path:?}", classes.len())?;
    }
    Ok(())
}

/// Returns what is to be packed, with the name of the layout for loose files.
fn contents(
    Arguments { sources, layout, metadata, storage, .. }: &Arguments,
) -> Result<(Contents, Option<String>)> {
    let folder = match &sources[..] {
        [only] if only.is_dir() || only.is_file() && layout.is_some() => {
            Some(Folder::list(only, metadata.as_deref())?)
        }
        // A tar of nothing but class folders, or archives of those, is no shard unless it has an index.
        [only] if only.is_file() && !index_beside(only).exists() => {
            Folder::list(only, metadata.as_deref()).ok().filter(Folder::has_only_classes)
        }
        _ => None,
    };
    if let Some(folder) = folder
        && let Some(layout) = layout.map_or_else(|| folder.guess_layout(), |given| Ok(Some(given)))?
    {
        let name = layout.to_possible_value().map(|value| value.get_name().to_owned());
        return Ok((folder.contents(layout)?, name));
    }
    if let Some(option) = layout.and(Some("--layout")).or(metadata.as_ref().and(Some("--metadata"))) {
        return Err(usage(
            format!("{option} is for one folder of loose files, or one tar file of them"),
            "leave it out",
        ));
    }
    let data = SourceArguments { sources: sources.clone(), storage: storage.clone() }.open()?;
    let mut planned = Vec::new();
    for shard in data.shards()? {
        for (key, fields) in shard.listing() {
            // Each file of lines numbers its own from zero.
            let key =
                if shard.is_json_lines() { format!("{:09}", planned.len()).into() } else { key.to_owned() };
            planned.push(Planned::new(key, fields));
        }
    }
    Ok((Contents { data, planned, classes: Vec::new() }, None))
}

/// Returns the pattern that names just this path.
pub(crate) fn literal(path: &Path) -> PathBuf {
    let bytes = path
        .as_os_str()
        .as_encoded_bytes()
        .iter()
        .flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == b'%')));
    <OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes.collect()).into()
}
