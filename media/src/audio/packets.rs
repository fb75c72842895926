//! A track whose packets have all been listed, so that any sample's packet is known exactly.
//!
//! Listing costs a hundredth of decoding, and the demuxers' own seeking is only near the mark.

use std::ops::Range;

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::{
    CODEC_ID_AAC, CODEC_ID_MP3, CODEC_ID_OPUS, CODEC_ID_VORBIS,
};
use symphonia::core::errors::Error as Fault;
use symphonia::core::formats::FormatReader;
use symphonia::core::packet::Packet;

use super::decoder::{Decoder, fault_in};
use super::planes::Planes;
use super::{Form, MAX_VALUES, Source, opus};
use tarfeed_base::error::{Error, Result, unreadable};
use tarfeed_base::room;

/// The most packets in a track, which last about a day.
const MAX_PACKETS: usize = 1 << 22;
const AAC_PACKET: u64 = 1024;
const AAC_RUN: usize = 64;
/// The samples in a run of Opus's speech mode. Most clips are one run, and so exactly what libopus gives.
const SILK_RUN: u64 = 32 * 48_000;
/// How far back an MP3 packet's data may begin, and the most bytes of a packet that are not such data.
const MP3_RESERVOIR: usize = 511;
const MP3_HEADER: usize = 38;
/// The samples after which Opus's music mode has forgotten how it started.
const OPUS_MEMORY: i64 = 19_200;

/// Returns the samples in an MP3 packet of this rate.
pub(super) fn mp3_packet(rate: u32) -> u64 {
    if rate < 32_000 { 576 } else { 1152 }
}

/// Returns the packets of one track. The file has `file_len` bytes, which they cannot exceed.
pub(super) fn list(
    reader: &mut dyn FormatReader,
    track: u32,
    format: &str,
    file_len: usize,
) -> Result<Vec<Packet>> {
    let (mut packets, mut bytes) = (Vec::new(), 0);
    loop {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) => packet,
            Ok(None) => return Ok(packets),
            // These have been found whole already, and recorders do not mark their end.
            Err(Fault::IoError(_)) if ["Ogg", "Matroska"].contains(&format) => return Ok(packets),
            Err(fault) => return Err(fault_in(format)(fault)),
        };
        bytes += packet.data.len().max(1);
        if bytes > 2 * file_len {
            return Err(unreadable(format!(
                "the {format} file is damaged: it lists more packets than it holds"
            )));
        }
        if packets.len() == MAX_PACKETS {
            return Err(Error::bad_sample("it has more than the limit of 4 million packets", "split it"));
        }
        if packet.track_id == track && !packet.data.is_empty() {
            room::push(&mut packets, packet)?;
        }
    }
}

/// The packets of a track, and their places in its sound.
pub(super) struct Packets {
    codec: AudioCodecParameters,
    form: Form,
    packets: Vec<Packet>,
    /// The position at which each packet's samples end.
    ends: Vec<i64>,
    /// The decoder that told the form. It is kept, since that of Vorbis is slow to make.
    unused_decoder: Option<Decoder>,
}

impl Packets {
    /// Takes a track's packets. Unless they `have_lengths` in samples, those of some codecs are decoded to find them.
    pub(super) fn new(codec: AudioCodecParameters, packets: Vec<Packet>, have_lengths: bool) -> Result<Self> {
        let mut decoder = Decoder::new(&codec, false)?;
        let (mut ends, mut form) = (room::with_capacity(packets.len())?, decoder.form());
        if let (0, Some(first)) = (form.channels, packets.first()) {
            form.channels = Decoder::new(&codec, false)?.decode(&first.data)?.len();
        }
        let needs_decoding =
            !have_lengths && ![CODEC_ID_AAC, CODEC_ID_MP3, CODEC_ID_OPUS].contains(&codec.codec);
        for packet in &packets {
            form.len += match codec.codec {
                _ if needs_decoding => decoder.decode(&packet.data)?.first().map_or(0, Vec::len) as u64,
                CODEC_ID_AAC => AAC_PACKET,
                CODEC_ID_MP3 => mp3_packet(form.rate),
                CODEC_ID_OPUS => opus::samples_in(&packet.data)?,
                _ => packet.block_dur().get(),
            };
            if needs_decoding && form.len * form.channels as u64 > MAX_VALUES {
                let cause = "only decoding tells its length, and that passes the limit of a gibibyte";
                return Err(Error::bad_sample(cause, "convert it to FLAC"));
            }
            ends.push(form.len as i64);
        }
        let unused_decoder = Some(decoder).filter(|_| !needs_decoding && codec.codec != CODEC_ID_OPUS);
        Ok(Self { codec, form, packets, ends, unused_decoder })
    }

