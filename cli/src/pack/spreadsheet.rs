//! Reads a CSV file as spreadsheets save it, and gives each column the type that all its cells have.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use csv::{ReaderBuilder, StringRecord, Trim};
use tarfeed::Value;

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
        let kind =
            if column == header.file_column { Kind::Text } else { Kind::of(&records, column, &header)? };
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
    /// In lower case, so that another letter case gives the same samples.
    names: Vec<String>,
    file_column: usize,
}

impl Header {
    /// The line and the delimiter that give the best name for the column of files.
    fn find(text: &str) -> Result<Self> {
        let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
        let candidate = |(start, delimiter): (usize, u8)| {
            let cells = reader(text[start..].lines().next()?, delimiter).into_records().next()?.ok()?;
            let names: Vec<_> = cells.iter().map(str::to_lowercase).collect();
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
            let is_header = cells.iter().map(str::to_lowercase).eq(self.names.iter().map(String::as_str));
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

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes())
}

#[derive(Clone, Copy)]
enum Kind {
    Text,
    Flag,
    Whole,
    /// With its decimal mark.
    Decimal(char),
}

impl Kind {
    fn of(records: &Records, column: usize, header: &Header) -> Result<Self> {
        let filled = || {
            let cells = records.iter().filter_map(|(line, cells)| Some((line, cells.get(column)?)));
            cells.filter(|(_, cell)| !cell.is_empty())
        };
        // Where a comma is the decimal mark, spreadsheets part cells by something else.
        let with_comma = (header.delimiter != b',').then_some(Self::Decimal(','));
        let mut kinds = [Self::Flag, Self::Whole, Self::Decimal('.')].into_iter().chain(with_comma);
        let kind = kinds
            .find(|kind| filled().next().is_some() && filled().all(|(_, cell)| kind.parse(cell).is_some()));
        let may_be_thousands = |cell: &str| {
            cell.split_once(',').is_none_or(|(whole, rest)| {
                rest.len() == 3 && matches!(whole.trim_start_matches('-').as_bytes(), [b'1'..=b'9', rest @ ..] if rest.len() < 3)
            })
        };
        if let (Some(Self::Decimal(',')), Some((line, cell))) =
            (kind, filled().find(|(_, cell)| cell.contains(',')))
            && filled().all(|(_, cell)| may_be_thousands(cell))
        {
            bail!(
                "line {line} has {cell:?} in column {:?}, where the comma may mark decimals or thousands; \
                 write decimals with a point, and thousands with nothing",
                header.names[column]
            );
        }
        Ok(kind.unwrap_or(Self::Text))
    }

    fn parse(self, cell: &str) -> Option<Value> {
        // Codes such as 007 and +44, and numbers too long for their type, would not read back.
        let digits = cell.strip_prefix('-').unwrap_or(cell).as_bytes();
        let is_number =
            !matches!(digits, [b'0', b'0'..=b'9', ..]) && digits.first().is_some_and(u8::is_ascii_digit);
        match self {
            Self::Text => Some(cell.into()),
            Self::Flag => cell.to_ascii_lowercase().parse::<bool>().ok().map(Value::from),
            Self::Whole => cell.parse().ok().filter(|_| is_number).map(Value::Int),
            Self::Decimal(_) if digits.len() > 15 && digits.iter().all(u8::is_ascii_digit) => None,
            Self::Decimal(mark) => {
                let number = cell.replace(mark, ".").parse::<f64>().ok();
                number
                    .filter(|number| is_number && number.is_finite() && (mark == '.' || !cell.contains('.')))
                    .map(Value::Float)
            }
        }
    }

    /// An empty cell among numbers or flags is null.
    fn value(self, cell: &str) -> Value {
        self.parse(cell).unwrap_or(Value::Null)
    }
}
