//! Finds a value inside a field, for the specs that take a path and a default.

use std::borrow::Cow;

use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::{FieldSelector, SampleField, Value};
use tarfeed_media::codec::{DecodeField, Format, json};

/// A field, a place inside it, and what stands for a value that is missing or null.
#[derive(Clone, Debug)]
pub(super) struct Inside {
    pub(super) source: FieldSelector,
    pub(super) path: Option<String>,
    pub(super) default: Option<Value>,
}

/// Gives a spec the methods that set the path and the default of its `inside`.
macro_rules! looks_inside {
    ($spec:ty) => {
        impl $spec {
            /// Looks inside JSON, MessagePack, CBOR, npz or safetensors, by keys and list positions joined with dots.
            pub fn path(mut self, path: &str) -> Self {
                self.inside.path = Some(path.into());
                self
            }

            /// Sets what stands for a value that is missing or null.
            pub fn default(mut self, default: impl Into<Value>) -> Self {
                self.inside.default = Some(default.into());
                self
            }
        }
    };
}
pub(super) use looks_inside;

/// Writes the methods of `Spec` that follow from a spec's `inside`.
macro_rules! reads_inside {
    () => {
        fn selector(&self) -> &tarfeed_base::value::FieldSelector {
            &self.inside.source
        }

        fn default(&self) -> Option<&Value> {
            self.inside.default.as_ref()
        }
    };
}
pub(super) use reads_inside;

/// Returns the format that a name has, if that can hold lists and dicts.
pub(super) fn structured(format: Option<Format>) -> Option<Format> {
    format.filter(|format| !matches!(format, Format::Text | Format::Int | Format::Picture(_)))
}

impl Inside {
    pub(super) fn new(source: &str) -> Self {
        Self { source: FieldSelector::new(source), path: None, default: None }
    }

    /// Returns whether a value that was found is the default, and not the sample's own.
    pub(super) fn is_default(&self, found: &Value) -> bool {
        self.default.as_ref().is_some_and(|default| std::ptr::eq(default, found))
    }

    /// Refuses a default that is not `wanted`, which completes "give ...".
    pub(super) fn check_default(&self, wanted: &str, is_fit: impl FnOnce(&Value) -> bool) -> Result<()> {
        match &self.default {
            Some(default) if !is_fit(default) => {
                Err(Error::usage(format!("default is {default:?}"), format!("give {wanted}")))
            }
            _ => Ok(()),
        }
    }

    /// Finds the value and converts it. `convert` gives `None` for a value that is not `wanted`, which completes
    /// "it is not ...".
    pub(super) fn take<T>(
        &self,
        entry: &SampleField,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T> {
        let root = self.decoded(entry, if self.path.is_none() { Format::Text } else { Format::Json })?;
        self.converted(&root, wanted, convert)
    }

    /// As [`Inside::take`], but text is JSON even without a path.
    pub(super) fn take_structured<T>(
        &self,
        entry: &SampleField,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T> {
        self.converted(&*self.decoded(entry, Format::Json)?, wanted, convert)
    }

    /// Finds a value that is to hold numbers, and gives it to `take`.
    pub(super) fn take_numeric<T>(
        &self,
        entry: &SampleField,
        take: impl FnOnce(&Value) -> Result<T>,
    ) -> Result<T> {
        let root = if self.path.is_none() { entry.numeric()? } else { self.decoded(entry, Format::Json)? };
        take(self.find(&root)?)
    }

    /// Decodes a field. `plain` is the format of one whose name has none that holds lists.
    pub(super) fn decoded<'a>(&self, entry: &'a SampleField, plain: Format) -> Result<Cow<'a, Value>> {
        let root = entry.decoded(|format| structured(format).unwrap_or(plain))?;
        match (&*root, plain) {
            (Value::Text(text), Format::Json) => json::decode(text.as_bytes()).map(Cow::Owned),
            _ => Ok(root),
        }
    }

    /// Returns the value at the path, or else the default.
    pub(super) fn find<'a>(&'a self, root: &'a Value) -> Result<&'a Value> {
        let (mut value, mut rest) = (root, self.path.as_deref());
        while let Some(path) = rest {
            // A key may have dots of its own, as those of safetensors do.
            let mut cuts = path
                .match_indices('.')
                .map(|(at, _)| (&path[..at], Some(&path[at + 1..])))
                .chain([(path, None)]);
            let Some(found) = cuts.find_map(|(key, rest)| Some((value.get(key)?, rest))) else {
                let (part, whole) =
                    (path.split('.').next().unwrap_or(path), self.path.as_deref().unwrap_or(path));
                return self.default.as_ref().ok_or_else(|| {
                    let cause = format!("it has no {part:?}, on the path {whole:?}");
                    Error::bad_sample(cause, "check the path, give a default, or correct the sample")
                });
            };
            (value, rest) = found;
        }
        Ok(self.default.as_ref().filter(|_| matches!(value, Value::Null)).unwrap_or(value))
    }

    fn converted<T>(
        &self,
        root: &Value,
        wanted: &str,
        convert: impl FnOnce(&Value) -> Option<T>,
    ) -> Result<T> {
        let found = self.find(root)?;
        convert(found).ok_or_else(|| {
            let (cause, remedy) = match &self.path {
                None => (
                    format!("{found:?} is not {wanted}"),
                    "correct the sample, or give a path to look inside JSON",
                ),
                Some(path) => (
                    format!("the value at {path:?} is {found:?}, not {wanted}"),
                    "check the path, or correct the sample",
                ),
            };
            Error::bad_sample(
                cause,
                if matches!(found, Value::Null) { "give a default, or correct the sample" } else { remedy },
            )
        })
    }
}
