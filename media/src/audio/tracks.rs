//! The tracks of MP4 and Matroska files.

use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::default::formats::{IsoMp4Reader, MkvReader};

use super::Source;
use super::decoder::{fault_in, sound_track, stream, unsupported};
use super::packets::{Packets, list};
use crate::container::{Kind, Outline, Trim, unreadable};
use tarfeed_base::error::Result;

fn reader<'a>(data: &'a [u8], outline: &Outline) -> Result<(Box<dyn FormatReader + 'a>, &'static str)> {
    let (stream, options) = (stream(&data[..outline.len]), Default::default());
    Ok(match outline.kind {
        Kind::Mp4 => (Box::new(IsoMp4Reader::try_new(stream, options).map_err(fault_in("MP4"))?), "MP4"),
        Kind::Matroska => {
            (Box::new(MkvReader::try_new(stream, options).map_err(fault_in("Matroska"))?), "Matroska")
        }
        Kind::Avi => return Err(unsupported("an AVI file, of which only the video is read")),
    })
}

/// Returns the seconds in one unit of a track's times.
fn tick(track: &Track) -> f64 {
    track.time_base.map_or(0.0, |base| f64::from(base.numer.get()) / f64::from(base.denom.get()))
}

/// Opens the main track of sound.
pub(super) fn open(data: &[u8], outline: &Outline) -> Result<Packets> {
    let (mut reader, format) = reader(data, outline)?;
    let (track, codec) = sound_track(&*reader)?;
    let packets = list(&mut *reader, track.id, format, data.len())?;
    let last_seconds = packets.last().map_or(0.0, |last| last.dur.get() as f64 * tick(&track));
    let packets = Packets::new(codec, packets, false)?;

    let trim =
        outline.tracks.iter().find(|(number, _)| *number == u64::from(track.id)).map(|(_, trim)| *trim);
    let (Trim { delay, padding, length }, form) = (trim.unwrap_or_default(), packets.form());
    let samples = |seconds: f64| (seconds * f64::from(form.rate)).round() as u64;
    let delay = delay.map_or(0, samples).max(packets.own_delay()?);
    // MP4 gives the last packet a shorter time, or else the edit a length, which is less exact.
    let padding = match outline.kind {
        Kind::Mp4 if last_seconds > 0.0 => packets.last_len().saturating_sub(samples(last_seconds)),
        _ => samples(padding),
    };
    let rest = form.len.saturating_sub(delay).saturating_sub(padding);
    let surplus = length
        .filter(|&(seconds, unit)| samples(seconds + unit) < rest)
        .map_or(0, |(seconds, _)| rest - samples(seconds));
    Ok(packets.trimmed(delay, padding + surplus))
}

/// Returns the seconds of a video that was written as a stream, which only its packets tell.
pub(super) fn video_seconds(data: &[u8], outline: &Outline) -> Result<f64> {
    let (mut reader, format) = reader(data, outline)?;
    let track = reader
        .first_track(TrackType::Video)
        .cloned()
        .ok_or_else(|| unreadable("it does not tell its duration"))?;
    let packets = list(&mut *reader, track.id, format, data.len())?;
    let start = packets.iter().map(|packet| packet.pts.get()).min().unwrap_or(0) as f64;
    let end =
        packets.iter().map(|packet| packet.pts.get() as f64 + packet.dur.get() as f64).fold(start, f64::max);
    Ok((end - start) * tick(&track))
}
