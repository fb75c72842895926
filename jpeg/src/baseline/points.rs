//! Seek points, and their stored form, as docs/formats.md describes it.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A picture's size over the most that its points may take. Twice as many would save about 1% of the time.
pub(super) const SIZE_DIVISOR: usize = 32;
const HEAD_BYTES: usize = 12;
const POINT_BYTES: usize = 8;
/// The head and the points of the uneven form, which has a count, and each point's distance from the last.
const UNEVEN_HEAD_BYTES: usize = HEAD_BYTES + 4;
const UNEVEN_POINT_BYTES: usize = POINT_BYTES + 2;
const POSITION_BITS: usize = 28;
const DC_BITS: usize = 12;

/// A seek point: all that it takes to decode a scan from one MCU on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Point {
    pub(super) mcu: usize,
    pub(super) bit: usize,
    /// The last DC coefficient of each component.
    pub(super) dc: [i16; 3],
}

impl Point {
    /// Returns the point as it is after a restart marker here.
    pub(super) fn restarted(self) -> Self {
        Self { mcu: self.mcu, bit: self.bit.next_multiple_of(8), dc: [0; 3] }
    }

    /// Returns the point's stored form, or `None` if it does not fit.
    fn packed(self) -> Option<u64> {
        let dc_fields =
            self.dc.iter().rfold(0, |fields, &dc| fields << DC_BITS | (dc as u64 % (1 << DC_BITS)));
        Some(dc_fields << POSITION_BITS | self.bit as u64)
            .filter(|&packed| Self::unpacked(self.mcu, packed) == self)
    }

    fn unpacked(mcu: usize, packed: u64) -> Self {
        let dc = |n| ((packed << (64 - POSITION_BITS - (n + 1) * DC_BITS)) as i64 >> (64 - DC_BITS)) as i16;
        Self { mcu, bit: packed as usize % (1 << POSITION_BITS), dc: std::array::from_fn(dc) }
    }
}

/// Returns the number of MCUs from one stored point to the next.
pub(super) fn spacing(file_size: usize, mcus: usize) -> usize {
    let count = (file_size / SIZE_DIVISOR).saturating_sub(HEAD_BYTES) / POINT_BYTES;
    mcus.div_ceil(count.max(1))
}

/// Returns the stored form of `points`, which are `spacing` MCUs apart, or `None` if one does not fit that form.
pub(super) fn store(file: &[u8], spacing: usize, points: impl Iterator<Item = Point>) -> Option<Vec<u8>> {
    let mut stored = vec![0; 8];
    stored.extend(u32::try_from(spacing).ok()?.to_le_bytes());
    for point in points {
        stored.extend(point.packed()?.to_le_bytes());
    }
    seal(file, &mut stored);
    Some(stored)
}

/// Returns the stored form of as many of `points` as the file can afford, however far apart they are. Decoding finds
/// such points at no cost, and evenly spaced ones take a slower search.
pub(super) fn store_uneven(file: &[u8], points: &[Point]) -> Option<Vec<u8>> {
    let count =
        points.len().min((file.len() / SIZE_DIVISOR).checked_sub(UNEVEN_HEAD_BYTES)? / UNEVEN_POINT_BYTES);
    let (mut stored, mut last) = (Vec::with_capacity(UNEVEN_HEAD_BYTES + count * UNEVEN_POINT_BYTES), 0);
    stored.resize(HEAD_BYTES, 0);
    stored.extend((count as u32).to_le_bytes());
    for point in (0..count).map(|at| points[at * points.len() / count]) {
        stored.extend(point.packed()?.to_le_bytes());
        stored.extend(u16::try_from(point.mcu - std::mem::replace(&mut last, point.mcu)).ok()?.to_le_bytes());
    }
    seal(file, &mut stored);
    Some(stored)
}

/// Writes the checksum that ties stored seek points to a file. Tests and fuzzers call it to forge some.
pub fn seal(file: &[u8], stored: &mut [u8]) {
    if let Some((head, rest)) = stored.split_first_chunk_mut() {
        *head = checksum(file, rest);
    }
}

fn checksum(file: &[u8], rest: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(rest, xxh3_64(file)).to_le_bytes()
}

/// Reads `stored` into `points`. Returns `None` unless it is sound, and was made from this very file. The uneven form
/// may be followed by other bytes.
pub(super) fn load(file: &[u8], stored: &[u8], mcus: usize, points: &mut Vec<Point>) -> Option<()> {
    let (head, rest) = stored.split_first_chunk()?;
    let (spacing, body) = rest.split_first_chunk()?;
    let spacing = u32::from_le_bytes(*spacing) as usize;
    points.clear();
    let len = if spacing > 0 {
        let packed = Some(body.as_chunks().0).filter(|packed| packed.len() == mcus.div_ceil(spacing))?;
        points.extend(
            packed
                .iter()
                .enumerate()
                .map(|(n, &bytes)| Point::unpacked(n * spacing, u64::from_le_bytes(bytes))),
        );
        stored.len()
    } else {
        let ((count, body), mut mcu) = (body.split_first_chunk()?, 0);
        let entries = body.as_chunks::<UNEVEN_POINT_BYTES>().0.get(..u32::from_le_bytes(*count) as usize)?;
        for &[ref packed @ .., low, high] in entries {
            let gap = usize::from(u16::from_le_bytes([low, high]));
            mcu = Some(mcu + gap).filter(|&mcu| mcu < mcus && (gap == 0) == points.is_empty())?;
            points.push(Point::unpacked(mcu, u64::from_le_bytes(*packed)));
        }
        UNEVEN_HEAD_BYTES + entries.len() * UNEVEN_POINT_BYTES
    };
    (!points.is_empty() && *head == checksum(file, &stored[head.len()..len])).then_some(())
}
