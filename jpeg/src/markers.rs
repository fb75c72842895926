//! Walks the segments that come before a JPEG's first scan.

use std::borrow::Cow;

const START_OF_IMAGE: [u8; 2] = [0xFF, 0xD8];
const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];
pub(crate) const START_OF_SCAN: u8 = 0xDA;
const JFIF: u8 = 0xE0;
const EXIF: u8 = 0xE1;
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
        follows && mend(&segment, sequential).is_none()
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
        if let Some((at, bytes)) = mend(&segment, sequential) {
            tidy[body_start + at..][..bytes.len()].copy_from_slice(bytes);
        }
        rest = &data[segment.end..];
    }
    tidy.extend(rest);
    Cow::Owned(tidy)
}

/// Returns where a segment's body holds a wrong value that decoding ignores, and the right one.
fn mend(segment: &Segment, sequential: bool) -> Option<(usize, &'static [u8])> {
    match (segment.code, segment.body) {
        (JFIF, [b'J', b'F', b'I', b'F', 0, major, ..]) if *major != 1 => Some((5, &[1])),
        (START_OF_SCAN, body) if sequential && !body.ends_with(&WHOLE_SPECTRUM) => {
            Some((body.len().checked_sub(WHOLE_SPECTRUM.len())?, &WHOLE_SPECTRUM))
        }
        _ => None,
    }
}

/// Returns the width and height as stored, and the EXIF block, if `head` reaches the first scan of a JPEG.
pub fn size_and_exif(head: &[u8]) -> Option<([u32; 2], Option<&[u8]>)> {
    let is_frame = |code| matches!(code, 0xC0..=0xCF) && !matches!(code, 0xC4 | 0xC8 | 0xCC);
    segments(head)
        .find(|segment| segment.code == START_OF_SCAN)
        .filter(|_| head.starts_with(&START_OF_IMAGE))?;
    let &[_, a, b, c, d] = segments(head).find(|segment| is_frame(segment.code))?.body.first_chunk()?;
    let [width, height] = [[c, d], [a, b]].map(|side| u32::from(u16::from_be_bytes(side)));
    (width > 0 && height > 0).then(|| ([width, height], exif(head)))
}
