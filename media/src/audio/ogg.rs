//! Ogg files, which hold Vorbis, Opus or FLAC.

use symphonia::core::checksum::Crc32;
use symphonia::core::errors::Error as Fault;
use symphonia::core::io::Monitor;
use symphonia::default::formats::OggReader;

use super::decoder::{fault_in, forward_stream, sound_track};
use super::packets::{Packets, list};
use crate::container::{little_endian, whole_pages};
use tarfeed_base::error::{Result, unreadable};

const CHECKSUM: usize = 22;

/// Refuses a damaged page, which the demuxer would drop.
fn check_page(page: &[u8], at: usize) -> Result<()> {
    let mut checksum = Crc32::new(0);
    [&page[..CHECKSUM], &[0; 4], &page[CHECKSUM + 4..]]
        .into_iter()
        .for_each(|part| checksum.process_buf_bytes(part));
    match page.starts_with(b"OggS") && little_endian(page, CHECKSUM) == Some(checksum.crc()) {
        true => Ok(()),
        false => {
            Err(unreadable(format!("the Ogg file is damaged: the page at byte {at} fails its checksum")))
        }
    }
}

pub(super) fn open(data: &[u8]) -> Result<Packets> {
    let reader = OggReader::try_new(forward_stream(whole_pages(data, check_page)?), Default::default());
    let mut reader = reader.map_err(|fault| match fault {
        Fault::IoError(_) => unreadable("it has no track of Vorbis, Opus or FLAC"),
        _ => fault_in("Ogg")(fault),
    })?;
    let (track, codec) = sound_track(&reader)?;
    let packets = list(&mut reader, track.id, "Ogg", data.len())?;
    let before_zero = packets.first().map_or(0, |first| first.pts.get().min(0).unsigned_abs());
    let padding =
        packets.iter().rev().map(|packet| packet.trim_end.get()).take_while(|&samples| samples > 0).sum();
    let packets = Packets::new(codec, packets, true)?;
    let delay = packets.own_delay()?.max(before_zero);
    Ok(packets.trimmed(delay, padding))
}
