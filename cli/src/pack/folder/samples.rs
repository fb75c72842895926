//! Makes samples of a folder's files, with their classes and the rows of its tables.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use tarfeed::{Blob, Error, ErrorKind, Sample, Value};

use super::{Folder, Group};
use crate::pack::loose_file::{Layout, LooseFile};
use crate::pack::{Contents, Planned, metadata};
use crate::terminal::count;

impl Folder {
    pub(in crate::pack) fn contents(self, layout: Layout) -> Result<Contents> {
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
