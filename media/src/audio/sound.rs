//! A sound that has been opened, and the windows that are taken of it.

use std::ops::Range;

use zerocopy::{FromZeros, IntoBytes};

use super::planes::Planes;
use super::resample::Filter;
use super::{Form, MAX_VALUES, Source, format, samples};
use crate::codec::DecodeField;
use tarfeed_base::error::{Error, Result, decoding, unreadable};
use tarfeed_base::value::array::{Array, DType};
use tarfeed_base::value::{SampleField, Value};
use tarfeed_base::{budget, room};

/// A sound whose length is known, and of which nothing need have been decoded.
pub struct Sound<'a>(Box<dyn Source + 'a>);

/// What is wanted of a sound.
#[derive(Clone)]
pub struct Window {
    /// The samples in a second.
    pub rate: u32,
    /// The number of channels. If the sound has another, each is the mean of all that it has.
    pub channels: usize,
    /// The positions, at that rate. There must be some, and they must lie within the sound.
    pub range: Range<u64>,
}

/// Lends out a field as a sound: a file, samples with their rate, or either in a dict as Hugging Face has them.
pub fn with_sound<T>(entry: &SampleField, read: impl FnOnce(Sound) -> Result<T>) -> Result<T> {
    match entry.value.content() {
        Value::Bytes(bytes) => entry.inflated(bytes, |data| read(Sound::open(data)?)),
        _ => read(Sound::new(Box::new(samples::Samples::of(&entry.value)?))?),
    }
}

/// Decodes a whole file as it is stored, into a list of its samples `[channels, time]` and its rate.
pub fn decode(data: &[u8]) -> Result<Value> {
    let mut sound = Sound::open(data)?;
    let Form { rate, channels, len } = sound.0.form();
    let samples = sound.array(&Window { rate, channels, range: 0..len })?;
    Ok(Value::List(vec![samples.into(), Value::Int(rate.into())]))
}

/// Decodes a whole file a minute at a time, only to find its faults.
pub fn check(data: &[u8]) -> Result<()> {
    let mut sound = Sound::open(data)?;
    let (Form { rate, len, .. }, channels) = (sound.0.form(), 1);
    let minute = 60 * u64::from(rate);
    let mut ranges = (0..len).step_by(minute as usize).map(|start| start..len.min(start + minute));
    ranges.try_for_each(|range| sound.window(&Window { rate, channels, range }, |_| ()))
}

impl<'a> Sound<'a> {
    /// Opens a file, whose format is told from its content.
    pub fn open(data: &'a [u8]) -> Result<Self> {
        Self::new(decoding(|| format::open(data))?)
    }

    fn new(source: Box<dyn Source + 'a>) -> Result<Self> {
        source.form().check().map(|()| Self(source))
    }

    /// Returns how many samples each channel has at a rate.
    pub fn len_at(&self, rate: u32) -> u64 {
        let Form { rate: own, len, .. } = self.0.form();
        let exact = u128::from(len) * u128::from(rate);
        (((exact + u128::from(own / 2)) / u128::from(own)) as u64).max(1)
    }

    pub(super) fn seconds(&self) -> f64 {
        self.0.form().seconds()
    }

    /// Returns a window as an array `[channels, time]` of floats.
    pub fn array(&mut self, window: &Window) -> Result<Array> {
        let bytes = self.window(window, |values| room::copy_of(values.as_bytes()))??;
        Array::new(DType::F32, [window.channels, bytes.len() / size_of::<f32>() / window.channels], bytes)
    }

    /// Lends out a window, with one channel after the other.
    pub fn window<T>(&mut self, window: &Window, read: impl FnOnce(&[f32]) -> T) -> Result<T> {
        let (form, Window { rate, channels, range }) = (self.0.form(), window);
        let (planes, len) = (if form.channels == *channels { *channels } else { 1 }, range.end - range.start);
        let seconds = len as f64 / f64::from(*rate);
        let each_second = (planes as u64 * u64::from(form.rate)).max(*channels as u64 * u64::from(*rate));
        if seconds * each_second as f64 > MAX_VALUES as f64 {
            return Err(Error::bad_sample(
                format!(
                    "its {seconds:.0} seconds are more than the limit of {}, which make a gibibyte",
                    MAX_VALUES / each_second
                ),
                "take a window of it with Audio(seconds=...), or split it",
            ));
        }
        let _permit =
            budget::wait_for_bytes((seconds * each_second as f64) as u64 * 2 * size_of::<f32>() as u64)?;
        let (len, mut values) = (len as usize, zeros(len as usize * channels)?);
        let own = &mut values[..len * planes];
        if form.rate == *rate {
            self.fill(own, planes, range.start as i64..range.end as i64)?;
        } else {
            Filter::with([form.rate, *rate], |filter| {
                let positions = filter.input_for(range);
                let input_len = (positions.end - positions.start) as usize;
                let mut input = zeros(input_len * planes)?;
                self.fill(&mut input, planes, positions)?;
                let mut pairs = input.chunks_exact(input_len).zip(own.chunks_exact_mut(len));
                pairs.try_for_each(|(input, output)| filter.run(input, range.start, output))
            })?;
        }
        if own.iter().fold(false, |is_wild, value| is_wild | !value.is_finite()) {
            return Err(unreadable("some of its samples are NaN or infinite"));
        }
        (planes..*channels).for_each(|channel| values.copy_within(..len, channel * len));
        Ok(read(&values))
    }

    /// Decodes `positions` into some planes, and leaves them as they are where those lie outside the sound.
    fn fill(&mut self, values: &mut [f32], count: usize, positions: Range<i64>) -> Result<()> {
        let wanted = positions.start.max(0) as u64..self.0.form().len.min(positions.end as u64);
        let mut planes = Planes::new(values, count, positions.start, wanted.clone());
        decoding(|| self.0.read(wanted, &mut planes))?;
        match planes.is_full() {
            true => Ok(()),
            false => Err(unreadable("the sound is damaged: it has fewer samples than it says")),
        }
    }
}

fn zeros(len: usize) -> Result<Vec<f32>> {
    f32::new_vec_zeroed(len).map_err(|_| Error::out_of_memory(len * size_of::<f32>()))
}
