//! WAV files, whose samples are read where they lie.

use std::ops::Range;

use super::pcm::Encoding;
use super::planes::Planes;
use super::{Form, Source};
use crate::container::{cut, little_endian};
use tarfeed_base::error::{Result, unreadable};

/// Programs that write to a pipe give a size from here up, or 0.
const UNKNOWN_SIZE: usize = 0x7FFF_0000;
/// The tag of a format that has its real one further on.
const EXTENSIBLE: u16 = 0xFFFE;
/// How many samples of each channel are converted at a time.
const BLOCK: usize = 2048;

/// What comes before a file's samples.
struct Header {
    form: Form,
    encoding: Encoding,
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
        let number = |at: usize| {
            format.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |&it| u16::from_le_bytes(it))
        };
        let form = Form { rate: little_endian(format, 12).unwrap_or(0), channels: number(10).into(), len: 1 };
        form.check()?;
        let tag = if number(8) == EXTENSIBLE { number(32) } else { number(8) };
        Ok(Self { form, encoding: Encoding::new(tag, number(22).div_ceil(8))?, start: at + 8, size })
    }

    /// Returns the bytes of one sample of every channel.
    fn frame_bytes(&self) -> usize {
        self.form.channels * self.encoding.bytes
    }

    fn form(&self, size: usize) -> Form {
        Form { len: (size / self.frame_bytes()) as u64, ..self.form }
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
        let (frame_bytes, mut channels) =
            (self.header.frame_bytes(), vec![Vec::new(); self.header.form.channels]);
        let blocks = self.samples[range.start as usize * frame_bytes..range.end as usize * frame_bytes]
            .chunks(BLOCK * frame_bytes);
        range.step_by(BLOCK).zip(blocks).try_for_each(|(position, block)| {
            self.header.encoding.convert(block, &mut channels);
            planes.put(position as i64, &channels)
        })
    }
}
