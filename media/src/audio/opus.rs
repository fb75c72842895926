//! Opus, through libopus.

use std::ffi::{CStr, c_int};
use std::ptr::NonNull;

use opusic_sys as ffi;

use super::Form;
use tarfeed_base::error::{Error, Result, unreadable};

const RATE: i32 = 48_000;
/// The most samples of each channel in a packet.
const MAX_PACKET: usize = 5760;
/// For three to eight channels, where each of WAV's order stands in that of Vorbis. The other codecs give WAV's.
const WAV_ORDER: [&[usize]; 6] = [
    &[0, 2, 1],
    &[0, 1, 2, 3],
    &[0, 2, 1, 3, 4],
    &[0, 2, 1, 5, 3, 4],
    &[0, 2, 1, 6, 5, 3, 4],
    &[0, 2, 1, 7, 5, 6, 3, 4],
];

/// The header of a stream.
pub(super) struct Head {
    /// The samples that the encoder has put before the sound.
    pub(super) delay: u16,
    gain: i16,
    /// How many streams each packet has, and how many of those have two channels.
    streams: [u8; 2],
    /// The place of each channel among those of the streams.
    mapping: Vec<u8>,
}

impl Head {
    pub(super) fn read(head: &[u8]) -> Result<Self> {
        let damaged = || unreadable("the sound is damaged: its Opus header is not valid");
        let (fixed, table) = head.split_first_chunk::<19>().ok_or_else(damaged)?;
        // MP4 has version 0, and the other order of bytes.
        let from_bytes = if fixed[8] == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
        let (streams, mapping) = match (fixed[18], fixed[9], table) {
            (0, channels @ (1 | 2), _) => ([1, channels - 1], Vec::from_iter(0..channels)),
            (family @ 1.., channels @ 1.., &[streams, coupled, ref mapping @ ..]) => {
                let mapping = mapping.get(..channels.into()).ok_or_else(damaged)?;
                let order = WAV_ORDER.iter().find(|order| family == 1 && order.len() == mapping.len());
                (
                    [streams, coupled],
                    order.map_or(mapping.to_vec(), |order| order.iter().map(|&at| mapping[at]).collect()),
                )
            }
            _ => return Err(damaged()),
        };
        let [delay, gain] = [10, 16].map(|at| from_bytes([fixed[at], fixed[at + 1]]));
        Ok(Self { delay, gain: gain as i16, streams, mapping })
    }
}

/// Returns the samples of each channel in a packet, without decoding it.
pub(super) fn samples_in(packet: &[u8]) -> Result<u64> {
    // SAFETY: it reads no more than the length that it is given.
    checked(unsafe { ffi::opus_packet_get_nb_samples(packet.as_ptr(), length(packet), RATE) })
        .map(|len| len as u64)
}

/// Returns whether a packet uses the speech mode, SILK, alone or in part.
pub(super) fn has_silk(packet: &[u8]) -> bool {
    packet.first().is_some_and(|&table_of_contents| table_of_contents < 0x80)
}

fn length(packet: &[u8]) -> i32 {
    packet.len().try_into().unwrap_or(i32::MAX)
}

fn checked(result: c_int) -> Result<usize> {
    result.try_into().map_err(|_| {
        // SAFETY: it returns a static string for any number.
        let fault = unsafe { CStr::from_ptr(ffi::opus_strerror(result)) }.to_string_lossy();
        match result {
            ffi::OPUS_ALLOC_FAIL => Error::out_of_memory(size_of::<[f32; MAX_PACKET]>()),
            _ => unreadable(format!("the sound is damaged (Opus: {fault})")),
        }
    })
}

/// A decoder of libopus.
pub(super) struct Opus {
    state: NonNull<ffi::OpusMSDecoder>,
    channels: usize,
    /// Room for the longest packet, with the channels in turn.
    interleaved: Vec<f32>,
}

impl Opus {
    /// Makes a decoder. With `wants_mean`, stereo is mixed before its synthesis, which saves one of the two.
    pub(super) fn new(head: &[u8], wants_mean: bool) -> Result<Self> {
        let Head { gain, streams, mapping, .. } = Head::read(head)?;
        let is_mixed = wants_mean && streams == [1, 1] && mapping == [0, 1];
        let ([streams, coupled], mapping) =
            if is_mixed { ([1, 0], vec![0]) } else { (streams.map(c_int::from), mapping) };
        let (channels, mut error) = (mapping.len(), 0);
        // SAFETY: the mapping has an entry for each channel, and all else is checked by the callee.
        let state = unsafe {
            ffi::opus_multistream_decoder_create(
                RATE,
                channels as c_int,
                streams,
                coupled,
                mapping.as_ptr(),
                &mut error,
            )
        };
        let state = checked(error)
            .and(NonNull::new(state).ok_or_else(|| Error::internal("libopus made no decoder")))?;
        let opus = Self { state, channels, interleaved: vec![0.0; MAX_PACKET * channels] };
        // A decoder of one channel would leave out the inversions of phase, which the mean of two has.
        for (request, value) in
            [(ffi::OPUS_SET_GAIN_REQUEST, gain.into()), (ffi::OPUS_SET_PHASE_INVERSION_DISABLED_REQUEST, 0)]
        {
            // SAFETY: both requests take one integer.
            checked(unsafe { ffi::opus_multistream_decoder_ctl(state.as_ptr(), request, value as c_int) })?;
        }
        Ok(opus)
    }

    pub(super) fn form(&self) -> Form {
        Form { rate: RATE as u32, channels: self.channels, len: 0 }
    }

    pub(super) fn decode(&mut self, packet: &[u8], channels: &mut Vec<Vec<f32>>) -> Result<()> {
        let (state, output) = (self.state.as_ptr(), self.interleaved.as_mut_ptr());
        // SAFETY: the output has room for `MAX_PACKET` samples of each of the decoder's channels.
        let len = checked(unsafe {
            ffi::opus_multistream_decode_float(
                state,
                packet.as_ptr(),
                length(packet),
                output,
                MAX_PACKET as c_int,
                0,
            )
        })?;
        channels.resize_with(self.channels, Vec::new);
        for (number, channel) in channels.iter_mut().enumerate() {
            channel.clear();
            channel.extend(
                self.interleaved[..len * self.channels].chunks_exact(self.channels).map(|all| all[number]),
            );
        }
        Ok(())
    }
}

impl Drop for Opus {
    fn drop(&mut self) {
        // SAFETY: the state is ours, and is not used again.
        unsafe { ffi::opus_multistream_decoder_destroy(self.state.as_ptr()) }
    }
}
