//! A scan without its stuffed zeros and restart markers, so that a bit's position is a plain number.

use super::lanes::MAX_BYTES_OF_A_RUN;

const END_OF_IMAGE: u8 = 0xD9;
const FIRST_RESTART: u8 = 0xD0;

/// The entropy-coded bits of a scan, unstuffed.
#[derive(Default)]
pub(super) struct Bits {
    /// The scan's bytes. The buffer is at least [`MAX_BYTES_OF_A_RUN`] longer than `len`, once it has been filled.
    bytes: Vec<u8>,
    len: usize,
    /// The bit at which each restart interval but the first begins.
    restarts: Vec<usize>,
}

impl Bits {
    /// Takes in a scan, and may stop once it has `enough` bits. Returns `None` if a marker is out of place.
    pub(super) fn fill(&mut self, scan: &[u8], enough: usize) -> Option<()> {
        self.len = 0;
        self.restarts.clear();
        crate::grow(&mut self.bytes, scan.len() + MAX_BYTES_OF_A_RUN).ok()?;
        let mut copied = 0;
        for at in memchr::memchr_iter(0xFF, scan) {
            // The 0xFF is copied too, and dropped again if it began a marker.
            let stretch = scan.get(copied..=at)?;
            self.bytes[self.len..][..stretch.len()].copy_from_slice(stretch);
            self.len += stretch.len();
            copied = at + 2;
            match *scan.get(at + 1)? {
                0 if self.len() < enough => {}
                0 => return Some(()),
                END_OF_IMAGE => {
                    self.len -= 1;
                    return Some(());
                }
                marker if marker == FIRST_RESTART + (self.restarts.len() % 8) as u8 => {
                    self.len -= 1;
                    self.restarts.push(self.len());
                }
                _ => return None,
            }
        }
        None
    }

    /// Returns the scan's length in bits.
    pub(super) fn len(&self) -> usize {
        self.len * 8
    }

    pub(super) fn restarts(&self) -> &[usize] {
        &self.restarts
    }

    /// Returns the scan, and then bytes of no meaning.
    pub(super) fn padded(&self) -> &[u8] {
        &self.bytes
    }
}
