//! TIFFs with a palette, which the `tiff` crate refuses. Relabelled as grey, they give their stored values.

const PHOTOMETRIC_TAG: usize = 262;
const COLOR_MAP_TAG: usize = 320;
const BLACK_IS_ZERO: u16 = 1;
const PALETTE: usize = 3;
const ENTRY_BYTES: usize = 12;

pub(super) type Palette = Box<[[u8; 3]; 256]>;

/// A grey copy and the palette, if the first page has one of 256 colours.
pub(super) fn split(data: &[u8]) -> Option<(Vec<u8>, Palette)> {
    let is_big_endian = data.starts_with(b"MM");
    let number = |at: usize, len: usize| {
        let (bytes, append) = (data.get(at..at + len)?.iter(), |sum, &byte| sum << 8 | usize::from(byte));
        Some(if is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) })
    };
    let page = number(4, 4)?;
    let entry = |tag| {
        (0..number(page, 2)?).map(|n| page + 2 + n * ENTRY_BYTES).find(|&at| number(at, 2) == Some(tag))
    };
    let kind = entry(PHOTOMETRIC_TAG).map(|at| at + 8).filter(|&at| number(at, 2) == Some(PALETTE))?;
    let colours = number(entry(COLOR_MAP_TAG).filter(|at| number(at + 4, 4) == Some(3 * 256))? + 8, 4)?;

    let mut palette: Palette = Box::new([[0; 3]; 256]);
    for (at, value) in (0..3 * 256).map(|at| (at, number(colours + 2 * at, 2))) {
        palette[at % 256][at / 256] = (value? >> 8) as u8;
    }
    let mut grey = data.to_vec();
    grey[kind..kind + 2].copy_from_slice(&if is_big_endian {
        BLACK_IS_ZERO.to_be_bytes()
    } else {
        BLACK_IS_ZERO.to_le_bytes()
    });
    Some((grey, palette))
}
