//! MP3 and ADTS, whose files are nothing but their packets in a row.

use symphonia::core::packet::Packet;
use symphonia::default::formats::{AdtsReader, MpaReader};

use super::decoder::{fault_in, form, forward_stream, sound_track, stream, unsupported};
use super::packets::{Packets, list, mp3_packet};
use super::{Form, Source};
use crate::container::{big_endian, cut};
use tarfeed_base::error::{Error, Result, quoted, unreadable};

/// The most bytes before, between or after packets that are taken for a tag or for padding.
const MAX_GAP: usize = 4096;
/// The most bytes in a packet.
const MAX_PACKET: usize = 2881;
/// The bits that tell the rate and the channels, in the third and fourth byte of an ADTS packet.
const ADTS_FORM: u64 = 0x3DC0;

fn reader(data: &[u8]) -> Option<MpaReader<'_>> {
    MpaReader::try_new(forward_stream(data), Default::default()).ok()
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
    let mut packets = list(&mut reader, track.id, "MP3", data.len())?;
    // Any bytes have a few that look like a packet.
    if !is_packet(data) && packets.iter().map(|packet| packet.data.len()).sum::<usize>() < data.len() / 10 * 9
    {
        return Err(unknown());
    }
    let [delay, padding] = [track.delay, track.padding].map(|samples| u64::from(samples.unwrap_or(0)));
    let stated_packets = track
        .num_frames
        .filter(|&len| len > 0)
        .map(|len| (len + delay + padding) / mp3_packet(form(&codec, 0).rate));
    packets.truncate(count_sound(data, &packets, stated_packets.map_or(usize::MAX, |count| count as usize))?);
    let packets = Packets::new(codec, packets, true)?.trimmed(delay, padding);
    // Some encoders count the packet that holds the count.
    match (packets.form().len, track.num_frames) {
        (len, Some(stated)) if len + packets.last_len() < stated => {
            Err(cut("MP3", format!("it has {len} of its {stated} samples")))
        }
        _ => Ok(packets),
    }
}

/// Returns how many packets are sound, and refuses a file with a hole or half a packet, which the demuxer passes over.
/// After the `stated` number of them, anything that does not follow at once is some tag.
fn count_sound(data: &[u8], packets: &[Packet], stated: usize) -> Result<usize> {
    let hole = |rest: &[u8]| {
        unreadable(format!("the MP3 file is damaged: it has no sound at byte {}", data.len() - rest.len()))
    };
    let mut rest = data;
    for (number, Packet { data: packet, .. }) in packets.iter().enumerate() {
        let gap = if rest.starts_with(packet) { 0 } else { memchr::memmem::find(rest, packet).unwrap_or(0) };
        // Files that were joined have their tags in between.
        let is_joint = gap <= MAX_GAP || rest.starts_with(b"ID3") || rest.starts_with(b"TAG");
        let after = &rest[gap + packet.len()..];
        match (gap, number >= stated) {
            (1.., true)
                if !(is_joint
                    && packets.get(number + 1).is_some_and(|next| after.starts_with(&next.data))) =>
            {
                return Ok(number);
            }
            _ if is_joint || number == 0 => rest = after,
            _ => return Err(hole(rest)),
        }
    }
    match rest.len() {
        _ if packets.len() >= stated => Ok(packets.len()),
        MAX_GAP.. => Err(hole(rest)),
        _ if is_packet(rest) => Err(cut("MP3", "it ends within a packet")),
        _ => Ok(packets.len()),
    }
}

/// Opens AAC without a container. Nothing in it tells the encoder's delay, so that stays.
pub(super) fn open_adts(data: &[u8]) -> Result<Packets> {
    let mut rest = data;
    while let [0xFF, 0xF0..=0xF9, ..] = rest {
        if rest.len() > 3 && big_endian(&rest[2..4]) & ADTS_FORM != big_endian(&data[2..4]) & ADTS_FORM {
            return Err(unsupported("AAC whose rate or channels change on the way"));
        }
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
