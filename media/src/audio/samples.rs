//! Sound that has been decoded already, by `decode` or by the user's own code.

use std::ops::Range;
use std::sync::Arc;

use super::planes::Planes;
use super::{Form, MAX_CHANNELS, Source};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::Value;
use tarfeed_base::value::array::{Array, DType};

/// How many samples of each channel are converted at a time.
const BLOCK: u64 = 4096;

/// An array of samples, and their rate.
pub(super) struct Samples {
    floats: Arc<Array>,
    form: Form,
    /// Whether it is `[time, channels]`, as soundfile gives it.
    is_interleaved: bool,
    /// What brings its values to between -1 and 1.
    scale: f32,
}

impl Samples {
    /// Takes `(samples, rate)`, or a dict of `array` and `sampling_rate`.
    pub(super) fn of(value: &Value) -> Result<Self> {
        let (samples, rate) = match (value, value.get("array"), value.get("sampling_rate")) {
            (Value::List(pair), ..) if pair.len() == 2 => (&pair[0], &pair[1]),
            (_, Some(samples), Some(rate)) => (samples, rate),
            _ => return Err(not_sound(value)),
        };
        let (array, &Value::Int(rate)) = (samples.to_array()?, &*rate.plain()) else {
            return Err(not_sound(value));
        };
        let (channels, len, is_interleaved) = match *array.shape() {
            [len] => (1, len, false),
            [len, channels @ ..=MAX_CHANNELS] if channels < len => (channels, len, true),
            [channels, len] => (channels, len, false),
            _ => return Err(not_sound(value)),
        };
        let scale = match array.dtype() {
            DType::F16 | DType::BF16 | DType::F32 | DType::F64 => 1.0,
            DType::I16 => -1.0 / f32::from(i16::MIN),
            _ => return Err(not_sound(value)),
        };
        let floats = if array.dtype() == DType::F32 { array } else { Arc::new(array.converted(DType::F32)?) };
        let form = Form { rate: rate.try_into().map_err(|_| not_sound(value))?, channels, len: len as u64 };
        Ok(Self { floats, form, is_interleaved, scale })
    }
}

fn not_sound(value: &Value) -> Error {
    Error::bad_sample(
        format!("it holds {value:?}, not sound with its rate"),
        "give a file's bytes, or a pair of floats or int16 [channels, time] and a whole number of Hz",
    )
}

impl Source for Samples {
    fn form(&self) -> Form {
        self.form
    }

    fn read(&mut self, range: Range<u64>, planes: &mut Planes) -> Result<()> {
        let (Form { channels, len, .. }, floats) = (self.form, self.floats.host_bytes()?.as_chunks().0);
        let (channel_step, step) = if self.is_interleaved { (1, channels) } else { (len as usize, 1) };
        range.clone().step_by(BLOCK as usize).try_for_each(|start| {
            let block = |channel: usize| {
                let value = |at: u64| {
                    f32::from_ne_bytes(floats[channel * channel_step + at as usize * step]) * self.scale
                };
                Vec::from_iter((start..range.end.min(start + BLOCK)).map(value))
            };
            planes.put(start as i64, &Vec::from_iter((0..channels).map(block)))
        })
    }
}
