//! Reads lists of shards with their counts: wids JSON, which ours is too, `sizes.json` and `_info.json`.
//! A plain list of names has no counts.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tarfeed_base::redact::redacted;
use tarfeed_remote::{Storage, is_url};

use super::listing::has_suffix;
use super::{Download, Listed, Location, PIPE};
use crate::{braces, io, lines};
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_base::text;

pub(super) const SUFFIX: &str = ".json";
pub(super) const VERSION: u64 = 1;
const LARGEST: u64 = 1 << 30;
/// How much of a file is read to see whether it is JSON Lines, before all the rest is.
const FIRST_LINES: u64 = 1 << 20;
const REMEDY: &str =
    "correct it, or write a new one with `tarfeed index`; a file of samples can be named .jsonl";

/// A whole wids file, or one of its `datasets`.
#[derive(Deserialize)]
struct Wids {
    wids_version: Option<u64>,
    tarfeed_version: Option<u64>,
    base: Option<String>,
    source_url: Option<String>,
    #[serde(default)]
    shardlist: Vec<WidsShard>,
    #[serde(default)]
    datasets: Vec<Wids>,
}

#[derive(Deserialize)]
struct WidsShard {
    url: String,
    nsamples: Value,
}

#[derive(Deserialize)]
struct Info {
    splits: BTreeMap<String, Split>,
}

#[derive(Deserialize)]
struct Split {
    filenames: Names,
    shard_lengths: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "filenames must be a list of names or a brace pattern")]
enum Names {
    List(Vec<String>),
    Pattern(String),
}

pub(super) fn is_named_so(location: &Location) -> bool {
    let is_folder = matches!(location, Location::File(path) if path.is_dir());
    has_suffix(&location.name(), SUFFIX) && !is_folder
}

/// Splits a source such as `_info.json#train` into the manifest's name and the split.
pub(super) fn name_and_split(source: &str) -> (&str, Option<&str>) {
    match source.rsplit_once('#') {
        Some((name, split)) if has_suffix(redacted(name).as_ref().as_ref(), SUFFIX) => (name, Some(split)),
        _ => (source, None),
    }
}

/// Returns the shards that some files stand for. A `.json` file is JSON Lines, or else a manifest.
pub(super) fn shards_of(files: Vec<Location>, split: Option<&str>, storage: &Storage) -> Result<Vec<Listed>> {
    let (mut shards, mut manifests) = (Vec::new(), Vec::new());
    for location in &files {
        let fetched =
            is_named_so(location).then(|| Manifest::fetch(location, storage, split.is_none())).transpose()?;
        match fetched.filter(|manifest| split.is_some() || !lines::begins_as_lines(&manifest.bytes)) {
            Some(manifest) => manifests.push(manifest),
            None => shards.push(Listed { location: location.clone(), samples: None }),
        }
    }
    if shards.is_empty() {
        let lists =
            manifests.iter().map(|manifest| listed_in(manifest, split)).collect::<Result<Vec<_>>>()?;
        return Ok(lists.into_iter().flatten().collect());
    }
    // A glob has matched shards and more. Their own manifest would list them again.
    let is_wids = |it: &&Manifest| {
        it.parse::<BTreeMap<String, IgnoredAny>>().is_ok_and(|keys| keys.contains_key("shardlist"))
    };
    match manifests.iter().find(|manifest| !is_wids(manifest)) {
        Some(other) => Err(other.misused(
            "is one JSON value, and the other files that match have one on each line",
            "if it is a sample, name them all .jsonl; if not, narrow the pattern".into(),
        )),
        None => Ok(shards),
    }
}

pub(super) fn read(location: &Location, storage: &Storage) -> Result<Vec<Listed>> {
    listed_in(&Manifest::fetch(location, storage, false)?, None)
}

