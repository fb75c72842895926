//! Writes the manifest of `tarfeed index`, as docs/formats.md describes it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tarfeed_remote::Storage;

use super::{Location, manifest};
use tarfeed_base::error::{Error, ErrorKind, Result};

const DEFAULT_NAME: &str = "manifest.json";
const HEAD: &str = r#"{"__kind__": "wids-shard-index-v1", "wids_version": 1, "tarfeed_version":"#;
const OTHER_NAMES: [&str; 2] = ["sizes.json", "_info.json"];
/// The most JSON files that are all looked at. Among more, as when each shard has one, only those with the usual names
/// are.
const MAX_LOOKED_AT: usize = 64;

/// A shard that has been indexed.
pub struct Counted {
    /// Its path, or its URL with any credentials.
    pub name: PathBuf,
    /// How many samples it has.
    pub samples: u64,
    /// The size of its file.
    pub bytes: u64,
}

/// Writes a manifest and returns its name. With no `path` that is `manifest.json` beside the first shard, unless that
/// would replace a list of other shards.
pub fn write_manifest(storage: &Storage, shards: &[Counted], path: Option<&Path>) -> Result<Option<PathBuf>> {
    let locations: Vec<_> =
        shards.iter().map(|shard| Location::of(&shard.name, storage)).collect::<Result<_>>()?;
    let target = match (path, locations.first()) {
        (Some(path), _) => Location::of(path, storage)?,
        (None, Some(first)) if !lists_others(&first.beside(DEFAULT_NAME), &locations, storage)? => {
            first.beside(DEFAULT_NAME)
        }
        _ => return Ok(None),
    };
    let write = || {
        if !manifest::is_named_so(&target) {
            return Err(Error::usage(
                "it would not be taken for a manifest",
                "give it a name that ends in .json",
            ));
        }
        check_told_apart(&locations)?;
        let line = |(shard, location): (&Counted, _)| {
            let (url, Counted { samples, bytes, .. }) = (Value::from(name_from(&target, location)?), shard);
            Ok(format!(r#"  {{"url": {url}, "nsamples": {samples}, "filesize": {bytes}}}"#))
        };
        let lines = shards.iter().zip(&locations).map(line).collect::<Result<Vec<_>>>()?.join(",\n");
        let text = format!("{HEAD} {}, \"shardlist\": [\n{lines}\n]}}\n", manifest::VERSION);
        match &target {
            Location::File(path) => crate::io::replace(path, text.as_bytes(), 0o666)
                .map_err(|error| Error::io("write it", &error)),
            Location::Remote(object) => {
                object.write(text.into()).map_err(|error| tarfeed_remote::failed_to("write it", &error))
            }
        }
    };
    write().map(|()| Some(target.name())).map_err(|error| error.in_manifest(&target.name()))
}

/// A manifest that lists shards which are about to be written.
pub(crate) struct Describing {
    pub(crate) manifest: Location,
    /// Whether tarfeed wrote it, and so can write it again.
    pub(crate) is_own: bool,
}

/// Returns the manifests in the folder of `first` that list a shard for which `is_wanted` holds.
pub(crate) fn manifests_describing(
    first: &Location,
    storage: &Storage,
    is_wanted: impl Fn(&Location) -> bool,
) -> Result<Vec<Describing>> {
    let is_named = |file: &Location, names: &[&str]| names.iter().any(|name| file.name().ends_with(name));
    let mut files = first.neighbours()?;
    files.retain(manifest::is_named_so);
    if files.len() > MAX_LOOKED_AT {
        files.retain(|file| is_named(file, &[DEFAULT_NAME]) || is_named(file, &OTHER_NAMES));
    }
    let describing = |file: Location| {
        let head = file.start(HEAD.len() as u64).ok()?;
        let is_manifest = is_named(&file, &OTHER_NAMES) || String::from_utf8_lossy(&head).contains("wids");
        let lists_them = is_manifest
            && match manifest::read(&file, storage) {
                Ok(shards) => shards.iter().any(|listed| is_wanted(&listed.location)),
                // It has several splits.
                Err(error) => error.kind() == ErrorKind::Usage,
            };
        lists_them.then(|| Describing { is_own: head == HEAD.as_bytes(), manifest: file })
    };
    Ok(files.into_iter().filter_map(describing).collect())
}

/// Refuses shards that differ only in their queries. A manifest holds no query, since that may be a secret.
fn check_told_apart(shards: &[Location]) -> Result<()> {
    let mut identities = HashMap::new();
    for shard in shards {
        if let Location::Remote(object) = shard
            && identities
                .insert(object.name(), object.identity())
                .is_some_and(|other| other != object.identity())
        {
            let cause =
                format!("several shards are {:?} but for their queries, which it cannot hold", object.name());
            return Err(Error::usage(cause, "open them without a manifest, or write one yourself"));
        }
    }
    Ok(())
}

/// Returns whether `target` exists and is no list of just these shards, and warns if so.
fn lists_others(target: &Location, shards: &[Location], storage: &Storage) -> Result<bool> {
    let own: HashSet<_> = shards.iter().map(full_name).collect::<Result<_>>()?;
    let is_own_or_gone = |shard: &Location| {
        full_name(shard).is_ok_and(|name| own.contains(&name))
            || matches!(shard, Location::File(path) if !path.exists())
    };
    match manifest::read(target, storage) {
        Ok(earlier) if earlier.iter().all(|listed| is_own_or_gone(&listed.location)) => return Ok(false),
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
        _ => {}
    }
    tracing::warn!(
        "no manifest was written, since {:?} is no list of just these shards; to replace it or write another, name that with --manifest",
        target.name()
    );
    Ok(true)
}

fn full_name(location: &Location) -> Result<PathBuf> {
    Ok(location.absolute()?.name())
}

/// Returns a shard's name for a manifest. It is relative if it can be, so that the folder can be moved.
fn name_from(manifest: &Location, shard: &Location) -> Result<String> {
    if manifest.is_remote() && !shard.is_remote() {
        return Err(Error::usage("it is on a server, and the shards are not", "write it to a local path"));
    }
    let (from, to) = (full_name(manifest)?, full_name(shard)?);
    let relative = from.parent().and_then(|folder| to.strip_prefix(folder).ok());
    let name = relative.map_or(to.clone(), |relative| Location::File(relative.into()).name());
    name.into_os_string().into_string().map_err(|name| {
        Error::new(ErrorKind::Shard, format!("JSON cannot hold the name {name:?}"), "rename the shard")
    })
}
