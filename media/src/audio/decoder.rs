//! Decodes the packets of any codec, and gives symphonia its bytes and our errors.

use std::io::Cursor;

use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_OPUS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error as Fault;
use symphonia::core::formats::{FormatReader, Track, TrackType};
use symphonia::core::io::{MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};

use super::Form;
use super::opus::Opus;
use crate::container::cut;
use tarfeed_base::error::{Error, Result, unreadable};

pub(super) fn stream<'a>(data: impl AsRef<[u8]> + Send + Sync + 'a) -> MediaSourceStream<'a> {
    MediaSourceStream::new(Box::new(Cursor::new(data)), Default::default())
}

/// As [`stream`], for a demuxer that would otherwise look at the file's end, or guess its length.
pub(super) fn forward_stream(data: &[u8]) -> MediaSourceStream<'_> {
    MediaSourceStream::new(Box::new(ReadOnlySource::new(data)), Default::default())
}

/// Returns what turns a fault of symphonia's into ours, for a file of this format.
pub(super) fn fault_in(format: &str) -> impl Fn(Fault) -> Error {
    move |fault| match fault {
        Fault::IoError(_) => cut(format, "it ends within a header or a packet"),
        Fault::Unsupported(what) => unsupported(&format!("{format} of a kind that is not read ({what})")),
        Fault::ResetRequired => unsupported(&format!("several {format} streams, one after another")),
        _ => unreadable(format!("the {format} file is damaged ({fault})")),
    }
}

/// Returns the error for a sound file that we cannot decode. `what` completes "it is ...".
pub(super) fn unsupported(what: &str) -> Error {
    Error::bad_sample(format!("it is {what}"), "convert it to FLAC, or decode it in `map` to (samples, rate)")
}

/// Returns a file's main track of sound, and its codec.
pub(super) fn sound_track(reader: &dyn FormatReader) -> Result<(Track, AudioCodecParameters)> {
    let track = reader.default_track(TrackType::Audio).or_else(|| reader.first_track(TrackType::Audio));
    let found = track.and_then(|track| Some((track.clone(), track.codec_params.as_ref()?.audio()?.clone())));
    found.ok_or_else(|| unreadable("it has no track of sound"))
}

/// Returns the form that a codec's settings give to this many samples.
pub(super) fn form(codec: &AudioCodecParameters, len: u64) -> Form {
    let channels = codec.channels.as_ref().map_or(0, |channels| channels.count());
    Form { rate: codec.sample_rate.unwrap_or(0), channels, len }
}

/// A decoder, and the samples of its last packet.
pub(super) struct Decoder {
    codec: Codec,
    channels: Vec<Vec<f32>>,
}

enum Codec {
    Opus(Opus),
    Other(Box<dyn AudioDecoder>),
}

impl Decoder {
    /// Makes a decoder. With `wants_mean`, it may give the mean of the channels in their place.
    pub(super) fn new(settings: &AudioCodecParameters, wants_mean: bool) -> Result<Self> {
        let codec = if settings.codec == CODEC_ID_OPUS {
            Codec::Opus(Opus::new(settings.extra_data.as_deref().unwrap_or_default(), wants_mean)?)
        } else {
            let options = AudioDecoderOptions::default().gapless(false);
            Codec::Other(symphonia::default::get_codecs().make_audio_decoder(settings, &options).map_err(
                |fault| match fault {
                    Fault::Unsupported(_) if settings.codec == CODEC_ID_AAC => {
                        unsupported("AAC of more than two channels, or of another profile than LC")
                    }
                    Fault::Unsupported(_) => {
                        unsupported("in another codec than PCM, FLAC, MP3, Vorbis, Opus or AAC")
                    }
                    _ => damaged(fault),
                },
            )?)
        };
        Ok(Self { codec, channels: Vec::new() })
    }

    /// Returns the rate and the channels that it gives, which a container may have wrong.
    pub(super) fn form(&self) -> Form {
        match &self.codec {
            Codec::Opus(opus) => opus.form(),
            Codec::Other(decoder) => form(decoder.codec_params(), 0),
        }
    }

    /// Returns the samples that a packet completes, for each channel.
    pub(super) fn decode(&mut self, packet: &[u8]) -> Result<&[Vec<f32>]> {
        match &mut self.codec {
            Codec::Opus(opus) => opus.decode(packet, &mut self.channels)?,
            Codec::Other(decoder) => {
                let packet = PacketRef::new(0, Timestamp::ZERO, Duration::ZERO, packet);
                decoder.decode_ref(&packet).map_err(damaged)?.copy_to_vecs_planar(&mut self.channels);
            }
        }
        Ok(&self.channels)
    }
}

fn damaged(fault: Fault) -> Error {
    unreadable(format!("the sound is damaged ({fault})"))
}
