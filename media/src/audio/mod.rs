//! Files of sound to windows of samples: tell the format, decode the packets under the window, mix and resample.
//!
//! Positions count from the first sample that is meant to be heard, so an encoder's delay and padding are gone.

mod decoder;
mod duration;
mod flac;
mod format;
mod mp3;
mod ogg;
mod opus;
mod packets;
mod pcm;
mod planes;
mod resample;
mod samples;
mod sound;
mod tracks;
mod wav;

use std::ops::Range;

pub use duration::{seconds_in_head, seconds_of};
pub use sound::{Sound, Window, check, decode, with_sound};

use tarfeed_base::error::{Result, unreadable};

/// The most channels in a file.
pub const MAX_CHANNELS: usize = 32;
/// The lowest and the highest rate, in samples a second.
pub const RATES: std::ops::RangeInclusive<u32> = 1_000..=384_000;
/// The most values in a window, before and after resampling. They make a gibibyte of floats.
pub const MAX_VALUES: u64 = 1 << 28;

/// What is known of a sound before it is decoded.
#[derive(Clone, Copy)]
struct Form {
    rate: u32,
    channels: usize,
    /// The samples in each channel.
    len: u64,
}

impl Form {
    /// Refuses a sound that is empty or past the limits.
    fn check(self) -> Result<()> {
        let (Self { rate, channels, len }, [lowest, highest]) = (self, [RATES.start(), RATES.end()]);
        Err(unreadable(match len {
            _ if !RATES.contains(&rate) => {
                format!("its rate is {rate} Hz, and the limits are {lowest} and {highest}")
            }
            _ if !(1..=MAX_CHANNELS).contains(&channels) => {
                format!("it has {channels} channels, and the limit is {MAX_CHANNELS}")
            }
            0 => "it holds no sound (0 samples)".into(),
            _ => return Ok(()),
        }))
    }

    fn seconds(self) -> f64 {
        self.len as f64 / f64::from(self.rate)
    }
}

/// A file that has been opened, and can be decoded from any place.
trait Source {
    fn form(&self) -> Form;

    /// Puts at least the samples in `range` into `planes`, in order.
    fn read(&mut self, range: Range<u64>, planes: &mut planes::Planes) -> Result<()>;
}
