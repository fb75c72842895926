//! The spec that decodes and resamples sound.

use std::ffi::OsString;

use zerocopy::IntoBytes;

use super::spec::no_column;
use super::{ArrayLayout, Binding, Output, Ragged, RowWriter, Spec, Start};
use crate::output::batch::Column;
use crate::output::memory::BufferPool;
use tarfeed_base::error::{Error, Result, check_range};
use tarfeed_base::value::array::{Array, DType};
use tarfeed_base::value::{FieldSelector, SampleField, Value};
use tarfeed_media::audio::{MAX_CHANNELS, MAX_VALUES, RATES, Window, with_sound};

const FLOAT: usize = size_of::<f32>();

/// Sound as `f32` `[batch, time]`, or `[batch, channels, time]` for several channels, padded with zeros.
///
/// A further output `<name>_length` has an `i64` a sample: its time before padding. WAV, FLAC, MP3, Vorbis, Opus and
/// AAC are told from their content.
///
/// ```
/// let audio = tarfeed::Audio::new(16_000).seconds(10.0).crop(tarfeed::Start::Random);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Audio {
    source: FieldSelector,
    rate: u32,
    seconds: Option<f64>,
    crop: Start,
    channels: usize,
}

impl Audio {
    /// Makes the spec of one channel at this rate, from the field `flac`, `mp3`, `wav`, `ogg`, `opus` or `m4a`. Each
    /// sound is whole, and is padded to its batch's longest.
    pub fn new(rate: u32) -> Self {
        let source = FieldSelector::new("flac;mp3;wav;ogg;opus;m4a");
        Self { source, rate, seconds: None, crop: Start::default(), channels: 1 }
    }

    /// Sets the field to read, or alternatives split by `;`.
    pub fn source(self, source: &str) -> Self {
        Self { source: FieldSelector::new(source), ..self }
    }

    /// Cuts or pads each sound to this length. Little more than that window is decoded.
    pub fn seconds(self, seconds: f64) -> Self {
        Self { seconds: Some(seconds), ..self }
    }

    /// Sets which window of a longer sound is kept.
    pub fn crop(self, crop: Start) -> Self {
        Self { crop, ..self }
    }

    /// Sets the number of channels. Of a sound that has another number, each is the mean of all that it has.
    pub fn channels(self, channels: usize) -> Self {
        Self { channels, ..self }
    }

    /// Returns the samples in each channel of a row, if all rows have the same.
    fn len(&self) -> Option<usize> {
        self.seconds.map(|seconds| (seconds * f64::from(self.rate)).round() as usize)
    }

    fn shape(&self, len: usize) -> impl Iterator<Item = usize> {
        (self.channels > 1).then_some(self.channels).into_iter().chain([len])
    }

    /// Copies the bytes of a sound into a row, whose channels may be longer.
    fn pad(&self, sound: &[u8], row: &mut [u8]) {
        let [own, padded] = [sound.len(), row.len()].map(|len| len / self.channels);
        for (source, target) in sound.chunks_exact(own).zip(row.chunks_exact_mut(padded)) {
            target[..own].copy_from_slice(source);
            target[own..].fill(0);
        }
    }
}

impl Spec for Audio {
    fn selector(&self) -> &FieldSelector {
        &self.source
    }

    fn check(&self) -> Result<()> {
        if !RATES.contains(&self.rate) {
            let remedy = format!("give a number of Hz from {} to {}", RATES.start(), RATES.end());
            return Err(Error::usage(format!("rate is {}", self.rate), remedy));
        }
        let longest = MAX_VALUES as usize / check_range("channels", self.channels, MAX_CHANNELS)?;
        match self.seconds.zip(self.len()) {
            None if self.crop != Start::Beginning => {
                Err(Error::usage("crop applies only to a window", "give seconds, or leave it out"))
            }
            Some((seconds, len)) if !(1..=longest).contains(&len) => Err(Error::usage(
                format!("seconds is {seconds}"),
                format!("give a positive number up to {}", longest / self.rate as usize),
            )),
            _ => Ok(()),
        }
    }

    fn check_column(&self) -> Result<()> {
        Err(no_column())
    }

    fn bind(&self, binding: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        let samples =
            self.len().map(|len| ArrayLayout::new(binding.name, DType::F32, self.shape(len).collect()));
        let length = ArrayLayout::new(format!("{}_length", binding.name), DType::I64, Vec::new());
        let output = AudioOutput { spec: self.clone(), name_hash: binding.name_hash() };
        (Box::new(output), samples.into_iter().chain([length]).collect())
    }
}

struct AudioOutput {
    spec: Audio,
    name_hash: u64,
}

impl Output for AudioOutput {
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
        let Self { spec: spec @ Audio { rate, channels, crop, .. }, name_hash } = self;
        with_sound(field, |mut sound| {
            let whole = sound.len_at(*rate);
            let len = spec.len().map_or(whole, |len| whole.min(len as u64));
            let start =
                ((u128::from(crop.draw(row.seed, *name_hash)) * u128::from(whole - len + 1)) >> 64) as u64;
            let window = Window { rate: *rate, channels: *channels, range: start..start + len };
            row.array(spec.seconds.is_some().into()).copy_from_slice(len.as_bytes());
            match spec.seconds {
                Some(_) => {
                    sound.window(&window, |values| spec.pad(values.as_bytes(), row.array(0))).map(|()| None)
                }
                None => sound.array(&window).map(|array| Some(Ragged::Value(array.into()))),
            }
        })
    }

    fn collate(&self, parts: Vec<Ragged>, _: &[OsString], memory: &dyn BufferPool) -> Result<Column> {
        let sounds = parts
            .iter()
            .filter_map(|part| if let Ragged::Value(Value::Array(it)) = part { it.bytes() } else { None });
        let row_bytes = sounds.clone().map(<[u8]>::len).max().unwrap_or(0);
        let mut buffer = memory.take((row_bytes * parts.len()).next_power_of_two())?;
        let rows = buffer.bytes_mut().chunks_exact_mut(row_bytes.max(1));
        sounds.zip(rows).for_each(|(sound, row)| self.spec.pad(sound, row));
        buffer.filled(row_bytes * parts.len())?;
        let shape = [parts.len()]
            .into_iter()
            .chain(self.spec.shape(row_bytes / FLOAT / self.spec.channels))
            .collect();
        Ok(Column::Array(Array { dtype: DType::F32, shape, buffer }))
    }
}
