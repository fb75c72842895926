//! WAV files, whose samples are read where they lie.

use std::ops::Range;

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::default::formats::WavReader;

use super::decoder::{Decoder, fault_in, form, sound_track, stream};
use super::planes::Planes;
use super::{Form, Source};
use crate::container::{cut, little_endian, unreadable};
use tarfeed_base::error::Result;

/// Programs that write to a pipe give a size from here up, or 0.
const UNKNOWN_SIZE: usize = 0x7FFF_0000;

/// What comes before a file's samples.
struct Header {
    codec: AudioCodecParameters,
    /// The bytes of one sample of every channel.
    frame_bytes: usize,
    /// Where the samples start.
    start: usize,
    /// Their stated size.
    size: usize,
}

impl Header {
    fn read(data: &[u8]) -> Result<Self> {
        let ends_early = || cut("WAV", "it ends before its samples");
        let (mut at, mut format, mut large_size) = (12, None, None);
        let size = loop {
            let size = little_endian(data, at + 4).ok_or_else(ends_early)? as usize;
            match &data[at..at + 4] {
                b"data" => break large_size.map_or(size, |size| u64::from_le_bytes(size) as usize),
                b"fmt " => format = data.get(at..at + 8 + size.next_multiple_of(2)),
                b"ds64" => large_size = data.get(at + 16..).and_then(<[u8]>::first_chunk).copied(),
                _ => {}
            }
            at += 8 + size.next_multiple_of(2);
        };
        let format = format
            .filter(|it| it.len() >= 24)
            .ok_or_else(|| unreadable("the WAV file has no format chunk"))?;
        let [channels, frame_bytes] =
            [10, 20].map(|at| usize::from(u16::from_le_bytes([format[at], format[at + 1]])));
        let rate = little_endian(format, 12).unwrap_or(0);
        Form { rate, channels, len: 1 }.check()?;
        // The demuxer is shown the format alone, since it refuses the sizes and tags that many programs write.
        let plain = [b"RIFF\xFF\xFF\xFF\xFFWAVE", format, b"data\xFF\xFF\xFF\xFF"].concat();
        let reader = WavReader::try_new(stream(&plain), Default::default()).map_err(fault_in("WAV"))?;
        Ok(Self { codec: sound_track(&reader)?.1, frame_bytes: frame_bytes.max(1), start: at + 8, size })
    }

    fn form(&self, size: usize) -> Form {
        form(&self.codec, (size / self.frame_bytes) as u64)
    }
}

/// Returns the form that the header gives, unless that was written before the length was known.
pub(super) fn stated_form(data: &[u8]) -> Option<Form> {
    let (header, file_len) = (Header::read(data).ok()?, little_endian(data, 4)? as usize + 8);
    (header.size < UNKNOWN_SIZE && header.start + header.size <= file_len).then(|| header.form(header.size))
}

pub(super) struct Wav<'a> {
    header: Header,
    samples: &'a [u8],
}

impl<'a> Wav<'a> {
    pub(super) fn open(data: &'a [u8]) -> Result<Self> {
        let header = Header::read(data)?;
        let (rest, size) = (&data[header.start..], header.size);
        let is_finished = little_endian(data, 4) == Some((data.len() - 8) as u32);
        let samples = match rest.get(..size) {
            Some([]) if !is_finished => rest,
            Some(samples) => samples,
            // Some programs put the size of the whole file there.
            None if size >= UNKNOWN_SIZE || [data.len(), data.len() - 8].contains(&size) => rest,
            None => return Err(cut("WAV", format!("it has {} of its {size} bytes of samples", rest.len()))),
        };
        Ok(Self { header, samples })
    }
}

impl Source for Wav<'_> {
    fn form(&self) -> Form {
        self.header.form(self.samples.len())
    }

    fn read(&mut self, range: Range<u64>, planes: &mut Planes) -> Result<()> {
        let Header { codec, frame_bytes, .. } = &self.header;
        let (mut decoder, frames) =
            (Decoder::new(codec, false)?, codec.max_frames_per_packet.unwrap_or(1) as usize);
        let packets = self.samples[range.start as usize * frame_bytes..range.end as usize * frame_bytes]
            .chunks(frames * frame_bytes);
        (range.step_by(frames).zip(packets))
            .try_for_each(|(position, packet)| planes.put(position as i64, decoder.decode(packet)?))
    }
}
