//! The seconds of a file of sound or video, from no more of it than is needed.

use super::format::{self, Format};
use super::{flac, mp3, tracks, wav, with_sound};
use crate::codec::DecodeField;
use crate::container::Outline;
use tarfeed_base::error::{Result, decoding};
use tarfeed_base::value::{SampleField, Value};

/// Returns the seconds that the first bytes of a file state, whatever follows them.
pub fn seconds_in_head(head: &[u8]) -> Option<f64> {
    let form = decoding(|| {
        Ok(match format::of(head) {
            (Format::Wav, data) => wav::stated_form(data),
            (Format::Flac, data) => flac::stated_form(data),
            (Format::Mp3, data) => mp3::stated_form(data),
            (Format::Ogg | Format::Adts, _) => None,
        })
    });
    form.ok()?.filter(|form| form.check().is_ok()).map(|form| form.seconds())
}

fn seconds_of_video(data: &[u8]) -> Result<Option<f64>> {
    let outline = Outline::read(data)?.filter(|outline| outline.video.is_some());
    outline
        .map(|outline| outline.seconds.map_or_else(|| decoding(|| tracks::video_seconds(data, &outline)), Ok))
        .transpose()
}

/// Returns the seconds of a field that is a video, or sound in any form.
pub fn seconds_of(entry: &SampleField) -> Result<f64> {
    let stated = match entry.value.content() {
        Value::Bytes(bytes) => {
            entry.inflated(bytes, |data| Ok(seconds_of_video(data)?.or_else(|| seconds_in_head(data))))?
        }
        _ => None,
    };
    stated.map_or_else(|| with_sound(entry, |sound| Ok(sound.seconds())), Ok)
}
