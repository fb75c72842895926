//! Makes samples of the loose files in a folder.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tarfeed::internal::is_named_shard;
use tarfeed::{Blob, Error, ErrorKind, Sample, Value};

use super::loose_file::{Layout, LooseFile, Medium, is_passed_over};
use super::{Contents, Planned, archive, metadata};
use crate::terminal::{count, usage};

/// The most different fields. With more, the dots in names are taken to be part of the keys.
const MAX_FIELDS: usize = 32;
/// Folders at the top that are more likely to be splits or fields than classes.
const NO_CLASSES: [&str; 12] = [
    "train",
    "val",
    "valid",
    "validation",
    "dev",
    "eval",
    "test",
    "images",
    "imgs",
    "masks",
    "labels",
    "annotations",
];

/// A folder of loose files that has been listed.
pub(super) struct Folder {
    root: PathBuf,
    files: Vec<LooseFile>,
    /// The folders at the top, sorted.
    classes: Vec<OsString>,
    /// The medium that most files are of.
    medium: Medium,
    /// The files whose rows describe the others.
    tables: Vec<PathBuf>,
}

/// The files of one sample, each with its field.
type Group<'a> = Vec<(String, &'a LooseFile)>;

impl Folder {
    /// Lists a folder, or a tar file that stands for one. It follows links, and leaves out dot-files and what file
    /// managers leave behind. A `table` takes the place of the folder's own.
    pub(super) fn list(root: &Path, table: Option<&Path>) -> Result<Self> {
        let (files, classes, tables) = Default::default();
        let mut folder = Self { root: root.into(), files, classes, medium: Medium::Pictures, tables };
        if root.is_dir() {
            folder.walk(Path::new(""), &mut Vec::new())?;
        } else {
            (folder.files, folder.classes) = archive::list(root)?;
        }
        let is_given = |file: &LooseFile| {
            table.is_some_and(|table| {
                table.file_name() == file.as_path().file_name()
                    && table.canonicalize().ok() == root.join(file.as_path()).canonicalize().ok()
            })
        };
        let found =
            folder.files.extract_if(.., |file| metadata::is_named_so(file.as_path()) || is_given(file));
        let found: Vec<_> = found.map(|file| root.join(file.as_path())).collect();
        if let (Some(inside), None, false) = (found.first(), table, root.is_dir()) {
            bail!("the table {inside:?} is inside a tar file; extract it, and give it as --metadata");
        }
        folder.tables = table.map_or(found, |table| vec![table.into()]);
        let having =
            |medium: &Medium| folder.files.iter().filter(|file| file.medium() == Some(*medium)).count();
        // Of equals this takes the last, so a video with a thumbnail counts as a video.
        folder.medium = [Medium::Pictures, Medium::Sounds, Medium::Videos]
            .into_iter()
            .max_by_key(having)
            .filter(|medium| having(medium) > 0)
            .unwrap_or(Medium::Pictures);
        Ok(folder)
    }

    fn is_subject(&self, file: &LooseFile) -> bool {
        file.medium() == Some(self.medium)
    }

