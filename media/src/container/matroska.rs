//! The outline of a Matroska or WebM file, from its elements.

use super::{Outline, Trim, big_endian, cut};
use tarfeed_base::error::{Result, unreadable};

const SEGMENT: u64 = 0x1853_8067;
/// The elements that are entered: the segment, its info, its tracks, one of those, a cluster and a group of blocks.
const PARENTS: [u64; 6] = [SEGMENT, 0x1549_A966, 0x1654_AE6B, 0xAE, 0x1F43_B675, 0xA0];
/// The table of contents, the cues, the chapters, the tags and the attachments.
const EXTRAS: [u64; 5] = [0x114D_9B74, 0x1C53_BB6B, 0x1043_A770, 0x1254_C367, 0x1941_A469];
const CLUSTER_TIMESTAMP: u64 = 0xE7;
const TIMESTAMP_SCALE: u64 = 0x2A_D7B1;
const DURATION: u64 = 0x4489;
const TRACK_NUMBER: u64 = 0xD7;
const TRACK_TYPE: u64 = 0x83;
const CODEC_DELAY: u64 = 0x56AA;
const BLOCK: u64 = 0xA1;
const DISCARD_PADDING: u64 = 0x75A2;
const NANOSECOND: f64 = 1e-9;
/// The most tracks and extras that are noted, which keeps the search for a block's track short.
const MAX_NOTED: usize = 64;

/// Splits off a number whose leading zeros tell its length. It comes with the bit that ends those.
fn number(data: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (bytes, rest) = data.split_at_checked(data.first()?.leading_zeros() as usize + 1)?;
    Some((big_endian(bytes), 1 << (7 * bytes.len()), rest))
}

pub(super) fn read(data: &[u8], mut outline: Outline) -> Result<Outline> {
    let (mut rest, mut scale, mut ticks, mut block_track) = (data, 1_000_000, 0.0, 0);
    let mut start = None;
    while !rest.is_empty() {
        let ends_early = || cut("Matroska", format!("its {} bytes end within an element", data.len()));
        let ((id, ..), (size, marker, after)) =
            number(rest).and_then(|id| Some((id, number(id.2)?))).ok_or_else(ends_early)?;
        if rest[0] == 0 || size < marker {
            return Err(unreadable("the Matroska file is damaged: it has zeros in place of an element"));
        }
        // A size of all ones is unknown, as in a recording.
        let (is_known, size) = (size - marker != marker - 1, (size - marker) as usize);
        let (contents, next) =
            after.split_at_checked(if is_known { size } else { 0 }).ok_or_else(ends_early)?;
        let (at, header) = (outline.len - rest.len(), rest.len() - after.len());
        rest = if PARENTS.contains(&id) { after } else { next };
        let seconds = || big_endian(contents) as f64 * NANOSECOND;
        match (id, outline.tracks.last_mut()) {
            (SEGMENT, _) if is_known => (rest, outline.len) = (contents, outline.len - next.len()),
            (TIMESTAMP_SCALE, _) => scale = big_endian(contents),
            (DURATION, _) if size == 4 => ticks = f32::from_bits(big_endian(contents) as u32).into(),
            (DURATION, _) => ticks = f64::from_bits(big_endian(contents)),
            (TRACK_TYPE, Some(&mut (track, _))) if contents == [1] => {
                outline.video = outline.video.or(Some(track))
            }
            (CLUSTER_TIMESTAMP, _) => start = start.or(Some(big_endian(contents) as f64)),
            _ if EXTRAS.contains(&id) && outline.extras.len() < MAX_NOTED => {
                outline.extras.push(at..at + header + contents.len())
            }
            (CODEC_DELAY, Some((_, trim))) => trim.delay = Some(seconds()),
            (TRACK_NUMBER, _) => {
                outline.tracks.truncate(MAX_NOTED);
                outline.tracks.push((big_endian(contents), Trim::default()));
            }
            (BLOCK, _) => block_track = number(contents).map_or(0, |(track, marker, _)| track ^ marker),
            (DISCARD_PADDING, _) if contents.first() < Some(&0x80) => {
                let own = outline.tracks.iter_mut().filter(|(track, _)| *track == block_track);
                own.for_each(|(_, trim)| trim.padding = seconds());
            }
            _ => {}
        }
    }
    // FFmpeg notes where the file ends, and its times need not start at zero.
    let ticks = ticks - start.filter(|&start| start < ticks).unwrap_or(0.0);
    let seconds =
        Some(ticks * scale as f64 * NANOSECOND).filter(|&seconds| seconds.is_normal() && seconds > 0.0);
    Ok(Outline { seconds, ..outline })
}
