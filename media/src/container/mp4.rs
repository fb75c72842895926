//! The outline of an MP4 or QuickTime file, from its boxes.

use super::{Outline, Trim, big_endian, cut};
use tarfeed_base::error::Result;

/// One box. Its contents are `None` if it goes on past the end.
struct Atom<'a> {
    name: &'a [u8],
    contents: Option<&'a [u8]>,
    start: usize,
}

fn atoms(data: &[u8]) -> impl Iterator<Item = Atom<'_>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let (start, rest) = next.take().map(|start| (start, &data[start..]))?;
        let name = rest.get(4..8)?;
        let (header, size) = match big_endian(&rest[..4]) {
            0 => (8, rest.len()),
            1 => (16, rest.get(8..16).map_or(0, big_endian) as usize),
            size => (8, size as usize),
        };
        let contents = rest.get(header..size);
        next = contents.map(|_| start + size);
        Some(Atom { name, contents, start })
    })
}

/// Returns the contents of the first box on a path of names.
fn find<'a>(data: &'a [u8], path: &[&[u8; 4]]) -> Option<&'a [u8]> {
    path.iter().try_fold(data, |data, name| atoms(data).find(|atom| atom.name == *name)?.contents)
}

/// Returns the size of the times in a box, which its version sets.
fn time_size(contents: &[u8]) -> usize {
    if contents.first() == Some(&1) { 8 } else { 4 }
}

/// Returns what follows the two dates in a header: the ticks in a second or the track's number, and a duration.
fn after_dates(header: &[u8]) -> Option<(u64, u64)> {
    let size = time_size(header);
    let (first, second) = header.get(4 + 2 * size..8 + 3 * size)?.split_at(4);
    Some((big_endian(first), big_endian(second)))
}

pub(super) fn read(data: &[u8], mut outline: Outline) -> Result<Outline> {
    match atoms(data).find(|atom| atom.contents.is_none()) {
        Some(Atom { name: b"moov" | b"mdat" | b"moof", .. }) => {
            return Err(cut("MP4", format!("its {} bytes end within a box", data.len())));
        }
        // Some cameras append data of their own.
        Some(atom) => outline.len = atom.start,
        None => {}
    }
    if let Some(end) =
        atoms(data).filter(|atom| atom.name == b"sidx").filter_map(indexed_end).find(|&end| end > data.len())
    {
        return Err(cut("MP4", format!("it has {} of its {end} bytes", data.len())));
    }
    let movie = find(data, &[b"moov"]).ok_or_else(|| cut("MP4", "it lacks its index, the moov box"))?;
    let (scale, ticks) = find(movie, &[b"mvhd"]).and_then(after_dates).unwrap_or((0, 0));
    let (tick, is_fragmented) = (1.0 / scale as f64, find(movie, &[b"mvex"]).is_some());
    let (itunes, mut pauses) = (itunes_counts(movie), Vec::new());
    // Where a box lies, if its header has the usual size.
    let place = |contents: &[u8]| contents.as_ptr().addr() - data.as_ptr().addr() - 8;
    let extra = |contents: &[u8]| place(contents)..place(contents) + 8 + contents.len();
    outline.extras.extend(find(movie, &[b"udta"]).map(extra));
    for track in atoms(movie).filter(|atom| atom.name == b"trak").filter_map(|atom| atom.contents) {
        let first = |path| find(track, path).and_then(after_dates).map(|(first, _)| first);
        let (Some(number), Some(scale @ 1..)) = (first(&[b"tkhd"][..]), first(&[b"mdia", b"mdhd"])) else {
            continue;
        };
        let (kind, edits) =
            (find(track, &[b"mdia", b"hdlr"]).and_then(|it| it.get(8..12)), find(track, &[b"edts", b"elst"]));
        outline.video = outline.video.or(Some(number).filter(|_| kind == Some(b"vide")));
        if kind != Some(b"soun") {
            let codec = find(track, &[b"mdia", b"minf", b"stbl", b"stsd"])
                .and_then(|list| atoms(list.get(8..)?).next()?.contents);
            outline.extras.extend(codec.map(extra));
        }
        pauses.push(edits.and_then(pause).unwrap_or(0));
        let seconds = |ticks: u64| ticks as f64 / scale as f64;
        let (delay, length) = match (itunes, edits.and_then(first_edit)) {
            (Some((delay, length)), _) => (Some(seconds(delay)), Some((seconds(length), 0.0))),
            (None, Some((start, ticks))) => {
                (Some(seconds(start)), ticks.map(|ticks| (ticks as f64 * tick, tick)))
            }
            (None, None) => (None, None),
        };
        let length = length.filter(|(seconds, _)| seconds.is_normal() && !is_fragmented);
        outline.tracks.push((number, Trim { delay, padding: 0.0, length }));
    }
    let ticks = ticks.saturating_sub(pauses.into_iter().min().unwrap_or(0));
    Ok(Outline {
        seconds: Some(ticks as f64 * tick).filter(|seconds| seconds.is_normal() && !is_fragmented),
        ..outline
    })
}

/// Returns where the fragments that an index lists end.
fn indexed_end(index: Atom) -> Option<usize> {
    let contents = index.contents?;
    let size = time_size(contents);
    let (gap, entries) = contents.get(12 + size..)?.split_at_checked(size + 4)?;
    let bytes: u64 = entries.chunks_exact(12).map(|entry| big_endian(&entry[..4]) & 0x7FFF_FFFF).sum();
    (index.start + 8 + contents.len()).checked_add(bytes.checked_add(big_endian(&gap[..size]))? as usize)
}

/// Returns the movie's ticks that pass before a track begins.
fn pause(edits: &[u8]) -> Option<u64> {
    let size = time_size(edits);
    edits.get(8..8 + 2 * size).filter(|edit| edit[size] >= 0x80).map(|edit| big_endian(&edit[..size]))
}

/// Returns where the first edit that is no pause starts, in the track's ticks. If it is the last edit too, it comes
/// with its length in the movie's ticks.
fn first_edit(list: &[u8]) -> Option<(u64, Option<u64>)> {
    let size = time_size(list);
    let mut edits = list.get(8..)?.chunks_exact(2 * size + 4).filter(|edit| edit[size] < 0x80);
    let first = edits.next()?;
    Some((big_endian(&first[size..2 * size]), edits.next().is_none().then(|| big_endian(&first[..size]))))
}

/// Returns the delay and the length that Apple's encoder notes in a tag, as text.
fn itunes_counts(movie: &[u8]) -> Option<(u64, u64)> {
    let tags = find(movie, &[b"udta", b"meta"])?;
    let after_name = &tags[memchr::memmem::find(tags, b"iTunSMPB")? + 8..];
    let text = std::str::from_utf8(find(after_name, &[b"data"])?.get(8..)?).ok()?;
    let number = |at| u64::from_str_radix(text.split_whitespace().nth(at)?, 16).ok();
    Some((number(1)?, number(3)?))
}