fn listed_in(manifest: &Manifest, split: Option<&str>) -> Result<Vec<Listed>> {
    if let (Ok(names @ [_, ..]), None) = (manifest.parse::<Vec<String>>().as_deref(), split) {
        return names
            .iter()
            .map(|name| Ok(Listed { location: manifest.resolve(name)?, samples: None }))
            .collect();
    }
    let keys: BTreeMap<String, IgnoredAny> = manifest.parse()?;
    let shards = if keys.contains_key("splits") {
        manifest.of_split(manifest.parse()?, split)?
    } else if let Some(split) = split {
        return Err(
            manifest.misused(&format!("has no splits, so none is named {split:?}"), "leave out the #".into())
        );
    } else if ["shardlist", "datasets", "wids_version"].iter().any(|key| keys.contains_key(*key)) {
        manifest.of_wids(manifest.parse()?, false)?
    } else {
        let sizes: BTreeMap<String, Value> = manifest.parse()?;
        sizes.iter().map(|(name, count)| manifest.listed(name, count)).collect::<Result<_>>()?
    };
    if shards.is_empty() { Err(manifest.fault("lists no shards")) } else { Ok(shards) }
}

struct Manifest<'a> {
    location: &'a Location,
    storage: &'a Storage,
    bytes: Vec<u8>,
}

impl<'a> Manifest<'a> {
    /// Reads the file. If it `may_be_lines` and begins as they do, only that beginning is read.
    fn fetch(location: &'a Location, storage: &'a Storage, may_be_lines: bool) -> Result<Self> {
        let mut manifest = Self { location, storage, bytes: Vec::new() };
        let mut read = |reader: &mut dyn Read| {
            let bytes = &mut manifest.bytes;
            for len in [FIRST_LINES, LARGEST + 1 - FIRST_LINES] {
                if !(may_be_lines && lines::begins_as_lines(bytes)) {
                    tarfeed_base::bounded_read::read_at_most(&mut *reader, len, bytes)?;
                }
            }
            Ok(bytes.len() as u64)
        };
        let len = match location {
            Location::File(path) => io::open_regular(path).and_then(|(file, it)| match it.len() {
                len if len > LARGEST => read(&mut file.take(FIRST_LINES)).map(|_| len),
                _ => read(&mut &file),
            }),
            Location::Remote(object) => {
                // One that is stored with `Content-Encoding: gzip` comes so, whatever is asked for.
                let mut body = BufReader::new(Download::new(object, None));
                match body.fill_buf().map(|start| start.first() == Some(&0x1F)) {
                    Ok(true) => read(&mut flate2::bufread::MultiGzDecoder::new(body)),
                    other => other.and_then(|_| read(&mut body)),
                }
            }
        };
        match len.map_err(|error| Error::io("read it", &error).in_manifest(&location.name()))? {
            _ if may_be_lines && lines::begins_as_lines(&manifest.bytes) => Ok(manifest),
            len if len > LARGEST => Err(manifest.fault("is larger than the limit of 1 GiB")),
            _ if text::is_utf16(&manifest.bytes) => {
                Err(manifest.refusal(ErrorKind::Shard, "is UTF-16 text", "save it as UTF-8".into()))
            }
            _ => Ok(manifest),
        }
    }

    fn parse<'de, T: Deserialize<'de>>(&'de self) -> Result<T> {
        serde_json::from_slice(text::without_bom(&self.bytes)).map_err(|error| {
            let remedy = format!("{REMEDY}; if it is a list of samples, load it and give that to from_rows");
            self.refusal(ErrorKind::Shard, &format!("is no list of shards ({error})"), remedy)
        })
    }

    fn of_split(&self, Info { mut splits }: Info, wanted: Option<&str>) -> Result<Vec<Listed>> {
        let names: Vec<_> = splits.keys().cloned().collect();
        let name = wanted.or(names.first().filter(|_| names.len() == 1).map(String::as_str));
        let Some(Split { filenames, shard_lengths }) = name.and_then(|name| splits.remove(name)) else {
            let remedy = format!(
                "name one of them, as in \"_info.json#{}\"",
                names.first().map_or("train", String::as_str)
            );
            return Err(self.misused(&format!("has the splits {names:?}"), remedy));
        };
        let names = match filenames {
            Names::List(names) => names,
            Names::Pattern(pattern) => braces::expand(&pattern)?,
        };
        if names.len() != shard_lengths.len() {
            return Err(self.fault(&format!(
                "has {} filenames and {} shard_lengths",
                names.len(),
                shard_lengths.len()
            )));
        }
        names.iter().zip(&shard_lengths).map(|(name, count)| self.listed(name, count)).collect()
    }

