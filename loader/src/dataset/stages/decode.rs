//! Decodes each field by its last extension.

use std::collections::HashMap;
use std::sync::Arc;

use super::Chunk;
use tarfeed_base::call_lock::CallLocks;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::{Progress, Sample, SampleField, Value};
use tarfeed_media::codec::{self, Format};
use tarfeed_media::image::{self, Viewing};

type Wants = dyn Fn(&str, &Value) -> bool + Send + Sync;
type Call = dyn Fn(&str, &Value) -> Result<Option<Value>> + Send + Sync;

/// The fields that are worth calling the user's code for, that code, and the locks that its calls take.
#[derive(Clone)]
struct Hook(Arc<Wants>, Arc<Call>, CallLocks);

/// How an output wants its pictures, as far as a `decode` before it could contradict that.
pub(crate) struct PictureUse<'a> {
    pub(crate) output: &'a str,
    pub(crate) viewing: Viewing,
    pub(crate) follows_another: bool,
    pub(crate) is_mask: bool,
}

/// The settings of [`Dataset::decode`](crate::Dataset::decode).
///
/// Fields with an unknown extension stay bytes, and so do pickles and NumPy arrays of anything but numbers.
#[derive(Clone, Default)]
#[must_use]
pub struct Decode {
    pub(super) leaves_images: bool,
    decodes_audio: bool,
    keeps_stored_values: bool,
    viewing: Viewing,
    pub(super) expands_json: bool,
    before: Vec<Hook>,
    after: Vec<Hook>,
}

impl Decode {
    /// Returns the settings that decode all that they can, with pictures as RGB bytes `[height, width, 3]`, upright
    /// and on white.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets whether pictures are decoded or stay bytes.
    pub fn images(self, decode: bool) -> Self {
        Self { leaves_images: !decode, ..self }
    }

    /// Sets whether sound is decoded, into a list of its `f32` samples `[channels, time]` and its rate. By default it
    /// stays bytes.
    #[cfg(feature = "audio")]
    pub fn audio(self, decodes_audio: bool) -> Self {
        Self { decodes_audio, ..self }
    }

    /// Gives pictures as their stored values and bands, in their own type, in place of RGB bytes.
    pub fn stored_values(self, keeps_stored_values: bool) -> Self {
        Self { keeps_stored_values, ..self }
    }

    /// As [`Image::exif`](crate::Image::exif).
    pub fn exif(self, exif: bool) -> Self {
        Self { viewing: Viewing { exif, ..self.viewing }, ..self }
    }

    /// As [`Image::background`](crate::Image::background).
    pub fn background(self, background: Option<[u8; 3]>) -> Self {
        Self { viewing: Viewing { background, ..self.viewing }, ..self }
    }

