//! A key and its fields.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;

use super::{Blob, Str, Value};
use crate::error::{Error, Result};

/// The name under which a sample's key can be read like a field.
pub const KEY: &str = "__key__";
const URL: &str = "__url__";

/// How far a field has come on its way from the shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// Nothing needs it, so only its name is known.
    Unread,
    /// It has been read, and may still be decoded.
    Read,
    /// It has been decoded. Even if it is bytes again, it is not to be decoded further.
    Decoded,
}

/// One field of a sample.
#[derive(Clone)]
pub struct SampleField {
    /// Its name now.
    pub name: Str,
    /// What it holds.
    pub value: Value,
    /// How far it has come.
    pub progress: Progress,
    /// Its name before it was renamed, which may be all that tells its format.
    pub stored_as: Option<Str>,
    /// Its bytes before it was decoded, if a spec may yet ask for them.
    pub stored: Option<Blob>,
}

impl SampleField {
    /// Returns a field that has been read.
    pub fn new(name: impl Into<Str>, value: Value) -> Self {
        Self { name: name.into(), value, progress: Progress::Read, stored_as: None, stored: None }
    }
}

/// The members of a shard that share a key, or what stages have made of them.
#[derive(Clone, Default)]
pub struct Sample {
    /// The key.
    #[doc(hidden)]
    pub key: OsString,
    /// The shard that it came from.
    #[doc(hidden)]
    pub url: Option<Arc<Path>>,
    /// The fields, in order.
    #[doc(hidden)]
    pub entries: Vec<SampleField>,
    /// The seed that a `map` is given.
    #[doc(hidden)]
    pub seed: Option<u32>,
    /// Whether a `map` has replaced the key that it was stored under.
    #[doc(hidden)]
    pub has_new_key: bool,
    /// Whether `decode` has made colours of a picture's palette or scaled its values, which a mask cannot bear.
    #[doc(hidden)]
    pub has_lost_values: bool,
}

impl Sample {
    /// Returns a sample with no fields yet.
    pub fn new(key: impl Into<OsString>) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    /// Returns the members' path, up to the first dot of its last part.
    pub fn key(&self) -> &OsStr {
        &self.key
    }

    /// Returns the shard that it came from, if any.
    pub fn url(&self) -> Option<&Path> {
        self.url.as_deref()
    }

    /// Returns, in a `map`, a seed for the function's own random choices.
    pub fn seed(&self) -> Option<u32> {
        self.seed
    }

    /// Returns the field of this name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.entry(name).map(|entry| &entry.value)
    }

    /// Adds a field, or replaces the one of that name.
    #[must_use]
    pub fn with(mut self, name: impl Into<Str>, value: impl Into<Value>) -> Self {
        self.put(SampleField::new(name, value.into()));
        self
    }

    /// Returns the same fields under another key.
    #[must_use]
    pub fn with_key(self, key: impl Into<OsString>) -> Self {
        Self { key: key.into(), ..self }
    }

    /// Returns the same sample, as if from another shard.
    #[must_use]
    pub fn with_url(self, url: impl AsRef<Path>) -> Self {
        Self { url: Some(url.as_ref().into()), ..self }
    }

    /// Takes a field out.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let at = self.entries.iter().position(|entry| entry.name == *name)?;
        Some(self.entries.remove(at).value)
    }

    /// Returns each field with its name, in order.
    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.entries.iter().map(|entry| (entry.name.as_str(), &entry.value))
    }

    /// Returns what [`Sample::fields`] does, by value.
    pub fn into_fields(self) -> impl Iterator<Item = (Str, Value)> {
        self.entries.into_iter().map(|entry| (entry.name, entry.value))
    }

    /// Returns the names of its fields.
    #[doc(hidden)]
    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.entries.iter().map(|entry| entry.name.as_str())
    }

    /// Returns the field of this name.
    #[doc(hidden)]
    pub fn entry(&self, name: &str) -> Option<&SampleField> {
        self.entries.iter().find(|entry| entry.name == *name)
    }

    /// Returns whether a name is that of the key or the URL.
    #[doc(hidden)]
    pub fn is_label(name: &str) -> bool {
        [KEY, URL].contains(&name)
    }

    /// Returns whether any field holds an object of another language.
    #[doc(hidden)]
    pub fn has_foreign(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.value, Value::Foreign(_)))
    }

    /// Returns the size of the fields that are bytes.
    #[doc(hidden)]
    pub fn stored_size(&self) -> u64 {
        self.fields()
            .map(|(_, value)| if let Value::Bytes(bytes) = value { bytes.len() as u64 } else { 0 })
            .sum()
    }

    /// Returns the error for wanting a field that it does not have.
    #[doc(hidden)]
    pub fn lacks(&self, field: &str) -> Error {
        const MAX_LISTED: usize = 20;
        let cause = format!(
            "the sample has no such field, only {:?}",
            self.names().take(MAX_LISTED).collect::<Vec<_>>()
        );
        let ends_in = |ending: &str| {
            self.names().filter_map(|name| name.strip_suffix(ending)).any(|rest| rest.ends_with('.'))
        };
        let remedy = if self.names().any(|name| name == "tar") {
            "if the shard is an archive of archives, make shards of it with `tarfeed pack`"
        } else if field.split(';').any(ends_in) {
            "a key ends at the first dot of a file's name, so name one of those as the source; \
             if each file is a sample, rewrite the shard with `tarfeed pack --layout last-dot`"
        } else {
            "name one of those as the source, or remove the sample"
        };
        Error::bad_sample(cause, remedy).in_field(field)
    }

    /// Returns `__key__` or `__url__`, as if it were a field.
    pub(crate) fn label(&self, name: &str) -> Option<SampleField> {
        let text = match name {
            KEY => self.key.to_string_lossy(),
            URL => self.url()?.to_string_lossy(),
            _ => return None,
        };
        Some(SampleField::new(name, text.as_ref().into()))
    }

    /// Adds a field, or replaces the one of that name.
    #[doc(hidden)]
    pub fn put(&mut self, entry: SampleField) {
        match self.entries.iter_mut().find(|other| other.name == entry.name) {
            Some(other) => *other = entry,
            None => self.entries.push(entry),
        }
    }

    /// Returns a copy in which each value is a [`Value::independent`] one.
    #[doc(hidden)]
    pub fn independent(&self) -> Result<Self> {
        let mut copy = self.clone();
        for entry in &mut copy.entries {
            entry.value = entry.value.independent().map_err(|error| self.locate(error))?;
        }
        Ok(copy)
    }

    /// Names this sample as the place of a fault.
    #[doc(hidden)]
    pub fn locate(&self, error: Error) -> Error {
        self.url().into_iter().fold(error, Error::in_shard).in_sample(self.key.as_encoded_bytes())
    }
}

impl std::fmt::Debug for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} ", self.key)?;
        let mut map = f.debug_map();
        for SampleField { name, value, progress, .. } in &self.entries {
            if *progress == Progress::Unread {
                map.entry(name, &format_args!("not read"))
            } else {
                map.entry(name, value)
            };
        }
        map.finish()
    }
}