    /// Returns the samples at the start that the codec itself says are no sound.
    pub(super) fn own_delay(&self) -> Result<u64> {
        Ok(match self.codec.codec {
            CODEC_ID_OPUS => {
                opus::Head::read(self.codec.extra_data.as_deref().unwrap_or_default())?.delay.into()
            }
            CODEC_ID_VORBIS => self.ends.first().map_or(0, |&end| end as u64),
            _ => 0,
        })
    }

    /// Returns the samples in the last packet.
    pub(super) fn last_len(&self) -> u64 {
        self.ends.last_chunk().map_or(self.form.len, |[before, end]| (end - before) as u64)
    }

    /// Drops samples at the start and at the end.
    pub(super) fn trimmed(mut self, delay: u64, padding: u64) -> Self {
        let delay = delay.min(self.form.len);
        self.ends.iter_mut().for_each(|end| *end -= delay as i64);
        self.form.len = (self.form.len - delay).saturating_sub(padding);
        self
    }

    /// Returns the packet from which a decoder must start, for the samples of packet `first` to be right.
    fn start_for(&self, first: usize) -> usize {
        match self.codec.codec {
            CODEC_ID_OPUS => {
                self.ends.partition_point(|&end| end + OPUS_MEMORY < self.ends[first]).saturating_sub(1)
            }
            CODEC_ID_MP3 => {
                // Its filters reach two packets back, and the data of those lies further back still.
                let (mut start, mut reservoir) = (first.saturating_sub(2), 0);
                while start > 0 && reservoir < MP3_RESERVOIR {
                    start -= 1;
                    reservoir += self.packets[start].data.len().saturating_sub(MP3_HEADER).max(1);
                }
                start
            }
            _ => first.saturating_sub(1),
        }
    }

    /// Returns after how many packets the decoder starts anew, in a window and in the whole alike. That is for codecs
    /// which never forget: AAC fills some bands from a generator of noise, and Opus's speech mode feeds its rounding
    /// back.
    fn run_len(&self) -> Option<usize> {
        match self.codec.codec {
            CODEC_ID_AAC => Some(AAC_RUN),
            CODEC_ID_OPUS if self.packets.iter().any(|packet| opus::has_silk(&packet.data)) => {
                Some(SILK_RUN.div_ceil((self.form.len / self.packets.len() as u64).max(1)) as usize)
            }
            _ => None,
        }
    }

    /// Decodes some packets with a new decoder.
    fn decode(&mut self, numbers: Range<usize>, planes: &mut Planes) -> Result<()> {
        let mut decoder =
            self.unused_decoder.take().map_or_else(|| Decoder::new(&self.codec, planes.is_mono()), Ok)?;
        for number in self.start_for(numbers.start)..numbers.end {
            let channels = decoder.decode(&self.packets[number].data)?;
            if number >= numbers.start {
                planes.put(self.ends[number] - channels.first().map_or(0, Vec::len) as i64, channels)?;
            }
        }
        Ok(())
    }
}

impl Source for Packets {
    fn form(&self) -> Form {
        self.form
    }

    fn read(&mut self, range: Range<u64>, planes: &mut Planes) -> Result<()> {
        let packet_of = |position: u64| self.ends.partition_point(|&end| end <= position as i64);
        let (first, end) = (packet_of(range.start), packet_of(range.end - 1) + 1);
        let Some(run) = self.run_len() else { return self.decode(first..end, planes) };
        (first - first % run..end)
            .step_by(run)
            .try_for_each(|start| self.decode(start..end.min(start + run), planes))
    }
}
