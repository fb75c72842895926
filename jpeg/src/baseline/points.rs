//! Seek points, and their stored form, as docs/formats.md describes it.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A picture's size over the most that its points may take. Twice as many would save about 1% of the time.
pub(super) const SIZE_DIVISOR: usize = 32;
const HEAD_BYTES: usize = 12;
const POINT_BYTES: usize = 8;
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

/// Writes the checksum that ties stored seek points to a file. Tests and fuzzers call it to forge some.
pub fn seal(file: &[u8], stored: &mut [u8]) {
    if let Some((head, rest)) = stored.split_first_chunk_mut() {
        *head = checksum(file, rest);
    }
}

fn checksum(file: &[u8], rest: &[u8]) -> [u8; 8] {
    xxh3_64_with_seed(rest, xxh3_64(file)).to_le_bytes()
}

/// Reads `stored` into `points`. Returns `None` unless it is sound, and was made from this very file.
pub(super) fn load(file: &[u8], stored: &[u8], mcus: usize, points: &mut Vec<Point>) -> Option<()> {
    let (_, rest) = stored.split_first_chunk().filter(|(head, rest)| **head == checksum(file, rest))?;
    let (spacing, packed) = rest.split_first_chunk()?;
    let spacing = Some(u32::from_le_bytes(*spacing) as usize).filter(|&spacing| spacing > 0)?;
    let packed = Some(packed.as_chunks().0).filter(|packed| packed.len() == mcus.div_ceil(spacing))?;
    points.clear();
    points.extend(
        packed.iter().enumerate().map(|(n, &bytes)| Point::unpacked(n * spacing, u64::from_le_bytes(bytes))),
    );
    Some(())
}
