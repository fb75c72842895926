//! Finds a value inside a field, for the specs that take a path.

use std::borrow::Cow;

use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::{FieldSelector, SampleField, Value};
use tarfeed_media::codec::{DecodeField, Format, json};

/// A field, and a place inside it.
#[derive(Clone, Debug)]
pub(super) struct Inside {
    pub(super) source: FieldSelector,
    pub(super) path: Vec<String>,
}

/// Returns the format that a name has, if that can hold lists and dicts.
pub(super) fn structured(format: Option<Format>) -> Option<Format> {
    format.filter(|format| !matches!(format, Format::Text | Format::Int | Format::Picture(_)))
}

impl Inside {
    pub(super) fn new(source: &str) -> Self {
        Self { source: FieldSelector::new(source), path: Vec::new() }
    }

    pub(super) fn path(self, path: &str) -> Self {
        Self { path: path.split('.').map(String::from).collect(), ..self }
    }

    /// Finds the value and converts it. `convert` gives `None` for a value that is not `wanted`, which completes
    /// "it is not ...".
    pub(super) fn take<T>(
        &self,
        entry: &SampleField,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T> {
        self.take_as(if self.path.is_empty() { Format::Text } else { Format::Json }, entry, wanted, convert)
    }

    /// As [`Inside::take`], but text is JSON even without a path.
    pub(super) fn take_structured<T>(
        &self,
        entry: &SampleField,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T> {
        self.take_as(Format::Json, entry, wanted, convert)
    }

    /// `plain` is the format of a field whose name has none that holds lists.
    fn take_as<T>(
        &self,
        plain: Format,
        entry: &SampleField,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T> {
        let mut root = entry.decoded(|format| structured(format).unwrap_or(plain))?;
        if let (Value::Text(text), Format::Json) = (&*root, plain) {
            root = Cow::Owned(json::decode(text.as_bytes())?);
        }
        let fail = |fault: String| Error::bad_sample(fault, "check the path, or correct the sample");
        let found = self.path.iter().try_fold(&*root, |value, part| {
            value
                .get(part)
                .ok_or_else(|| fail(format!("it has no {part:?}, on the path {:?}", self.path.join("."))))
        })?;
        convert(found).ok_or_else(|| match self.path.join(".").as_str() {
            "" => Error::bad_sample(
                format!("{found:?} is not {wanted}"),
                "correct the sample, or give a path to look inside JSON",
            ),
            path => fail(format!("the value at {path:?} is {found:?}, not {wanted}")),
        })
    }
}
