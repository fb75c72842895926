//! Decodes each field by its last extension.

use std::sync::Arc;

use super::Chunk;
use crate::codec::{self, Format};
use crate::error::{Error, Result};
use crate::image;
use crate::value::{Entry, Progress, Sample, Value};

type Wants = dyn Fn(&str, &Value) -> bool + Send + Sync;
type Call = dyn Fn(&str, &Value) -> Result<Option<Value>> + Send + Sync;

/// The user's code, and the fields that are worth calling it for.
#[derive(Clone)]
struct Hook(Arc<Wants>, Arc<Call>);

/// The settings of [`Dataset::decode`](crate::Dataset::decode).
///
/// Fields with an unknown extension stay bytes, and so do pickles and NumPy arrays of anything but numbers.
#[derive(Clone, Default)]
#[must_use]
pub struct Decode {
    pub(super) leaves_images: bool,
    pub(super) expands_json: bool,
    before: Vec<Hook>,
    after: Vec<Hook>,
}

impl Decode {
    /// Decodes all that it can, with pictures as RGB bytes `[height, width, 3]`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether pictures are decoded or stay bytes.
    pub fn images(self, decode: bool) -> Self {
        Self { leaves_images: !decode, ..self }
    }

    /// Also makes a field of each entry of a JSON object.
    pub fn expand_json(self, expands_json: bool) -> Self {
        Self { expands_json, ..self }
    }

    /// Decodes the fields that end in this, such as `wav` or `seg.png`, in place of tarfeed's own decoder. Of
    /// several that match, the first that was given is used.
    pub fn decoder(
        self,
        ending: &str,
        decode: impl Fn(&[u8]) -> Result<Value> + Send + Sync + 'static,
    ) -> Self {
        let dotted =
            |name: &str| format!(".{}", codec::without_gz(name).0.trim_start_matches('.').to_lowercase());
        let ending = dotted(ending);
        self.before(
            move |name, _| dotted(name).ends_with(&ending),
            move |_, value| {
                if let Value::Bytes(bytes) = value { bytes.read(&decode)?.map(Some) } else { Ok(None) }
            },
        )
    }

    /// Offers `call` the bytes that it `wants`, before the built-in decoders. It may decline.
    #[doc(hidden)]
    pub fn before(
        mut self,
        wants: impl Fn(&str, &Value) -> bool + Send + Sync + 'static,
        call: impl Fn(&str, &Value) -> Result<Option<Value>> + Send + Sync + 'static,
    ) -> Self {
        self.before.push(Hook(Arc::new(wants), Arc::new(call)));
        self
    }

    /// As `before`, for what the built-in decoders made or left.
    #[doc(hidden)]
    pub fn after(
        mut self,
        wants: impl Fn(&str, &Value) -> bool + Send + Sync + 'static,
        call: impl Fn(&str, &Value) -> Result<Option<Value>> + Send + Sync + 'static,
    ) -> Self {
        self.after.push(Hook(Arc::new(wants), Arc::new(call)));
        self
    }

    /// Whether every picture becomes RGB, if something other than a spec looks at it.
    pub(crate) fn makes_rgb(&self) -> bool {
        !self.leaves_images && self.before.is_empty()
    }

    pub(crate) fn settings(&self) -> [(&'static str, String); 2] {
        [("images", (!self.leaves_images).to_string()), ("expand_json", self.expands_json.to_string())]
    }

    /// If only specs follow, pictures are left to them, since they decode no more than they keep.
    pub(super) fn apply(&self, chunk: &mut Chunk, is_for_specs: bool) {
        chunk.each(|sample, _, _| each_open_entry(sample, |entry| inflate(entry, is_for_specs)));
        self.before.iter().for_each(|hook| hook.apply(chunk, true));
        chunk.each(|sample, _, _| {
            each_open_entry(sample, |entry| self.decode(entry, is_for_specs))?;
            if self.expands_json { expand_json(sample) } else { Ok(()) }
        });
        self.after.iter().for_each(|hook| hook.apply(chunk, false));
    }

    fn decode(&self, entry: &mut Entry, is_for_specs: bool) -> Result<()> {
        let (Value::Bytes(bytes), Some(format)) = (&entry.value, Format::of(&entry.name)) else {
            return Ok(());
        };
        if matches!(format, Format::Picture(_)) && (self.leaves_images || is_for_specs) {
            return Ok(());
        }
        let decode = |data: &[u8]| match format {
            Format::Picture(_) => {
                image::decode_whole(data, bytes.seek_points()).map(|array| Some(array.into()))
            }
            _ => format.decode(data),
        };
        if let Some(value) = bytes.read(decode)?? {
            entry.value = value;
        }
        Ok(())
    }
}

fn is_open(entry: &Entry) -> bool {
    entry.progress == Progress::Read && !entry.name.starts_with("__")
}

fn each_open_entry(sample: &mut Sample, step: impl Fn(&mut Entry) -> Result<()>) -> Result<()> {
    let mut open = sample.entries.iter_mut().filter(|entry| is_open(entry));
    open.try_for_each(|entry| step(entry).map_err(|error| error.in_field(&entry.name)))
}

fn inflate(entry: &mut Entry, is_for_specs: bool) -> Result<()> {
    let Value::Bytes(bytes) = &entry.value else { return Ok(()) };
    if is_for_specs {
        entry.stored.get_or_insert_with(|| bytes.clone());
    }
    if codec::without_gz(&entry.name).1
        && let Some(inflated) = bytes.read(codec::gunzip)??
    {
        entry.value = inflated.into();
    }
    Ok(())
}

impl Hook {
    fn apply(&self, chunk: &mut Chunk, takes_only_bytes: bool) {
        let Self(wants, call) = self;
        let is_offered = |entry: &Entry| {
            (!takes_only_bytes || matches!(entry.value, Value::Bytes(_))) && wants(&entry.name, &entry.value)
        };
        let offer = |entry: &mut Entry| {
            if is_offered(entry)
                && let Some(value) = call(&entry.name, &entry.value)?
            {
                (entry.value, entry.progress) = (value, Progress::Decoded);
            }
            Ok(())
        };
        chunk.each_calling(
            |sample| sample.entries.iter().any(|entry| is_open(entry) && is_offered(entry)),
            |sample, _, _| each_open_entry(sample, offer),
        );
    }
}

fn expand_json(sample: &mut Sample) -> Result<()> {
    let mut added = Sample::default();
    for entry in sample.entries.iter().filter(|entry| Format::of(&entry.name) == Some(Format::Json)) {
        let Value::Map(pairs) = &entry.value else { continue };
        let earlier = added.entries.len();
        for (key, value) in pairs {
            let Value::Text(name) = key else { continue };
            if Sample::is_label(name)
                || sample.names().chain(added.names().take(earlier)).any(|taken| name == taken)
            {
                let cause = format!("its entry {name:?} would hide the field of that name");
                return Err(Error::bad_sample(cause, "rename that field first, or leave expand_json off")
                    .in_field(&entry.name));
            }
            added.put(Entry { progress: Progress::Decoded, ..Entry::new(name.clone(), value.clone()) });
        }
    }
    sample.entries.append(&mut added.entries);
    Ok(())
}
