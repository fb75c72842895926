//! Tells from the names of a folder's files how they are laid out.

use std::collections::HashSet;

use anyhow::Result;
use tarfeed::internal::is_named_shard;

use super::Folder;
use crate::pack::loose_file::{Layout, LooseFile, Medium};
use crate::terminal::usage;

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

impl Folder {
    /// Returns the layout that the names suggest, or `None` if it is a folder of shards instead.
    pub(in crate::pack) fn guess_layout(&self) -> Result<Option<Layout>> {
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
    pub(in crate::pack) fn has_only_classes(&self) -> bool {
        self.groups(Layout::LastDot).len() == self.files.len()
            && self.files.iter().all(|file| self.class_of(file).is_some())
            && self.guess_layout().is_ok_and(|it| it == Some(Layout::Classes))
    }
}
