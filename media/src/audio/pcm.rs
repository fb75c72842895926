//! Samples that are stored one by one, as floats from -1 to 1.

use super::decoder::unsupported;
use tarfeed_base::error::Result;

const INTEGER: u16 = 1;
const FLOAT: u16 = 3;
const A_LAW: u16 = 6;
const MU_LAW: u16 = 7;
/// The unit of an integer of 32 bits.
const UNIT: f32 = -1.0 / i32::MIN as f32;

type Convert = fn(&[u8], &mut [Vec<f32>]);

/// How the samples of a WAV file are stored.
pub(super) struct Encoding {
    /// The bytes of one sample.
    pub(super) bytes: usize,
    convert: Convert,
}

impl Encoding {
    pub(super) fn new(tag: u16, bytes: u16) -> Result<Self> {
        let convert: Convert = match (tag, bytes) {
            (INTEGER, 1) => |data, channels| split(data, channels, |[byte]| f32::from(byte) / 128.0 - 1.0),
            (INTEGER, 2) => {
                |data, channels| split(data, channels, |it| f32::from(i16::from_le_bytes(it)) / 32_768.0)
            }
            (INTEGER, 3) => |data, channels| {
                split(data, channels, |[a, b, c]| i32::from_le_bytes([0, a, b, c]) as f32 * UNIT)
            },
            (INTEGER, 4) => |data, channels| split(data, channels, |it| i32::from_le_bytes(it) as f32 * UNIT),
            (FLOAT, 4) => |data, channels| split(data, channels, f32::from_le_bytes),
            (FLOAT, 8) => |data, channels| split(data, channels, |it| f64::from_le_bytes(it) as f32),
            (A_LAW, 1) => |data, channels| split(data, channels, a_law),
            (MU_LAW, 1) => |data, channels| split(data, channels, mu_law),
            _ => {
                return Err(unsupported(&format!(
                    "WAV of a kind that is not read, such as ADPCM (format {tag:#x})"
                )));
            }
        };
        Ok(Self { bytes: bytes.into(), convert })
    }

    /// Overwrites each channel with its samples in `data`, where they take turns.
    pub(super) fn convert(&self, data: &[u8], channels: &mut [Vec<f32>]) {
        (self.convert)(data, channels);
    }
}

#[inline(always)]
fn split<const BYTES: usize>(data: &[u8], channels: &mut [Vec<f32>], value: impl Fn([u8; BYTES]) -> f32) {
    let (samples, count) = (data.as_chunks::<BYTES>().0, channels.len());
    for (number, channel) in channels.iter_mut().enumerate() {
        channel.clear();
        // The usual counts have loops of their own, which the compiler can vectorise.
        match (count, number) {
            (1, _) => channel.extend(samples.iter().map(|&sample| value(sample))),
            (2, 0) => channel.extend(samples.as_chunks().0.iter().map(|&[left, _]| value(left))),
            (2, _) => channel.extend(samples.as_chunks().0.iter().map(|&[_, right]| value(right))),
            _ => channel.extend(samples.chunks_exact(count).map(|frame| value(frame[number]))),
        }
    }
}

/// Splits a byte of G.711 into its sign, its exponent and its mantissa.
fn parts(byte: u8) -> (f32, u8, u16) {
    (if byte & 0x80 == 0 { 1.0 } else { -1.0 }, byte >> 4 & 7, (byte & 15).into())
}

fn a_law([byte]: [u8; 1]) -> f32 {
    let (sign, exponent, mantissa) = parts(byte ^ 0xD5);
    let size = if exponent == 0 { 2 * mantissa + 1 } else { (2 * mantissa + 33) << (exponent - 1) };
    sign * f32::from(size) / 4096.0
}

fn mu_law([byte]: [u8; 1]) -> f32 {
    let (sign, exponent, mantissa) = parts(!byte);
    sign * f32::from(((2 * mantissa + 33) << exponent) - 33) / 8192.0
}
