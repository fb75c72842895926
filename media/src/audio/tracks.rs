//! The tracks of MP4 and Matroska files.

use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_FLAC, CODEC_ID_MP3, CODEC_ID_OPUS};
use symphonia::core::formats::{FormatReader, Track};
use symphonia::default::formats::{IsoMp4Reader, MkvReader};

use super::Source;
use super::decoder::{fault_in, sound_track, stream, unsupported};
use super::packets::{Packets, list};
use crate::container::{Kind, Outline, Trim};
use tarfeed_base::error::{Error, Result, unreadable};
use tarfeed_base::room;

/// Matroska's element for empty space.
const VOID: u8 = 0xEC;

/// Returns a copy of a file in which its extras are marked as empty space. The demuxer refuses many sound ones.
fn without_extras(data: &[u8], outline: &Outline) -> Result<Vec<u8>> {
    let mut copy = room::copy_of(&data[..outline.len])?;
    for extra in &outline.extras {
        match (outline.kind, &mut copy[extra.clone()]) {
            (Kind::Mp4, atom) => atom[4..8].copy_from_slice(b"free"),
            (_, [id, size @ ..]) if size.len() >= 8 => {
                let rest = (size.len() - 8) as u64;
                *id = VOID;
                size[..8].copy_from_slice(&(1 << 56 | rest).to_be_bytes());
            }
            _ => {}
        }
    }
    Ok(copy)
}

fn reader(data: &[u8], outline: &Outline) -> Result<(Box<dyn FormatReader>, &'static str)> {
    let (stream, options) = (stream(without_extras(data, outline)?), Default::default());
    Ok(match outline.kind {
        Kind::Mp4 => (Box::new(IsoMp4Reader::try_new(stream, options).map_err(fault_in("MP4"))?), "MP4"),
        Kind::Matroska => {
            (Box::new(MkvReader::try_new(stream, options).map_err(fault_in("Matroska"))?), "Matroska")
        }
        Kind::Avi => return Err(only_video("AVI")),
    })
}

/// Returns the error for a format that only `Video` reads.
pub(super) fn only_video(format: &str) -> Error {
    let cause = format!("the sound and the duration of this {format} file are not read");
    Error::bad_sample(cause, "copy its streams into MP4 or Matroska, as `ffmpeg -c copy` does")
}

/// Returns the seconds in one unit of a track's times.
fn tick(track: &Track) -> f64 {
    track.time_base.map_or(0.0, |base| f64::from(base.numer.get()) / f64::from(base.denom.get()))
}

/// Opens the main track of sound.
pub(super) fn open(data: &[u8], outline: &Outline) -> Result<Packets> {
    let (mut reader, format) = reader(data, outline)?;
    let (track, codec) = sound_track(&*reader)?;
    // Of PCM, the demuxer mistakes the order of bytes, and makes a packet of each sample.
    if outline.kind == Kind::Mp4
        && ![CODEC_ID_AAC, CODEC_ID_FLAC, CODEC_ID_MP3, CODEC_ID_OPUS].contains(&codec.codec)
    {
        return Err(unsupported("MP4 in another codec than AAC, MP3, Opus or FLAC"));
    }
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
        .tracks()
        .iter()
        .find(|track| outline.video == Some(track.id.into()))
        .cloned()
        .ok_or_else(|| unreadable("it does not tell its duration"))?;
    let packets = list(&mut *reader, track.id, format, data.len())?;
    let start = packets.iter().map(|packet| packet.pts.get()).min().unwrap_or(0) as f64;
    let end =
        packets.iter().map(|packet| packet.pts.get() as f64 + packet.dur.get() as f64).fold(start, f64::max);
    Ok((end - start) * tick(&track))
}