    fn walk(&mut self, below: &Path, ancestors: &mut Vec<(u64, u64)>) -> Result<()> {
        let here = self.root.join(below);
        let names = here.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<OsString> =
            names.with_context(|| format!("cannot list {here:?}; check its permissions"))?;
        names.sort();
        for name in names {
            let (path, full) = (below.join(&name), here.join(&name));
            if is_passed_over(&name) {
                continue;
            }
            let found =
                full.metadata().with_context(|| format!("cannot read {full:?}; restore or remove it"))?;
            if found.is_file() {
                self.files.push(LooseFile {
                    path: path.into_os_string().into_vec(),
                    size: found.len(),
                    offset: None,
                });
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

    /// Returns the layout that the names suggest, or `None` if it is a folder of shards instead.
    pub(super) fn guess_layout(&self) -> Result<Option<Layout>> {
        let (subjects, others): (Vec<_>, Vec<_>) = self.files.iter().partition(|file| self.is_subject(file));
        // What is usually found beside shards does not count against them.
        let is_note = |file: &LooseFile| {
            file.has_extension(&["md", "tfi", "parquet"]) || file.split(Layout::FirstDot).is_none()
        };
        let (shards, loose): (Vec<&LooseFile>, Vec<_>) =
            (others.iter().filter(|file| !is_note(file))).partition(|file| is_named_shard(file.as_path()));
        let bytes = |files: &[&LooseFile]| files.iter().map(|file| file.size).sum::<u64>();
        if shards.len() >= subjects.len()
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
        let are_many = fields.iter().collect::<HashSet<_>>().len() > MAX_FIELDS;
        let has_key_in_it =
            |field: &&String| field.contains('.') && (are_many || !field.starts_with(char::is_alphabetic));
        let by_name = if fields.iter().filter(has_key_in_it).count() * 2 > fields.len() {
            Layout::LastDot
        } else {
            Layout::FirstDot
        };

        let groups = self.groups(by_name);
        let is_companion = |field: &String| {
            self.medium != Medium::Pictures
                || Medium::of(field) != Some(self.medium)
                || field.contains('.') && !has_key_in_it(&field)
        };
        let is_sample =
            |files: &&Vec<(String, _)>| files.len() > 1 && files.iter().any(|(field, _)| is_companion(field));
        let accompanied =
            groups.values().filter(is_sample).flatten().filter(|(_, file)| self.is_subject(file));
        let are_in_classes = subjects.iter().all(|file| file.top_folder().is_some());
        if !(are_in_classes && subjects.len() > loose.len() && accompanied.count() * 2 < subjects.len()) {
            return Ok(Some(by_name));
        }
        let are_no_classes =
            self.classes.iter().all(|class| NO_CLASSES.iter().any(|name| class.eq_ignore_ascii_case(name)));
        // One table for all files says what they are. A table in each folder is that of a split.
        let is_one_folder =
            self.classes.len() == 1 && (self.tables.len() == 1 || self.medium != Medium::Pictures);
        if is_one_folder || self.tables.len() == 1 && are_no_classes {
            return Ok(Some(by_name));
        }
        if are_no_classes {
            let cause = format!("the folders {:?} do not look like classes", self.classes);
            return Err(usage(
                cause,
                "pack each split by itself, put a sample's files side by side, or give --layout",
            ));
        }
        Ok(Some(Layout::Classes))
    }

    /// Returns whether packing it by class would keep every file, and part no sample.
    pub(super) fn has_only_classes(&self) -> bool {
        self.groups(Layout::LastDot).len() == self.files.len()
            && self.files.iter().all(|file| self.class_of(file).is_some())
            && self.guess_layout().is_ok_and(|it| it == Some(Layout::Classes))
    }

    fn groups(&self, layout: Layout) -> BTreeMap<Vec<u8>, Group<'_>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (file, (key, field)) in self.files.iter().filter_map(|file| Some((file, file.split(layout)?))) {
            groups.entry(key).or_default().push((field, file));
        }
        groups
    }

    pub(super) fn contents(self, layout: Layout) -> Result<Contents> {
        let mut groups = self.groups_to_pack(layout)?;
        let descriptions = self.descriptions(&mut groups)?;
        let has_json = groups.iter().flat_map(|(_, files)| files).any(|(field, _)| field == "json");
        let row_field = if has_json { "metadata.json" } else { "json" };

        let (mut planned, mut rows) = (Vec::new(), Vec::new());
        for (number, (key, files)) in groups.iter().enumerate() {
            let class = self.class_of(files[0].1).filter(|_| layout == Layout::Classes);
            let json = descriptions.get(number).cloned();
            if let Some((_, file)) = files.iter().find(|(field, _)| json.is_some() && field == row_field) {
                bail!("{:?} has the field that the table's row would get; rename it", self.full_path(file));
            }
            let sizes = files.iter().map(|(field, file)| (field.as_str(), file.size));
            let added = class
                .map(|_| ("cls", 1))
                .into_iter()
                .chain(json.iter().map(|json| (row_field, json.len() as u64)));
            planned.push(Planned::new(without_dots(key), sizes.chain(added)));
            let paths: Vec<_> = files
                .iter()
                .map(|(field, file)| {
                    (field.clone(), self.full_path(file), file.offset.map(|at| (at, file.size)))
                })
                .collect();
            rows.push((class, json, paths));
        }
        let root = self.root.clone();
        let read = move |path: &Path, place: Option<(u64, u64)>| match place {
            None => std::fs::read(path),
            Some((offset, size)) => {
                let mut bytes = vec![0; size as usize];
                std::fs::File::open(&root)?.read_exact_at(&mut bytes, offset).map(|()| bytes)
            }
        };
        let data = tarfeed::from_rows(rows.len() as u64, move |number| {
            let (class, json, files) = &rows[number as usize];
            let sample =
                class.iter().fold(Sample::default(), |sample, &class| sample.with("cls", class as i64));
            let sample =
                json.iter().fold(sample, |sample, json| sample.with(row_field, Value::Bytes(json.clone())));
            files.iter().try_fold(sample, |sample, (field, path, place)| {
                let unreadable = |error| {
                    Error::new(
                        ErrorKind::Io,
                        format!("cannot read {path:?}: {error}"),
                        "restore or remove it",
                    )
                };
                Ok(sample.with(field.as_str(), read(path, *place).map_err(unreadable)?))
            })
        });
        Ok(Contents {
            data,
            planned,
            classes: if layout == Layout::Classes { self.classes } else { Vec::new() },
        })
    }

    fn class_of(&self, file: &LooseFile) -> Option<usize> {
        let top = file.top_folder().filter(|_| self.is_subject(file))?;
        self.classes.binary_search_by(|class| class.as_encoded_bytes().cmp(top)).ok()
    }

    /// Returns each sample's key and files.
    fn groups_to_pack(&self, layout: Layout) -> Result<Vec<(Vec<u8>, Group<'_>)>> {
        let (is_taken, why): (&dyn Fn(&LooseFile) -> bool, _) = match layout {
            Layout::Classes => (
                &|file| self.class_of(file).is_some(),
                format!("are not {} in a class's folder", self.medium.name()),
            ),
            _ => (&move |file| file.split(layout).is_some(), "have no extension".into()),
        };
        self.warn_of_leaving(self.files.iter().filter(|file| !is_taken(file)).collect(), &why);
        let mut groups = Vec::new();
        for (key, mut files) in self.groups(layout) {
            files.retain(|(_, file)| is_taken(file));
            for files in files.chunks(if layout == Layout::Classes { 1 } else { usize::MAX }) {
                if let Some(twin) =
                    (1..files.len()).find(|&at| files[..at].iter().any(|(field, _)| *field == files[at].0))
                {
                    bail!(
                        "{:?} differs from another file only in letter case, which fields do not keep; rename it",
                        self.full_path(files[twin].1)
                    );
                }
                groups.push((key.clone(), files.to_vec()));
            }
        }
        Ok(groups)
    }

    /// Returns each group's row, as JSON, if there are tables. Groups that are no samples, such as a README, are
    /// taken out.
    fn descriptions(&self, groups: &mut Vec<(Vec<u8>, Group<'_>)>) -> Result<Vec<Blob>> {
        if self.tables.is_empty() {
            return Ok(Vec::new());
        }
        let files: Vec<_> = groups.iter().flat_map(|(_, files)| files).collect();
        let paths: Vec<_> = files.iter().map(|(_, file)| file.as_path()).collect();
        let described = metadata::describe(&self.tables, &self.root, &paths)?;
        let described_fields: HashSet<_> = described.keys().map(|&number| files[number].0.clone()).collect();

        let (mut rows, mut left_out, mut numbers) = (Vec::new(), Vec::new(), 0..);
        for (key, files) in std::mem::take(groups) {
            let own: Vec<_> =
                numbers.by_ref().take(files.len()).filter_map(|number| described.get(&number)).collect();
            let is_sample = |(field, file): &&(String, &LooseFile)| {
                self.is_subject(file) || described_fields.contains(field)
            };
            match (&own[..], files.iter().find(is_sample)) {
                ([first, second, ..], _) => bail!(
                    "{} and {} describe files of one sample; make them one row, or give --layout last-dot",
                    first.origin,
                    second.origin
                ),
                ([only], _) => {
                    rows.push(only.json.clone());
                    groups.push((key, files));
                }
                ([], Some((_, file))) => bail!(
                    "{:?} has no row in {:?}; add one, or move the file out of the folder",
                    self.full_path(file),
                    self.tables
                        .iter()
                        .rfind(|table| self.full_path(file).starts_with(table.with_file_name("")))
                        .unwrap_or(&self.tables[0])
                ),
                ([], None) => left_out.extend(files.into_iter().map(|(_, file)| file)),
            }
        }
        self.warn_of_leaving(left_out, "have no row");
        Ok(rows)
    }

    fn warn_of_leaving(&self, files: Vec<&LooseFile>, why: &str) {
        if let Some(first) = files.first() {
            let (total, example) = (count(files.len() as u64), self.full_path(first));
            tracing::warn!("left out {total} files that {why}, such as {example:?}");
        }
    }

    fn full_path(&self, file: &LooseFile) -> PathBuf {
        self.root.join(file.as_path())
    }
}

/// Replaces the dots in a key's last part with underscores, since a key ends at the first dot there.
fn without_dots(key: &[u8]) -> OsString {
    let mut key = key.to_vec();
    key.iter_mut()
        .rev()
        .take_while(|byte| **byte != b'/')
        .filter(|byte| **byte == b'.')
        .for_each(|dot| *dot = b'_');
    OsString::from_vec(key)
}
