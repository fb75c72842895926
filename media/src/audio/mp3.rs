//! MP3 and ADTS, whose files are nothing but their packets in a row.

use symphonia::core::io::{MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;
use symphonia::default::formats::{AdtsReader, MpaReader};

use super::decoder::{fault_in, form, sound_track, stream};
use super::packets::{Packets, list};
use super::{Form, Source};
use crate::container::{big_endian, cut, unreadable};
use tarfeed_base::error::{Error, Result, quoted};

/// The most bytes before, between or after packets that are taken for a tag or for padding.
const MAX_GAP: usize = 4096;
/// The most bytes in a packet.
const MAX_PACKET: usize = 2881;

/// Opens a file. It is not told that it can seek, or it would guess a length that no header gives.
fn reader(data: &[u8]) -> Option<MpaReader<'_>> {
    let stream = MediaSourceStream::new(Box::new(ReadOnlySource::new(data)), Default::default());
    MpaReader::try_new(stream, Default::default()).ok()
}

fn is_packet(data: &[u8]) -> bool {
    matches!(data, [0xFF] | [0xFF, 0xE0..=0xFE, ..])
}

/// Returns the form that the encoder has noted in the first packet, if it has.
pub(super) fn stated_form(data: &[u8]) -> Option<Form> {
    let (track, codec) = sound_track(&reader(data).filter(|_| is_packet(data))?).ok()?;
    Some(form(&codec, track.num_frames?))
}

/// Opens `data`, which is `file` without its tags, and may be in any format that has no mark.
pub(super) fn open(data: &[u8], file: &[u8]) -> Result<Packets> {
    let unknown = || match file {
        _ if is_packet(data) && data.len() < MAX_PACKET => cut("MP3", "it ends within its first packets"),
        [b'I', b'D', b'3', ..] if data.is_empty() => cut("MP3", "it ends within its tag"),
        _ => {
            let start = quoted(&data[..data.len().min(16)]);
            Error::bad_sample(
                format!(
                    "it is not a WAV, FLAC, MP3, Ogg, AAC, MP4 or Matroska file (it begins with {start})"
                ),
                "convert it to FLAC, or decode it in `map` to (samples, rate)",
            )
        }
    };
    let mut reader = reader(data).ok_or_else(unknown)?;
    let (track, codec) = sound_track(&reader)?;
    let packets = list(&mut reader, track.id, "MP3", data.len())?;
    // Any bytes have a few that look like a packet.
    if !is_packet(data) && packets.iter().map(|packet| packet.data.len()).sum::<usize>() < data.len() / 10 * 9
    {
        return Err(unknown());
    }
    check_gaps(data, &packets)?;
    let [delay, padding] = [track.delay, track.padding].map(|samples| u64::from(samples.unwrap_or(0)));
    let packets = Packets::new(codec, packets, true)?.trimmed(delay, padding);
    // Some encoders count the packet that holds the count.
    match (packets.form().len, track.num_frames) {
        (len, Some(stated)) if len + packets.last_len() < stated => {
            Err(cut("MP3", format!("it has {len} of its {stated} samples")))
        }
        _ => Ok(packets),
    }
}

/// Refuses a file with a hole or half a packet, which the demuxer passes over.
fn check_gaps(data: &[u8], packets: &[Packet]) -> Result<()> {
    let hole = |rest: &[u8]| {
        unreadable(format!("the MP3 file is damaged: it has no sound at byte {}", data.len() - rest.len()))
    };
    let mut rest = data;
    for (number, Packet { data: packet, .. }) in packets.iter().enumerate() {
        let gap = if rest.starts_with(packet) { Some(0) } else { memchr::memmem::find(rest, packet) };
        // Files that were joined have their tags in between.
        let is_harmless = |&gap: &usize| {
            gap <= MAX_GAP || number == 0 || rest.starts_with(b"ID3") || rest.starts_with(b"TAG")
        };
        rest = &rest[gap.filter(is_harmless).ok_or_else(|| hole(rest))? + packet.len()..];
    }
    match rest.len() {
        MAX_GAP.. => Err(hole(rest)),
        _ if is_packet(rest) => Err(cut("MP3", "it ends within a packet")),
        _ => Ok(()),
    }
}

/// Opens AAC without a container. Nothing in it tells the encoder's delay, so that stays.
pub(super) fn open_adts(data: &[u8]) -> Result<Packets> {
    let mut rest = data;
    while let [0xFF, 0xF0..=0xF9, ..] = rest {
        let size = rest.get(3..6).map(|bits| (big_endian(bits) as usize >> 5 & 0x1FFF).max(1));
        rest = size.and_then(|size| rest.get(size..)).ok_or_else(|| cut("AAC", "it ends within a packet"))?;
    }
    if rest.len() > MAX_GAP {
        return Err(unreadable(format!(
            "the AAC file is damaged: it has no sound at byte {}",
            data.len() - rest.len()
        )));
    }
    let whole = stream(&data[..data.len() - rest.len()]);
    let mut reader = AdtsReader::try_new(whole, Default::default()).map_err(fault_in("AAC"))?;
    let (track, codec) = sound_track(&reader)?;
    Packets::new(codec, list(&mut reader, track.id, "AAC", data.len())?, true)
}
