//! Reads a CSV file as spreadsheets save it.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use csv::{ReaderBuilder, StringRecord, Trim};

use super::cells::Kind;
use super::metadata::{Row, name_column};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The most lines of titles and notes above the header.
const MOST_LINES_ABOVE: usize = 50;

/// Each with the line that it starts on.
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
    /// Its offset in the text.
    start: usize,
    delimiter: u8,
    names: Vec<String>,
    file_column: usize,
}

impl Header {
    /// The line and the delimiter that give the best name for the column of files.
    fn find(text: &str) -> Result<Self> {
        let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
        let candidate = |(start, delimiter): (usize, u8)| {
            let cells = reader(text[start..].lines().next()?, delimiter).into_records().next()?.ok()?;
            let names: Vec<_> = cells.iter().map(column_name).collect();
            let (rank, file_column) = name_column(names.iter().map(String::as_str))?;
            let is_alone = names.iter().filter(|name| !name.is_empty()).count() == 1;
            Some(((is_alone, rank), Self { start, delimiter, names, file_column }))
        };
        let places =
            starts.take(MOST_LINES_ABOVE).flat_map(|start| DELIMITERS.map(|delimiter| (start, delimiter)));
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

    /// Those below it, without empty rows and repeats of itself.
    fn records(&self, text: &str) -> Result<Records> {
        let (above, mut records) = (text[..self.start].matches('\n').count() as u64, Vec::new());
        let (mut line, mut counted) = (above + 1, self.start);
        for cells in reader(&text[self.start..], self.delimiter).into_records() {
            let cells = cells?;
            // The reader's own position is before the blank lines that it has passed over.
            let start = self.start + cells.position().map_or(0, |position| position.byte() as usize);
            let start = text.len() - text[start..].trim_start_matches('\n').len();
            line += text[std::mem::replace(&mut counted, start)..start].matches('\n').count() as u64;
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
        Ok(records)
    }
}

/// "File Name" and `file_name` give the same samples.
fn column_name(cell: &str) -> String {
    cell.to_lowercase().replace(' ', "_")
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes())
}
