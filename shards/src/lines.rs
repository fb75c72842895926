//! JSON Lines: a sample a line, in the field `json`.

use std::io::BufRead;
use std::path::Path;

use crate::compression::Compression;
use crate::members::DamagePolicy;
use crate::tar::{self, Extent, Stored};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::text;

pub(crate) const FIELD: &str = "json";
pub(crate) const SUFFIXES: [&str; 2] = [".jsonl", ".ndjson"];
const JSON: &[u8] = b".json";
const MAX_LINE: u64 = 1 << 30;

/// Returns whether a file's name alone says that it is JSON Lines. The content is no help, since a shard that begins
/// like JSON is more likely a server's error message. A plain `.json` may be a manifest, and a compressed one cannot.
pub fn is_named_so(path: &Path) -> bool {
    let (compression, name) = Compression::of_name(path.as_os_str().as_encoded_bytes());
    SUFFIXES.iter().any(|suffix| name.ends_with(suffix.as_bytes()))
        || compression.is_some() && name.ends_with(JSON)
}

/// Returns whether a file is named `.json`, plain or compressed.
pub(crate) fn is_named_json(path: &Path) -> bool {
    Compression::of_name(path.as_os_str().as_encoded_bytes()).1.ends_with(JSON)
}

/// Returns whether a file that has been taken for a shard is JSON Lines.
pub fn is_shard_of_lines(path: &Path) -> bool {
    is_named_so(path) || is_named_json(path)
}

/// Returns whether JSON text has a whole value on its first line and more after that, as no single document has.
pub(crate) fn begins_as_lines(text: &[u8]) -> bool {
    let mut lines =
        text::without_bom(text).split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    lines.next().zip(lines.next()).is_some_and(|(first, _)| check_syntax(first.trim_ascii()).is_ok())
}

/// One line that is valid JSON, and so a sample.
pub(crate) struct Line<'a> {
    /// The key, which counts the lines that are not blank, so that a file's layout does not change its keys.
    pub(crate) key: String,
    /// The line, without the space around it.
    pub(crate) bytes: &'a [u8],
    offset: u64,
}

impl Line<'_> {
    pub(crate) fn stored(&self) -> Stored {
        let signature = tar::signature_of_line(self.bytes);
        let extent = Extent {
            offset: self.offset,
            size: self.bytes.len() as u64,
            signature,
            is_line: true,
            long_name: None,
        };
        Stored { extent, sparse: None, modified: None }
    }
}

/// A reader of JSON Lines, which checks each line's syntax.
pub(crate) struct Lines<R> {
    reader: R,
    line: Vec<u8>,
    offset: u64,
    lines: u64,
    records: u64,
    /// Whether the file's name leaves open that it is one JSON document.
    may_be_document: bool,
}

impl<R: BufRead> Lines<R> {
    pub(crate) fn new(reader: R, may_be_document: bool) -> Self {
        Self { reader, line: Vec::new(), offset: 0, lines: 0, records: 0, may_be_document }
    }

    /// Returns how much has been read.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns the next line that is valid JSON.
    pub(crate) fn next(&mut self, damage: &mut DamagePolicy) -> Result<Option<Line<'_>>> {
        loop {
            self.line.clear();
            tarfeed_base::bounded_read::read_line(&mut self.reader, MAX_LINE, &mut self.line)
                .map_err(|error| Error::io(&format!("read line {}", self.lines + 1), &error))?;
            let len = self.line.len() as u64;
            if len == 0 {
                return Ok(None);
            }
            (self.lines, self.offset) = (self.lines + 1, self.offset + len);
            if len == MAX_LINE {
                let cause = format!("line {} is longer than the limit of 1 GiB", self.lines);
                return Err(Error::bad_shard(cause, "write one sample a line"));
            }
            if self.lines == 1 && text::is_utf16(&self.line) {
                return Err(Error::bad_shard("it is UTF-16 text", "save it as UTF-8"));
            }
            // Files that were joined with `cat` have a byte-order mark on later lines too.
            let content = text::without_bom(&self.line);
            let start = self.line.len() - content.trim_ascii_start().len();
            let range = start..start + content.trim_ascii().len();
            if range.is_empty() {
                continue;
            }
            self.records += 1;
            if self.may_be_document && self.records == 1 && self.line[range.start] == b'[' {
                let remedy = "load it and give that to from_rows; if each line is a sample, name it .jsonl";
                return Err(Error::usage("it is a JSON list, and no JSON Lines", remedy));
            }
            if let Err(fault) = check_syntax(content.trim_ascii_end()) {
                let cause = format!("line {} is not valid JSON ({fault})", self.lines);
                damage.pass_over(
                    Error::bad_shard(cause, "correct it, so that each line is one whole value"),
                    "a line",
                )?;
                continue;
            }
            let (key, offset) = (format!("{:09}", self.records - 1), self.offset - len + start as u64);
            return Ok(Some(Line { key, bytes: &self.line[range], offset }));
        }
    }
}

/// Checks one line without building its value, and says what is wrong at which column.
fn check_syntax(line: &[u8]) -> std::result::Result<(), String> {
    let column = |index: usize| String::from_utf8_lossy(&line[..index.min(line.len())]).chars().count() + 1;
    std::str::from_utf8(line)
        .map_err(|error| format!("not UTF-8 at column {}", column(error.valid_up_to())))?;
    let skim = |line: &[u8]| {
        let mut parser = jiter::Jiter::new(line).with_allow_inf_nan();
        parser.next_skip().and_then(|()| parser.finish())
    };
    skim(line)
        .or_else(|error| text::without_lone_surrogates(line).map_or(Err(error), |mended| skim(&mended)))
        .map_err(|error| format!("{} at column {}", error.error_type, column(error.index)))
}
