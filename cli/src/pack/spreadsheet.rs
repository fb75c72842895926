//! Reads a CSV file as spreadsheets save it.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use csv::{ReaderBuilder, StringRecord};

use super::cells::Kind;
use super::metadata::{Row, name_column};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The most lines of titles and notes above the header.
const MAX_LINES_ABOVE: usize = 50;

/// The rows of a table, each with the line that it starts on.
type Records = Vec<(u64, StringRecord)>;

pub(super) fn read(path: &Path) -> Result<Vec<Row>> {
    let bytes = std::fs::read(path).context("it cannot be read; check its name")?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed || text.contains('\0') {
        let line = text.split(['\u{FFFD}', '\0']).next().unwrap_or_default().matches('\n').count() + 1;
        bail!("line {line} is not UTF-8 text; save it as \"CSV UTF-8\"");
    }
    let header = Header::find(&text)?;
    let records = header.records(&text)?;
    let mut rows: Vec<_> = (records.iter())
        .map(|(line, cells)| Row {
            place: format!("line {line}"),
            file: cells.get(header.file_column).unwrap_or_default().into(),
            fields: Vec::new(),
        })
        .collect();
    for (column, name) in header.names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let cells: Vec<_> =
            records.iter().map(|(line, cells)| (*line, cells.get(column).unwrap_or_default())).collect();
        let kind =
            if column == header.file_column { Ok(Kind::Text) } else { Kind::of(&cells, header.delimiter) };
        let kind = kind.map_err(|(line, cell)| {
            anyhow!(
                "line {line} has {cell:?} in column {name:?}, and it is not clear which number that is; \
                 write numbers like -1234.5, or use JSON Lines if it is text"
            )
        })?;
        for (row, (_, cells)) in rows.iter_mut().zip(&records) {
            row.fields.push((name.as_str().into(), kind.value(cells.get(column).unwrap_or_default())));
        }
    }
    Ok(rows)
}

struct Header {
    /// The header's offset in the text.
    start: usize,
    delimiter: u8,
    names: Vec<String>,
    file_column: usize,
}

impl Header {
    /// Returns the first of the widest lines that have a name for the column of files. A title is narrower.
    fn find(text: &str) -> Result<Self> {
        let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
        let candidate = |(start, delimiter): (usize, u8)| {
            let cells = reader(text[start..].lines().next()?, delimiter, true).into_records().next()?.ok()?;
            let names: Vec<_> = tidied(&cells).iter().map(column_name).collect();
            let (_, file_column) = name_column(names.iter().map(String::as_str))?;
            let width = names.iter().rposition(|name| !name.is_empty());
            Some((Reverse(width), Self { start, delimiter, names, file_column }))
        };
        let places =
            starts.take(MAX_LINES_ABOVE).flat_map(|start| DELIMITERS.map(|delimiter| (start, delimiter)));
        let (_, mut header) = (places.filter_map(candidate).min_by_key(|(rank, _)| *rank))
            .ok_or_else(|| anyhow!("it has no column that names the files; call that one file_name"))?;
        let names = &mut header.names;
        if let Some(twice) =
            (1..names.len()).find(|&at| !names[at].is_empty() && names[..at].contains(&names[at]))
        {
            bail!("it has two columns named {:?}; rename one", names[twice]);
        }
        Ok(header)
    }

    /// Returns the rows below the header, without empty rows and repeats of it.
    fn records(&self, text: &str) -> Result<Records> {
        let (above, mut records) = (text[..self.start].matches('\n').count() as u64, Vec::new());
        let (mut line, mut counted) = (above + 1, self.start);
        // Many tables with tabs quote nothing, and their quotes are text.
        let misquoted = misquoted(&text[self.start..], self.delimiter);
        if let Some(at) = misquoted.filter(|_| self.delimiter != b'\t') {
            let line = text[..self.start + at].matches('\n').count() + 1;
            bail!(
                "line {line} has a cell that opens with a quote and does not end with one; close it, and double any inside"
            );
        }
        for cells in reader(&text[self.start..], self.delimiter, misquoted.is_none()).into_records() {
            let cells = cells?;
            // The reader's own position is before the blank lines that it has passed over.
            let start = self.start + cells.position().map_or(0, |position| position.byte() as usize);
            let start = text.len() - text[start..].trim_start_matches('\n').len();
            line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count() as u64;
            let cells = tidied(&cells);
            let is_header = cells.iter().map(column_name).eq(self.names.iter().map(String::as_str));
            if is_header || cells.iter().all(str::is_empty) {
                continue;
            }
            // pandas numbers the rows in a first column that has no name.
            let is_unnamed = |&(column, cell): &(usize, &str)| {
                let is_row_number = column == 0 && cell.parse::<u64>().is_ok();
                !cell.is_empty() && !is_row_number && self.names.get(column).is_none_or(String::is_empty)
            };
            if let Some((_, cell)) = cells.iter().enumerate().find(is_unnamed) {
                bail!(
                    "line {line} has {cell:?} in a column with no name; name it, or put quotes around cells that hold {:?}",
                    char::from(self.delimiter)
                );
            }
            records.push((line, cells));
        }
        if let [.., (_, before), (line, last)] = &records[..]
            && last.len() < before.len()
            && !text.ends_with('\n')
        {
            bail!("line {line} stops short, as if the file were cut; fetch it again, or fill the row");
        }
        Ok(records)
    }
}

/// Returns a header cell as a name, so that "File Name" and `file_name` give the same samples.
fn column_name(cell: &str) -> String {
    cell.to_lowercase().replace(' ', "_")
}

fn reader(text: &str, delimiter: u8, has_quoting: bool) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .quoting(has_quoting)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

/// Returns the cells without the spaces around them, and without quotes that the reader kept because a space came
/// first.
fn tidied(cells: &StringRecord) -> StringRecord {
    let tidy = |cell: &str| match cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) if cell.starts_with(' ') => inside.replace("\"\"", "\""),
        _ => cell.trim().into(),
    };
    cells.iter().map(tidy).collect()
}

/// Returns where the first cell is whose opening quote is not closed at its end. The reader would guess what is meant.
fn misquoted(text: &str, delimiter: u8) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let ends_cell = |byte: &u8| [delimiter, b'\n'].contains(byte);
    while at < bytes.len() {
        let start = at;
        // A doubled quote closes one stretch and opens the next.
        while bytes.get(at) == Some(&b'"') {
            let Some(len) = text[at + 1..].find('"') else { return Some(start) };
            at += len + 2;
        }
        let rest = bytes[at..].split(ends_cell).next().unwrap_or_default();
        if at > start && !rest.trim_ascii().is_empty() {
            return Some(start);
        }
        at += rest.len() + 1;
    }
    None
}
