//! Walks the segments that come before a JPEG's first scan.

use std::borrow::Cow;

const START_OF_IMAGE: [u8; 2] = [0xFF, 0xD8];
const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];
pub(crate) const START_OF_SCAN: u8 = 0xDA;
const JFIF: u8 = 0xE0;
const EXIF: u8 = 0xE1;
const ADOBE: u8 = 0xEE;
const RESTART_INTERVAL: u8 = 0xDD;
pub(crate) const SEQUENTIAL_FRAMES: [u8; 2] = [0xC0, 0xC1];
/// First coefficient, last coefficient and bit positions of a scan that holds everything.
const WHOLE_SPECTRUM: [u8; 3] = [0, 63, 0];

pub(crate) struct Segment<'a> {
    pub(crate) code: u8,
    pub(crate) body: &'a [u8],
    pub(crate) end: usize,
}

/// Returns the segments. It ends after the first scan's header, or where the data does. Stray bytes are passed over.
pub(crate) fn segments(data: &[u8]) -> impl Iterator<Item = Segment<'_>> {
    let mut next = Some(START_OF_IMAGE.len());
    std::iter::from_fn(move || {
        let from = next.take()?;
        let has_body = |code| !matches!(code, 0x00 | 0x01 | 0xD0..=0xD9 | 0xFF);
        let start = from + data.get(from..)?.windows(2).position(|w| w[0] == 0xFF && has_body(w[1]))?;
        let &[_, code, high, low] = data[start..].first_chunk()?;
        let end = start + 2 + usize::from(u16::from_be_bytes([high, low]).max(2));
        let body = data.get(start + 4..end)?;
        next = (code != START_OF_SCAN).then_some(end);
        Some(Segment { code, body, end })
    })
}

/// Returns whether the file stops before its end marker. A cropped decode may never get that far, and a
/// picture must not be good under one crop and bad under the next.
pub(crate) fn is_truncated(data: &[u8]) -> bool {
    match segments(data).find(|segment| segment.code == START_OF_SCAN) {
        Some(scan) => {
            !data.ends_with(&END_OF_IMAGE) && memchr::memmem::find(&data[scan.end..], &END_OF_IMAGE).is_none()
        }
        None => data.starts_with(&START_OF_IMAGE) && !data.ends_with(&END_OF_IMAGE),
    }
}

fn frame(data: &[u8]) -> Option<Segment<'_>> {
    segments(data)
        .find(|segment| matches!(segment.code, 0xC0..=0xCF) && !matches!(segment.code, 0xC4 | 0xC8 | 0xCC))
}

/// Returns `data` without zeros at its end, but for one that follows 0xFF and so is part of that byte.
pub(crate) fn without_zeros(data: &[u8]) -> &[u8] {
    let len =
        data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1 + usize::from(data[last] == 0xFF));
    &data[..len.min(data.len())]
}

/// Returns a file with the end marker that it lacks, if it has one scan of everything and enough bytes for that. Only
/// decoding can then tell whether it is whole. Zeros go first, since they would decode.
pub(crate) fn with_end_marker(data: &[u8]) -> Option<Vec<u8>> {
    let (frame, scan) = (frame(data)?, segments(data).find(|segment| segment.code == START_OF_SCAN)?);
    let ([width, height], _) = size_and_exif(data)?;
    let coded = without_zeros(&data[scan.end..]);
    // A block takes at least two bits.
    let is_enough = coded.len() as u64 * 4 >= u64::from(width / 8) * u64::from(height / 8);
    (SEQUENTIAL_FRAMES.contains(&frame.code)
        && frame.body.get(5) == scan.body.first()
        && is_enough
        && has_all_restarts(data, coded)?)
    .then(|| [&data[..scan.end], coded, &END_OF_IMAGE].concat())
}

/// Returns whether a scan has every restart marker that it should. A warning of padding would hide that of a missing
/// one.
fn has_all_restarts(data: &[u8], coded: &[u8]) -> Option<bool> {
    let interval = segments(data).filter(|segment| segment.code == RESTART_INTERVAL).last();
    let interval = interval.and_then(|it| it.body.first_chunk().copied()).map_or(0, u16::from_be_bytes);
    let factors: Vec<_> = frame(data)?.body.get(7..)?.iter().step_by(3).collect();
    let side = |shift: u8| {
        factors
            .iter()
            .map(|&it| 8 * u32::from(it >> shift & 15))
            .max()
            .filter(|_| factors.len() > 1)
            .unwrap_or(8)
            .max(8)
    };
    let ([width, height], _) = size_and_exif(data)?;
    let units = width.div_ceil(side(4)) * height.div_ceil(side(0));
    Some(interval == 0 || restarts(coded).count() as u32 + 1 >= units.div_ceil(interval.into()))
}

