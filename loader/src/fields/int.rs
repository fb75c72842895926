//! Whole numbers, from text or from inside JSON or MessagePack.

use super::Source;
use crate::error::{Error, Result, quoted};

const MAX_NESTING: usize = 256;

/// A whole number, such as a class label. Its output is an array of `i64`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Int {
    pub(super) source: Source,
    path: Vec<String>,
}

impl Int {
    /// `source` names a field, or alternatives split by `;`.
    pub fn new(source: &str) -> Self {
        Self { source: Source::new(source), path: Vec::new() }
    }

    /// Looks inside JSON or MessagePack, by keys and list positions joined with dots.
    pub fn path(self, path: &str) -> Self {
        Self { path: path.split('.').map(String::from).collect(), ..self }
    }

    pub(crate) fn parse(&self, field: &str, data: &[u8]) -> Result<i64> {
        if matches!(field.rsplit('.').next(), Some("mp" | "msg" | "msgpack")) {
            let value = rmpv::decode::read_value_with_max_depth(&mut &*data, MAX_NESTING);
            return self.find(&value.map_err(|error| unparsable("MessagePack", error))?);
        }
        let text = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data).trim_ascii();
        if self.path.is_empty() {
            return from_text(text).ok_or_else(|| {
                let remedy = "correct the sample, or give a path to look inside JSON";
                Error::bad_sample(format!("{} is not a whole number of 64 bits", quoted(text)), remedy)
            });
        }
        let value = serde_json::from_slice(text).or_else(|_| serde_json::from_slice(&without_nan(text)));
        self.find::<serde_json::Value>(&value.map_err(|error| unparsable("JSON", error))?)
    }

    fn find<T: Tree>(&self, root: &T) -> Result<i64> {
        let fail = |fault: String| Error::bad_sample(fault, "check the path, or correct the sample");
        let found = self.path.iter().try_fold(root, |tree, part| {
            tree.child(part)
                .ok_or_else(|| fail(format!("it has no {part:?}, on the path {:?}", self.path.join("."))))
        })?;
        found.integer().ok_or_else(|| {
            let shown = quoted(found.to_string().as_bytes());
            fail(format!("the value at {:?} is {shown}, not a whole number of 64 bits", self.path.join(".")))
        })
    }
}

fn unparsable(format: &str, error: impl std::fmt::Display) -> Error {
    Error::bad_sample(format!("it is not valid {format} ({error})"), "correct or remove the sample")
}

fn from_text(text: &[u8]) -> Option<i64> {
    std::str::from_utf8(text).ok()?.trim().parse().ok()
}

/// Data frames turn a column of labels into floats as soon as one is missing.
fn from_float(value: f64) -> Option<i64> {
    (value.fract() == 0.0 && value.abs() < (1_u64 << 53) as f64).then_some(value as i64)
}

/// Python writes bare `NaN` and `Infinity`, which JSON lacks. They become `null`.
fn without_nan(mut text: &[u8]) -> Vec<u8> {
    let (mut clean, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let Some(&byte) = text.first() {
        let word = [&b"NaN"[..], b"Infinity", b"-Infinity"].into_iter().find(|word| text.starts_with(word));
        let (taken, written) = match word {
            Some(word) if !in_string => (word.len(), &b"null"[..]),
            _ if byte == b'\\' && text.len() > 1 => (2, &text[..2]),
            _ => (1, &text[..1]),
        };
        in_string ^= byte == b'"';
        clean.extend(written);
        text = &text[taken..];
    }
    clean
}

trait Tree: std::fmt::Display {
    fn child(&self, part: &str) -> Option<&Self>;
    fn integer(&self) -> Option<i64>;
}

impl Tree for serde_json::Value {
    fn child(&self, part: &str) -> Option<&Self> {
        self.get(part).or_else(|| self.get(part.parse::<usize>().ok()?))
    }

    fn integer(&self) -> Option<i64> {
        match self {
            Self::Bool(value) => Some((*value).into()),
            Self::String(text) => from_text(text.as_bytes()),
            _ => self.as_i64().or_else(|| from_float(self.as_f64()?)),
        }
    }
}

impl Tree for rmpv::Value {
    fn child(&self, part: &str) -> Option<&Self> {
        let is_part = |key: &Self| {
            key.as_slice() == Some(part.as_bytes()) || key.as_i64().is_some_and(|n| part.parse() == Ok(n))
        };
        match self {
            Self::Map(entries) => entries.iter().rfind(|(key, _)| is_part(key)).map(|(_, value)| value),
            Self::Array(items) => items.get(part.parse::<usize>().ok()?),
            _ => None,
        }
    }

    fn integer(&self) -> Option<i64> {
        match self {
            Self::Boolean(value) => Some((*value).into()),
            Self::String(text) => from_text(text.as_bytes()),
            _ => self.as_i64().or_else(|| from_float(self.as_f64()?)),
        }
    }
}