    /// Sets whether each entry of a JSON object also becomes a field.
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
            CallLocks::default(),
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
        locks: CallLocks,
        wants: impl Fn(&str, &Value) -> bool + Send + Sync + 'static,
        call: impl Fn(&str, &Value) -> Result<Option<Value>> + Send + Sync + 'static,
    ) -> Self {
        self.before.push(Hook(Arc::new(wants), Arc::new(call), locks));
        self
    }

    /// As `before`, for what the built-in decoders made or left.
    #[doc(hidden)]
    pub fn after(
        mut self,
        wants: impl Fn(&str, &Value) -> bool + Send + Sync + 'static,
        call: impl Fn(&str, &Value) -> Result<Option<Value>> + Send + Sync + 'static,
    ) -> Self {
        self.after.push(Hook(Arc::new(wants), Arc::new(call), CallLocks::default()));
        self
    }

    /// Refuses an output that asks for pictures in another way than this stage. `is_seen` says that
    /// something looks at them before the specs do, so that they are really decoded here.
    pub(crate) fn check_agrees(&self, image: &PictureUse, is_seen: bool) -> Result<()> {
        let name = image.output;
        let (own, wanted, usual) = (self.viewing, image.viewing, Viewing::default());
        // A mask may say exif=False because it is upright already, and is never blended.
        let exif = own.exif != wanted.exif && (is_seen && !image.follows_another || own.exif != usual.exif);
        let background = own.background != wanted.background
            && (is_seen || own.background != usual.background)
            && !(self.keeps_stored_values || image.is_mask);
        match [("exif", exif), ("background", background)].into_iter().find(|(_, differs)| *differs) {
            Some((setting, _)) if !self.leaves_images => Err(Error::usage(
                format!(
                    "output {name:?} and the `decode` before it differ in {setting}, and only one can be honoured"
                ),
                format!(
                    "give both the same {setting}, or leave pictures to the output with decode(images=None)"
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Returns text that is equal for stages that do the same, or `None` if the user's own decoders have a say.
    pub(super) fn recipe(&self) -> Option<String> {
        let Self { leaves_images, decodes_audio, keeps_stored_values, viewing, expands_json, .. } = self;
        self.before.is_empty().then(|| {
            format!("decode{:?}", (leaves_images, decodes_audio, keeps_stored_values, viewing, expands_json))
        })
    }

    pub(crate) fn settings(&self) -> [(&'static str, String); 2] {
        [("images", (!self.leaves_images).to_string()), ("expand_json", self.expands_json.to_string())]
    }

    /// Decodes a chunk's fields. If only specs follow, pictures are left to them, since they decode no more than
    /// they keep.
    pub(super) fn apply(&self, chunk: &mut Chunk, is_for_specs: bool) {
        chunk.each(|sample, _, _| each_open_entry(sample, |entry| inflate(entry, is_for_specs)));
        self.before.iter().for_each(|hook| hook.apply(chunk, true));
        chunk.each(|sample, _, _| {
            let mut has_lost_values = sample.has_lost_values;
            each_open_entry(sample, |entry| self.decode(entry, is_for_specs, &mut has_lost_values))?;
            sample.has_lost_values = has_lost_values;
            if self.expands_json { expand_json(sample) } else { Ok(()) }
        });
        self.after.iter().for_each(|hook| hook.apply(chunk, false));
    }

    fn decode(&self, entry: &mut SampleField, is_for_specs: bool, has_lost_values: &mut bool) -> Result<()> {
        #[cfg(feature = "audio")]
        if let Value::Bytes(bytes) = &entry.value
            && self.decodes_audio
            && codec::is_sound(&entry.name)
        {
            entry.value = bytes.read(tarfeed_media::audio::decode)??;
        }
        let (Value::Bytes(bytes), Some(format)) = (&entry.value, Format::of(&entry.name)) else {
            return Ok(());
        };
        // Programs load safetensors in their own framework, so only specs look inside.
        if format == Format::Safetensors
            || matches!(format, Format::Picture(_)) && (self.leaves_images || is_for_specs)
        {
            return Ok(());
        }
        let decode = |data: &[u8]| match format {
            Format::Picture(_) if self.keeps_stored_values => {
                image::decode_stored(data, self.viewing.exif).map(|array| Some(array.into()))
            }
            Format::Picture(_) => {
                let (array, maps_values) =
                    image::decode_colours(data, bytes.seek_points().map(AsRef::as_ref), self.viewing)?;
                *has_lost_values |= maps_values;
                Ok(Some(array.into()))
            }
            _ => format.decode(data),
        };
        if let Some(value) = bytes.read(decode)?? {
            entry.value = value;
        }
        Ok(())
    }
}

fn is_open(entry: &SampleField) -> bool {
    entry.progress == Progress::Read && !entry.name.starts_with("__")
}

fn each_open_entry(sample: &mut Sample, mut step: impl FnMut(&mut SampleField) -> Result<()>) -> Result<()> {
    let mut open = sample.entries.iter_mut().filter(|entry| is_open(entry));
    open.try_for_each(|entry| step(entry).map_err(|error| error.in_field(&entry.name)))
}

fn inflate(entry: &mut SampleField, is_for_specs: bool) -> Result<()> {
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
        let Self(wants, call, locks) = self;
        let is_offered = |entry: &SampleField| {
            (!takes_only_bytes || matches!(entry.value, Value::Bytes(_))) && wants(&entry.name, &entry.value)
        };
        let offer = |entry: &mut SampleField| {
            if is_offered(entry)
                && let Some(value) = call(&entry.name, &entry.value)?
            {
                (entry.value, entry.progress) = (value, Progress::Decoded);
            }
            Ok(())
        };
        chunk.each_calling(
            locks,
            |sample| sample.entries.iter().any(|entry| is_open(entry) && is_offered(entry)),
            |sample, _, _| each_open_entry(sample, offer),
        );
    }
}

fn expand_json(sample: &mut Sample) -> Result<()> {
    let (mut added, mut places) = (Vec::new(), HashMap::new());
    for entry in sample.entries.iter().filter(|entry| Format::of(&entry.name) == Some(Format::Json)) {
        let Value::Map(pairs) = &entry.value else { continue };
        let earlier = added.len();
        for (key, value) in pairs {
            let Value::Text(name) = key else { continue };
            let place = *places.entry(name).or_insert(added.len());
            if Sample::is_label(name) || place < earlier || sample.entry(name).is_some() {
                let cause = format!("its entry {name:?} would hide the field of that name");
                return Err(Error::bad_sample(cause, "rename that field first, or leave expand_json off")
                    .in_field(&entry.name));
            }
            // Of equal keys in one object, the last counts.
            let field =
                SampleField { progress: Progress::Decoded, ..SampleField::new(name.clone(), value.clone()) };
            if place < added.len() { added[place] = field } else { added.push(field) }
        }
    }
    sample.entries.append(&mut added);
    Ok(())
}