fn restarts(coded: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(0xFF, coded).filter(|&at| matches!(coded.get(at + 1), Some(0xD0..=0xD7)))
}

/// Returns a file that has only the first `kept` bytes of what comes before each restart marker.
pub(crate) fn with_intervals_cut(data: &[u8], kept: impl Fn(&[u8]) -> usize) -> Vec<u8> {
    let first = segments(data).last().map_or(0, |scan| scan.end);
    let (mut plain, mut from) = (data[..first].to_vec(), first);
    for marker in restarts(data).filter(|&at| at >= first) {
        let interval = &data[from..marker];
        plain.extend(interval[..kept(interval)].iter().chain(&data[marker..marker + 2]));
        from = marker + 2;
    }
    [&plain, &data[from..]].concat()
}

pub(crate) fn exif(data: &[u8]) -> Option<&[u8]> {
    segments(data).filter(|segment| segment.code == EXIF).find_map(|it| it.body.strip_prefix(b"Exif\0\0"))
}

/// Returns the same picture without the harmless header faults that libjpeg-turbo warns of. It reports only
/// a file's first warning, so one of these would hide real damage further on.
pub(crate) fn tidied(data: &[u8]) -> Cow<'_, [u8]> {
    let mut sequential = false;
    let mut expected = START_OF_IMAGE.len();
    let is_tidy = segments(data).all(|segment| {
        sequential |= SEQUENTIAL_FRAMES.contains(&segment.code);
        let follows = segment.end - segment.body.len() - 4 == expected;
        expected = segment.end;
        follows && mend(&segment, sequential, data).is_none()
    });
    if is_tidy || !data.starts_with(&START_OF_IMAGE) {
        return Cow::Borrowed(data);
    }

    let mut tidy = START_OF_IMAGE.to_vec();
    let mut rest = data;
    for segment in segments(data) {
        sequential |= SEQUENTIAL_FRAMES.contains(&segment.code);
        tidy.extend([0xFF, segment.code]);
        tidy.extend((segment.body.len() as u16 + 2).to_be_bytes());
        let body_start = tidy.len();
        tidy.extend(segment.body);
        if let Some((at, bytes)) = mend(&segment, sequential, data) {
            tidy[body_start + at..][..bytes.len()].copy_from_slice(bytes);
        }
        rest = &data[segment.end..];
    }
    tidy.extend(rest);
    Cow::Owned(tidy)
}

/// Returns where a segment's body holds a wrong value that decoding ignores, and the right one.
fn mend(segment: &Segment, sequential: bool, data: &[u8]) -> Option<(usize, &'static [u8])> {
    match (segment.code, segment.body) {
        (JFIF, [b'J', b'F', b'I', b'F', 0, major, ..]) if *major != 1 => Some((5, &[1])),
        // A code that does not fit the number of components stands for the usual one.
        (ADOBE, [b'A', b'd', b'o', b'b', b'e', _, _, _, _, _, _, code, ..]) => {
            match (frame(data)?.body.get(5)?, code) {
                (3, 2..) => Some((11, &[1])),
                (4, 1 | 3..) => Some((11, &[2])),
                _ => None,
            }
        }
        (START_OF_SCAN, body) if sequential && !body.ends_with(&WHOLE_SPECTRUM) => {
            Some((body.len().checked_sub(WHOLE_SPECTRUM.len())?, &WHOLE_SPECTRUM))
        }
        _ => None,
    }
}

/// Returns the width and height as stored, and the EXIF block, if `head` reaches the first scan of a JPEG.
pub fn size_and_exif(head: &[u8]) -> Option<([u32; 2], Option<&[u8]>)> {
    segments(head)
        .find(|segment| segment.code == START_OF_SCAN)
        .filter(|_| head.starts_with(&START_OF_IMAGE))?;
    let &[_, a, b, c, d] = frame(head)?.body.first_chunk()?;
    let [width, height] = [[c, d], [a, b]].map(|side| u32::from(u16::from_be_bytes(side)));
    (width > 0 && height > 0).then(|| ([width, height], exif(head)))
}
