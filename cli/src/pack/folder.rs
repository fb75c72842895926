//! Makes samples of the loose files in a folder.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use tarfeed::internal::{is_litter, is_named_shard, is_picture};
use tarfeed::{Error, ErrorKind, Sample};

use super::{Contents, Planned};
use crate::terminal::{count, usage};

/// With more different fields than this, the dots in names are taken to be part of the keys.
const MOST_FIELDS: usize = 32;
/// Folders at the top that are more likely to be splits or fields than classes.
const NO_CLASSES: [&str; 9] =
    ["train", "val", "validation", "test", "images", "imgs", "masks", "labels", "annotations"];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Layout {
    /// A folder for each class, as torchvision's ImageFolder reads. Each picture gets a cls
    Classes,
    /// Files that are the same up to the first dot make a sample: a.jpg, a.seg.png
    FirstDot,
    /// Files that are the same up to the last dot make a sample: cat.7.jpg, cat.7.txt
    LastDot,
}

pub(super) struct Folder {
    root: PathBuf,
    files: Vec<LooseFile>,
    /// The folders at the top, sorted.
    classes: Vec<OsString>,
}

struct LooseFile {
    /// Below the root.
    path: Vec<u8>,
    size: u64,
}

impl LooseFile {
    /// The key and the field, unless the name has no extension.
    fn split(&self, layout: Layout) -> Option<(Vec<u8>, String)> {
        let base = self.path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let mut dots = (base..self.path.len() - 1).filter(|&at| self.path[at] == b'.');
        let dot = if layout == Layout::FirstDot { dots.next() } else { dots.next_back() }?;
        Some((self.path[..dot].to_vec(), String::from_utf8_lossy(&self.path[dot + 1..]).to_lowercase()))
    }

    fn has_extension(&self, extensions: &[&str]) -> bool {
        self.split(Layout::FirstDot)
            .is_some_and(|(_, field)| field.split('.').any(|part| extensions.contains(&part)))
    }

    fn is_picture(&self) -> bool {
        self.split(Layout::LastDot).is_some_and(|(_, field)| is_picture(&field))
    }

    fn top_folder(&self) -> Option<&[u8]> {
        Some(&self.path[..self.path.iter().position(|&byte| byte == b'/')?])
    }
}

impl Folder {
    /// Follows links, and leaves out dot-files and what file managers leave behind.
    pub(super) fn list(root: &Path) -> Result<Self> {
        let mut folder = Self { root: root.into(), files: Vec::new(), classes: Vec::new() };
        folder.walk(Path::new(""), &mut Vec::new())?;
        Ok(folder)
    }

    fn walk(&mut self, below: &Path, ancestors: &mut Vec<(u64, u64)>) -> Result<()> {
        let here = self.root.join(below);
        let names = here.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<OsString> =
            names.with_context(|| format!("cannot list {here:?}; check its permissions"))?;
        names.sort();
        for name in names {
            let (path, full) = (below.join(&name), here.join(&name));
            // A class may be named like metadata, as `__background__` is.
            if is_litter(&Path::new("any").join(&name)) || name == "__MACOSX" {
                continue;
            }
            let found =
                full.metadata().with_context(|| format!("cannot read {full:?}; restore or remove it"))?;
            if found.is_file() {
                self.files.push(LooseFile { path: path.into_os_string().into_vec(), size: found.len() });
            } else if ancestors.contains(&(found.dev(), found.ino())) {
                bail!("{full:?} is a link to a folder that holds it; remove the link");
            } else if found.is_dir() {
                self.classes.extend(ancestors.is_empty().then_some(name));
                ancestors.push((found.dev(), found.ino()));
                self.walk(&path, ancestors)?;
                ancestors.pop();
            }
        }
        Ok(())
    }

