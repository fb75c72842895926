//! Ogg files, which hold Vorbis, Opus or FLAC.

use symphonia::core::checksum::Crc32;
use symphonia::core::io::Monitor;
use symphonia::default::formats::OggReader;

use super::decoder::{fault_in, sound_track, stream};
use super::packets::{Packets, list};
use crate::container::{cut, little_endian, unreadable};
use tarfeed_base::error::Result;

const HEADER_BYTES: usize = 27;
const CHECKSUM: usize = 22;

/// Returns a file's pages without anything that was appended. It refuses damage, since the demuxer would drop the page.
fn whole_pages(data: &[u8]) -> Result<&[u8]> {
    let (mut at, mut has_ended) = (0, false);
    while at < data.len() && (data[at..].starts_with(b"OggS") || !has_ended) {
        let page = data[at..].split_at_checked(HEADER_BYTES).and_then(|(header, rest)| {
            let sizes = rest.get(..header[HEADER_BYTES - 1].into())?;
            data[at..].get(..HEADER_BYTES + sizes.iter().map(|&size| 1 + usize::from(size)).sum::<usize>())
        });
        let page = page.ok_or_else(|| cut("Ogg", "it ends within a page"))?;
        let mut checksum = Crc32::new(0);
        [&page[..CHECKSUM], &[0; 4], &page[CHECKSUM + 4..]]
            .into_iter()
            .for_each(|part| checksum.process_buf_bytes(part));
        if !page.starts_with(b"OggS") || little_endian(page, CHECKSUM) != Some(checksum.crc()) {
            return Err(unreadable(format!(
                "the Ogg file is damaged: the page at byte {at} fails its checksum"
            )));
        }
        (at, has_ended) = (at + page.len(), page[5] & 4 != 0);
    }
    Ok(&data[..at])
}

pub(super) fn open(data: &[u8]) -> Result<Packets> {
    let mut reader =
        OggReader::try_new(stream(whole_pages(data)?), Default::default()).map_err(fault_in("Ogg"))?;
    let (track, codec) = sound_track(&reader)?;
    let packets = list(&mut reader, track.id, "Ogg", data.len())?;
    let before_zero = packets.first().map_or(0, |first| first.pts.get().min(0).unsigned_abs());
    let padding =
        packets.iter().rev().map(|packet| packet.trim_end.get()).take_while(|&samples| samples > 0).sum();
    let packets = Packets::new(codec, packets, true)?;
    let delay = packets.own_delay()?.max(before_zero);
    Ok(packets.trimmed(delay, padding))
}