    fn of_wids(&self, wids: Wids, is_included: bool) -> Result<Vec<Listed>> {
        if wids.tarfeed_version.is_some_and(|version| version > VERSION)
            || wids.wids_version.is_some_and(|version| version > 1)
        {
            return Err(self.refusal(ErrorKind::Shard, "is of a later version", "upgrade tarfeed".into()));
        }
        let in_base = |name: &str| match wids.base.as_deref() {
            Some(base) if !base.is_empty() && !is_url(name) && !name.starts_with('/') => {
                let (folder, query) =
                    base.split_at(base.find('?').filter(|_| is_url(base)).unwrap_or(base.len()));
                format!("{}/{name}{query}", folder.trim_end_matches('/'))
            }
            _ => name.into(),
        };
        // wids joins a name to a web address as it is, so it is escaped already. Our own manifests have files' names.
        let is_on_web = matches!(self.location, Location::Remote(object) if !object.can_be_listed());
        let own = wids.shardlist.iter().map(|WidsShard { url, nsamples }| {
            let is_escaped =
                is_on_web && wids.tarfeed_version.is_none() && !is_url(&in_base(url)) && !url.contains('?');
            let name = if is_escaped {
                percent_encoding::percent_decode_str(url).decode_utf8_lossy()
            } else {
                url.into()
            };
            self.listed(&in_base(&name), nsamples)
        });
        let mut shards: Vec<_> = own.collect::<Result<_>>()?;
        if let Some(source) = wids.source_url.as_deref().filter(|_| wids.shardlist.is_empty()) {
            if is_included {
                return Err(self.fault("is included by another, and includes others in turn"));
            }
            let location = self.resolve(source)?;
            let included = Manifest::fetch(&location, self.storage, false)?;
            let inner: Wids = included.parse()?;
            shards.extend(included.of_wids(Wids { base: wids.base.clone().or(inner.base), ..inner }, true)?);
        }
        for part in wids.datasets {
            shards.extend(self.of_wids(part, is_included)?);
        }
        Ok(shards)
    }

    fn listed(&self, name: &str, count: &Value) -> Result<Listed> {
        let whole = |count: &f64| count.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(count);
        let Some(samples) = count.as_f64().or_else(|| count.as_str()?.parse().ok()).filter(whole) else {
            let count = tarfeed_base::error::quoted(count.to_string().as_bytes());
            return Err(self.fault(&format!(
                "gives {:?} the count {count}, which is no number of samples",
                redacted(name)
            )));
        };
        Ok(Listed { location: self.resolve(name)?, samples: Some(samples as u64) })
    }

    fn resolve(&self, name: &str) -> Result<Location> {
        if name.starts_with(PIPE) {
            return Err(self.fault("lists a command, which only the caller may give"));
        }
        let location = if is_url(name) {
            Location::of(Path::new(name), self.storage)?
        } else {
            self.location.beside(name)
        };
        if self.location.is_remote() && !location.is_remote() {
            return Err(self.fault(&format!("is on a server, and lists the local file {name:?}")));
        }
        Ok(location)
    }

    fn fault(&self, fault: &str) -> Error {
        self.refusal(ErrorKind::Shard, fault, REMEDY.into())
    }

    fn misused(&self, fault: &str, remedy: String) -> Error {
        self.refusal(ErrorKind::Usage, fault, remedy)
    }

    fn refusal(&self, kind: ErrorKind, fault: &str, remedy: String) -> Error {
        Error::new(kind, format!("it {fault}"), remedy).in_manifest(&self.location.name())
    }
}
