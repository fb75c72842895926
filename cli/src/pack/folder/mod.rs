//! Lists the loose files in a folder. `guess` tells their layout, and `samples` makes samples of them.

mod guess;
mod samples;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::loose_file::{Layout, LooseFile, Medium, is_passed_over};
use super::{archive, metadata};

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

    /// Returns whether a file is of the medium that samples are made around.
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

    fn groups(&self, layout: Layout) -> BTreeMap<Vec<u8>, Group<'_>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (file, (key, field)) in self.files.iter().filter_map(|file| Some((file, file.split(layout)?))) {
            groups.entry(key).or_default().push((field, file));
        }
        groups
    }

    fn class_of(&self, file: &LooseFile) -> Option<usize> {
        let top = file.top_folder().filter(|_| self.is_subject(file))?;
        self.classes.binary_search_by(|class| class.as_encoded_bytes().cmp(top)).ok()
    }
}
