//! Tables whose rows describe loose files, as in a Hugging Face image or audio folder.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use tarfeed::internal::encoded;
use tarfeed::{Blob, Decode, Value};

use super::spreadsheet;

/// Names for the column of files, the likeliest first. Spaces, dashes and underscores do not count.
const FILE_COLUMNS: [&str; 10] = [
    "filename",
    "filepath",
    "imagefilename",
    "audiofilename",
    "file",
    "path",
    "imagepath",
    "image",
    "audio",
    "video",
];

/// One row of a table.
pub(super) struct Row {
    /// Where the row is, such as "line 7".
    pub(super) place: String,
    pub(super) file: String,
    pub(super) fields: Vec<(Value, Value)>,
}

/// A row that has found its file.
pub(super) struct Description {
    /// The table and the place in it.
    pub(super) origin: String,
    pub(super) json: Blob,
}

/// Returns whether a file in a folder that is being packed is a table of this kind.
pub(super) fn is_named_so(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    ["metadata.csv", "metadata.jsonl", "metadata.parquet"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
}

/// Returns how likely the best of these names is to be that of the column of files, with 0 as the most, and which
/// it is.
pub(super) fn name_column<'a>(names: impl Iterator<Item = &'a str>) -> Option<(usize, usize)> {
    let rank = |name: &str| {
        let name = name.to_lowercase().replace([' ', '-', '_'], "");
        FILE_COLUMNS.iter().position(|known| *known == name)
    };
    names.enumerate().filter_map(|(column, name)| Some((rank(name)?, column))).min()
}

/// Returns the rows of `tables`, by the number of their file among `files`, which are paths below `root`.
pub(super) fn describe(
    tables: &[PathBuf],
    root: &Path,
    files: &[&Path],
) -> Result<HashMap<usize, Description>> {
    let mut described = HashMap::new();
    if tables.is_empty() {
        return Ok(described);
    }
    let finder = Finder::new(root, files)?;
    for table in tables {
        let mut attach = || {
            let folder = plain(&std::path::absolute(table)?.with_file_name(""));
            for Row { place, file, fields } in read(table)? {
                let number = finder
                    .find(&file, &folder)
                    .map_err(|fault| anyhow!("{place} names {file:?}, {fault}"))?;
                let (origin, json) = (format!("{place} of {table:?}"), encoded("json", &Value::Map(fields))?);
                if let Some(earlier) = described.insert(number, Description { origin, json: json.clone() })
                    && earlier.json.to_vec()? != json.to_vec()?
                {
                    bail!(
                        "{place} describes {file:?}, and so does {}; make them one row, with lists if it is JSON Lines",
                        earlier.origin
                    );
                }
            }
            Ok(())
        };
        attach().map_err(|error: anyhow::Error| anyhow!("table {table:?}: {error:#}"))?;
    }
    Ok(described)
}

fn read(table: &Path) -> Result<Vec<Row>> {
    let rows = match table.extension().and_then(OsStr::to_str).map(str::to_ascii_lowercase).as_deref() {
        Some("csv" | "tsv" | "txt") => spreadsheet::read(table)?,
        Some("jsonl" | "ndjson") => json_lines(table)?,
        _ => bail!("only CSV and JSON Lines are read; save it as .csv or .jsonl in its place"),
    };
    if rows.is_empty() { bail!("it has no rows; fill it in, or remove it") } else { Ok(rows) }
}

fn json_lines(table: &Path) -> Result<Vec<Row>> {
    let row = |(sample, number): (tarfeed::Result<tarfeed::Sample>, u64)| {
        let (place, value) = (format!("row {number}"), sample?.into_fields().next());
        let Some((_, Value::Map(fields))) = value else {
            bail!("{place} is no JSON object; write one on each line")
        };
        let names =
            fields.iter().map(|(name, _)| if let Value::Text(name) = name { name.as_str() } else { "" });
        match name_column(names).map(|(_, column)| &fields[column].1) {
            Some(Value::Text(file)) => Ok(Row { place, file: file.as_str().into(), fields }),
            _ => bail!("{place} names no file; give it a file_name that is a string"),
        }
    };
    table.metadata().context("it cannot be read; check its name")?;
    tarfeed::stream(Path::new(".").join(table))?.decode(Decode::new()).iter()?.zip(1..).map(row).collect()
}

/// Finds the file that a row means.
struct Finder<'a> {
    root: PathBuf,
    by_path: HashMap<&'a Path, usize>,
    /// The files' numbers by the last part of the path, with and without its extension, or `None` if several have
    /// that.
    by_name: HashMap<&'a OsStr, Option<usize>>,
}

impl<'a> Finder<'a> {
    fn new(root: &Path, files: &[&'a Path]) -> Result<Self> {
        let mut by_name = HashMap::new();
        for (number, file) in files.iter().enumerate() {
            for name in file.file_name().into_iter().chain(file.extension().and(file.file_stem())) {
                by_name.entry(name).and_modify(|found| *found = None).or_insert(Some(number));
            }
        }
        Ok(Self {
            root: plain(&std::path::absolute(root)?),
            by_path: files.iter().copied().zip(0..).collect(),
            by_name,
        })
    }

    /// Returns a file's number. `name` is a path from the table's folder or from the root, or else a name that only
    /// one file has.
    fn find(&self, name: &str, table_folder: &Path) -> Result<usize, &'static str> {
        let from = |folder: &Path, name: &str| {
            self.by_path.get(plain(&folder.join(name)).strip_prefix(&self.root).ok()?)
        };
        let spellings = [name.to_owned(), name.replace('\\', "/")];
        let by_path = [table_folder, &self.root]
            .into_iter()
            .find_map(|folder| spellings.iter().find_map(|name| from(folder, name)));
        match (by_path, self.by_name.get(OsStr::new(name))) {
            (Some(&number), _) | (None, Some(&Some(number))) => Ok(number),
            (None, Some(None)) => Err("which several files are called; give its whole path"),
            (None, None) => Err("which is not in the folder; correct or remove the row"),
        }
    }
}

/// Returns an absolute path without `..`.
fn plain(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir { _ = plain.pop() } else { plain.push(part) }
    }
    plain
}
