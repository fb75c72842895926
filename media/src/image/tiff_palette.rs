//! TIFFs with a palette, which the `tiff` crate refuses. Relabelled as grey, they give their stored values.

use super::tiff_directory::{COUNT, Directory, VALUE};

const PHOTOMETRIC_TAG: usize = 262;
const COLOR_MAP_TAG: usize = 320;
const BLACK_IS_ZERO: u16 = 1;
pub(super) const RGB: usize = 2;
pub(super) const PALETTE: usize = 3;

pub(super) type Palette = Box<[[u8; 3]; 256]>;

/// Returns a grey copy and the palette, if the first page has one of 256 colours.
pub(super) fn split(data: &[u8]) -> Option<(Vec<u8>, Palette)> {
    let tiff = Directory(data);
    let grey = as_grey(data, PALETTE)?;
    let colours = tiff.entry(COLOR_MAP_TAG).filter(|at| tiff.number(at + COUNT, 4) == Some(3 * 256))?;
    let colours = tiff.number(colours + VALUE, 4)?;

    let mut palette: Palette = Box::new([[0; 3]; 256]);
    for (at, value) in (0..3 * 256).map(|at| (at, tiff.number(colours + 2 * at, 2))) {
        palette[at % 256][at / 256] = (value? >> 8) as u8;
    }
    Some((grey, palette))
}

/// Returns a copy whose first page is labelled as grey, if that page has this photometric interpretation.
pub(super) fn as_grey(data: &[u8], photometric: usize) -> Option<Vec<u8>> {
    let tiff = Directory(data);
    let kind = tiff
        .entry(PHOTOMETRIC_TAG)
        .map(|at| at + VALUE)
        .filter(|&at| tiff.number(at, 2) == Some(photometric))?;
    let mut grey = data.to_vec();
    grey[kind..kind + 2].copy_from_slice(&if tiff.is_big_endian() {
        BLACK_IS_ZERO.to_be_bytes()
    } else {
        BLACK_IS_ZERO.to_le_bytes()
    });
    Some(grey)
}