    /// `None` if it is a folder of shards instead.
    pub(super) fn guess_layout(&self) -> Result<Option<Layout>> {
        let (pictures, others): (Vec<_>, Vec<_>) = self.files.iter().partition(|file| file.is_picture());
        // What is usually found beside shards does not count against them.
        let is_note = |file: &LooseFile| {
            file.has_extension(&["md", "tfi", "parquet"]) || file.split(Layout::FirstDot).is_none()
        };
        let (shards, loose): (Vec<&LooseFile>, Vec<_>) = (others.iter().filter(|file| !is_note(file)))
            .partition(|file| is_named_shard(OsStr::from_bytes(&file.path).as_ref()));
        let bytes = |files: &[&LooseFile]| files.iter().map(|file| file.size).sum::<u64>();
        if shards.len() >= pictures.len()
            && (shards.len() * 3 > loose.len() || bytes(&shards) > bytes(&loose))
        {
            if shards.iter().all(|file| file.top_folder().is_none()) {
                return Ok(None);
            }
            let cause = format!("{:?} has shards in its subfolders", self.root);
            return Err(usage(
                cause,
                "name them with a glob such as 'FOLDER/**/*.tar', or give --layout to pack them as files",
            ));
        }

        let fields: Vec<_> =
            self.files.iter().filter_map(|file| Some(file.split(Layout::FirstDot)?.1)).collect();
        let are_many = fields.iter().collect::<HashSet<_>>().len() > MOST_FIELDS;
        let has_key_in_it =
            |field: &&String| field.contains('.') && (are_many || !field.starts_with(char::is_alphabetic));
        let by_name = if fields.iter().filter(has_key_in_it).count() * 2 > fields.len() {
            Layout::LastDot
        } else {
            Layout::FirstDot
        };

        let groups = self.groups(by_name);
        let is_companion =
            |field: &String| !is_picture(field) || field.contains('.') && !has_key_in_it(&field);
        let is_sample =
            |files: &&Vec<(String, _)>| files.len() > 1 && files.iter().any(|(field, _)| is_companion(field));
        let accompanied = groups.values().filter(is_sample).flatten().filter(|(_, file)| file.is_picture());
        let are_in_classes = pictures.iter().all(|file| file.top_folder().is_some());
        if !(are_in_classes && pictures.len() > loose.len() && accompanied.count() * 2 < pictures.len()) {
            return Ok(Some(by_name));
        }
        if self.classes.iter().all(|class| NO_CLASSES.iter().any(|name| class.eq_ignore_ascii_case(name))) {
            let cause = format!("the folders {:?} do not look like classes", self.classes);
            return Err(usage(
                cause,
                "pack each split by itself, put a sample's files side by side, or give --layout",
            ));
        }
        Ok(Some(Layout::Classes))
    }

    fn groups(&self, layout: Layout) -> BTreeMap<Vec<u8>, Vec<(String, &LooseFile)>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (file, (key, field)) in self.files.iter().filter_map(|file| Some((file, file.split(layout)?))) {
            groups.entry(key).or_default().push((field, file));
        }
        groups
    }

    pub(super) fn contents(self, layout: Layout) -> Result<Contents> {
        let class_of = |file: &LooseFile| {
            let top = file.top_folder().filter(|_| file.is_picture())?;
            self.classes.binary_search_by(|class| class.as_encoded_bytes().cmp(top)).ok()
        };
        let is_taken = |file: &LooseFile| {
            if layout == Layout::Classes { class_of(file).is_some() } else { file.split(layout).is_some() }
        };
        let left_out: Vec<_> = self.files.iter().filter(|file| !is_taken(file)).collect();
        if let Some(first) = left_out.first() {
            let why = if layout == Layout::Classes {
                "are not pictures in a class's folder"
            } else {
                "have no extension"
            };
            tracing::warn!(
                "left out {} files that {why}, such as {:?}",
                count(left_out.len() as u64),
                self.full_path(first)
            );
        }

        let (mut planned, mut rows) = (Vec::new(), Vec::new());
        for (key, mut files) in self.groups(layout) {
            files.retain(|(_, file)| is_taken(file));
            for files in files.chunks(if layout == Layout::Classes { 1 } else { usize::MAX }) {
                if let Some((_, twin)) = (1..files.len())
                    .find(|&at| files[..at].iter().any(|(field, _)| *field == files[at].0))
                    .map(|at| &files[at])
                {
                    bail!(
                        "{:?} differs from another file only in letter case, which fields do not keep; rename it",
                        self.full_path(twin)
                    );
                }
                let class = class_of(files[0].1).filter(|_| layout == Layout::Classes);
                let sizes = files.iter().map(|(field, file)| (field.as_str(), file.size));
                planned.push(Planned::new(without_dots(&key), sizes.chain(class.map(|_| ("cls", 1)))));
                rows.push((
                    class,
                    files
                        .iter()
                        .map(|(field, file)| (field.clone(), self.full_path(file)))
                        .collect::<Vec<_>>(),
                ));
            }
        }
        let data = tarfeed::from_rows(rows.len() as u64, move |number| {
            let (class, files) = &rows[number as usize];
            let sample =
                class.iter().fold(Sample::default(), |sample, &class| sample.with("cls", class as i64));
            files.iter().try_fold(sample, |sample, (field, path)| {
                let unreadable = |error| {
                    Error::new(
                        ErrorKind::Io,
                        format!("cannot read {path:?}: {error}"),
                        "restore or remove it",
                    )
                };
                Ok(sample.with(field.as_str(), std::fs::read(path).map_err(unreadable)?))
            })
        });
        Ok(Contents {
            data,
            planned,
            classes: if layout == Layout::Classes { self.classes } else { Vec::new() },
        })
    }

    fn full_path(&self, file: &LooseFile) -> PathBuf {
        self.root.join(OsString::from_vec(file.path.clone()))
    }
}

/// A key ends at the first dot of its last part, so it cannot have one there.
fn without_dots(key: &[u8]) -> OsString {
    let mut key = key.to_vec();
    key.iter_mut()
        .rev()
        .take_while(|byte| **byte != b'/')
        .filter(|byte| **byte == b'.')
        .for_each(|dot| *dot = b'_');
    OsString::from_vec(key)
}
