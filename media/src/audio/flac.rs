//! FLAC, whose frames stand alone and carry their positions.

use std::ops::Range;

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::formats::{FormatReader, SeekMode, SeekTo};
use symphonia::core::units::Timestamp;
use symphonia::default::formats::FlacReader;

use super::decoder::{Decoder, fault_in, form, sound_track, stream};
use super::packets::{Packets, list};
use super::planes::Planes;
use super::{Form, Source};
use crate::container::{big_endian, cut};
use tarfeed_base::error::{Result, unreadable};

struct Flac<'a> {
    data: &'a [u8],
    codec: AudioCodecParameters,
    form: Form,
}

/// Returns the form in the first block of a file. Its length is 0 if it was written as a stream.
pub(super) fn stated_form(data: &[u8]) -> Option<Form> {
    let bits = big_endian(data.get(18..26)?);
    Some(Form {
        rate: (bits >> 44) as u32,
        channels: (bits >> 41 & 7) as usize + 1,
        len: bits & ((1 << 36) - 1),
    })
}

fn reader(data: &[u8]) -> Result<FlacReader<'_>> {
    FlacReader::try_new(stream(data), Default::default()).map_err(fault_in("FLAC"))
}

fn seek(reader: &mut FlacReader, position: u64) -> bool {
    let to = SeekTo::Timestamp { ts: Timestamp::new(position as i64), track_id: 0 };
    reader.seek(SeekMode::Accurate, to).is_ok()
}

pub(super) fn open(data: &[u8]) -> Result<Box<dyn Source + '_>> {
    let mut reader = reader(data)?;
    let (track, codec) = sound_track(&reader)?;
    let Some(len @ 1..) = track.num_frames else {
        let packets = list(&mut reader, track.id, "FLAC", data.len())?;
        let mut pairs = packets.iter().zip(packets.iter().skip(1));
        if pairs.any(|(one, next)| one.pts.checked_add(one.dur) != Some(next.pts)) {
            return Err(unreadable("the FLAC file is damaged: a frame is missing"));
        }
        if packets.last().is_some_and(|last| !data.ends_with(&last.data)) {
            return Err(cut("FLAC", "it ends within a frame"));
        }
        return Ok(Box::new(Packets::new(codec, packets, true)?));
    };
    // A cut file is bad for every window, and not only for those near its end.
    if !(seek(&mut reader, len - 1) && matches!(reader.next_packet(), Ok(Some(_)))) {
        return Err(cut("FLAC", format!("it ends before the last of its {len} samples")));
    }
    Ok(Box::new(Flac { data, form: form(&codec, len), codec }))
}

impl Source for Flac<'_> {
    fn form(&self) -> Form {
        self.form
    }

    fn read(&mut self, range: Range<u64>, planes: &mut Planes) -> Result<()> {
        let (mut reader, mut decoder) = (reader(self.data)?, Decoder::new(&self.codec, false)?);
        if range.start > 0 && !seek(&mut reader, range.start) {
            return Err(unreadable(format!("the FLAC file is damaged: no frame has sample {}", range.start)));
        }
        while !planes.is_full() {
            let Ok(Some(packet)) = reader.next_packet() else { break };
            planes.put(packet.pts.get(), decoder.decode(&packet.data)?)?;
        }
        Ok(())
    }
}
