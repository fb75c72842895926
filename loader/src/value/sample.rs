//! A key and its fields.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use super::{Blob, Str, Value};
use crate::error::{Error, Result};

pub(crate) const KEY: &str = "__key__";
const URL: &str = "__url__";

/// How far a field has come on its way from the shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Nothing needs it, so only its name is known.
    Unread,
    Read,
    /// Even if it is bytes again, it is not to be decoded further.
    Decoded,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) name: Str,
    pub(crate) value: Value,
    pub(crate) progress: Progress,
    /// Its name before it was renamed, which may be all that tells its format.
    pub(crate) stored_as: Option<Str>,
    /// Its bytes before it was decoded, if a spec may yet ask for them.
    pub(crate) stored: Option<Blob>,
}

impl Entry {
    pub(crate) fn new(name: impl Into<Str>, value: Value) -> Self {
        Self { name: name.into(), value, progress: Progress::Read, stored_as: None, stored: None }
    }
}

/// The members of a shard that share a key, or what stages have made of them.
#[derive(Clone, Default)]
pub struct Sample {
    pub(crate) key: OsString,
    pub(crate) url: Option<Arc<Path>>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) seed: Option<u32>,
    /// Whether a `map` has replaced the key that it was stored under.
    pub(crate) has_new_key: bool,
    /// Whether `decode` has made colours of a picture's palette or scaled its values, which a mask cannot bear.
    pub(crate) has_lost_values: bool,
}

impl Sample {
    /// A sample with no fields yet.
    pub fn new(key: impl Into<OsString>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// The members' path, up to the first dot of its last part.
    pub fn key(&self) -> &OsStr {
        &self.key
    }

    /// The shard that it came from, if any.
    pub fn url(&self) -> Option<&Path> {
        self.url.as_deref()
    }

    /// In a [`map`](crate::Dataset::map): a seed for the function's own random choices.
    pub fn seed(&self) -> Option<u32> {
        self.seed
    }

    /// The field of this name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.entry(name).map(|entry| &entry.value)
    }

    /// Adds a field, or replaces the one of that name.
    #[must_use]
    pub fn with(mut self, name: impl Into<Str>, value: impl Into<Value>) -> Self {
        self.put(Entry::new(name, value.into()));
        self
    }

    /// The same fields under another key.
    #[must_use]
    pub fn with_key(self, key: impl Into<OsString>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// The same sample, as if from another shard.
    #[must_use]
    pub fn with_url(self, url: impl AsRef<Path>) -> Self {
        Self { url: Some(url.as_ref().into()), ..self }
    }

    /// Takes a field out.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let at = self.entries.iter().position(|entry| entry.name == *name)?;
        Some(self.entries.remove(at).value)
    }

    /// Each field with its name, in order.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.entries.iter().map(|entry| (entry.name.as_str(), &entry.value))
    }

    /// As [`Sample::fields`], by value.
    pub fn into_fields(self) -> impl Iterator<Item = (Str, Value)> {
        self.entries.into_iter().map(|entry| (entry.name, entry.value))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    pub(crate) fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name == *name)
    }

    pub(crate) fn is_label(name: &str) -> bool {
        [KEY, URL].contains(&name)
    }

    pub(crate) fn has_foreign(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.value, Value::Foreign(_)))
    }

    /// The size of the fields that are bytes.
    pub(crate) fn stored_size(&self) -> u64 {
        self.fields()
            .map(|(_, value)| if let Value::Bytes(bytes) = value { bytes.len() as u64 } else { 0 })
            .sum()
    }

    /// The error for wanting a field that it does not have.
    pub(crate) fn lacks(&self, field: &str) -> Error {
        const MOST_LISTED: usize = 20;
        let cause = format!(
            "the sample has no such field, only {:?}",
            self.names().take(MOST_LISTED).collect::<Vec<_>>()
        );
        Error::bad_sample(cause, "name one of those as the source, or remove the sample").in_field(field)
    }

    /// `__key__` or `__url__`, as if it were a field.
    pub(crate) fn label(&self, name: &str) -> Option<Entry> {
        let text = match name {
            KEY => self.key.to_string_lossy(),
            URL => self.url()?.to_string_lossy(),
            _ => return None,
        };
        Some(Entry::new(name, text.as_ref().into()))
    }

    pub(crate) fn put(&mut self, entry: Entry) {
        match self.entries.iter_mut().find(|other| other.name == entry.name) {
            Some(other) => *other = entry,
            None => self.entries.push(entry),
        }
    }

    /// See [`Value::independent`].
    pub(crate) fn independent(&self) -> Result<Self> {
        let mut copy = self.clone();
        for entry in &mut copy.entries {
            entry.value = entry.value.independent().map_err(|error| self.locate(error))?;
        }
        Ok(copy)
    }

    /// Names this sample as the place of a fault.
    pub(crate) fn locate(&self, error: Error) -> Error {
        self.url().into_iter().fold(error, Error::in_shard).in_sample(self.key.as_encoded_bytes())
    }
}

impl std::fmt::Debug for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} ", self.key)?;
        let mut map = f.debug_map();
        for Entry { name, value, progress, .. } in &self.entries {
            if *progress == Progress::Unread {
                map.entry(name, &format_args!("not read"))
            } else {
                map.entry(name, value)
            };
        }
        map.finish()
    }
}
