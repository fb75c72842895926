//! A grid of pictures, each with two lines of text under it.

use font8x8::{BASIC_FONTS, GREEK_FONTS, LATIN_FONTS, UnicodeFonts};

const GLYPH: usize = 8;
const LINE: usize = 12;
const GAP: usize = 8;
/// The least width of a cell, which leaves room for a key under small pictures.
const NARROWEST_CELL: usize = 96;
const PAPER: [u8; 3] = [24, 24, 28];
const KEY_INK: [u8; 3] = [170, 170, 178];
const LABEL_INK: [u8; 3] = [255, 222, 120];

pub(super) struct Sheet {
    pub(super) pixels: Vec<[u8; 3]>,
    pub(super) width: usize,
    side: usize,
    columns: usize,
}

impl Sheet {
    pub(super) fn new(pictures: usize, side: usize) -> Self {
        // About as wide as a screen is, against its height.
        let rows = (pictures / 2).isqrt().max(1);
        let mut sheet = Self { pixels: Vec::new(), width: 0, side, columns: pictures.div_ceil(rows) };
        let (cell_width, cell_height) = sheet.cell();
        sheet.width = GAP + sheet.columns * cell_width;
        sheet.pixels = vec![PAPER; sheet.width * (GAP + pictures.div_ceil(sheet.columns) * cell_height)];
        sheet
    }

    /// Returns a cell's width and height, with the gap to the next.
    fn cell(&self) -> (usize, usize) {
        (self.side.max(NARROWEST_CELL) + GAP, self.side + 2 * LINE + GAP)
    }

    pub(super) fn draw(&mut self, number: usize, picture: &[[u8; 3]], key: &str, label: &str) {
        let (cell_width, cell_height) = self.cell();
        let corner = (GAP + number / self.columns * cell_height) * self.width
            + GAP
            + number % self.columns * cell_width;
        for (y, row) in picture.chunks_exact(self.side).enumerate() {
            self.pixels[corner + y * self.width..][..self.side].copy_from_slice(row);
        }
        // Keys differ at their ends, and captions at their starts.
        let (room, key, label) =
            ((cell_width - GAP) / GLYPH, Vec::from_iter(key.chars()), Vec::from_iter(label.chars()));
        let key = if key.len() > room { [&['.'; 2], &key[key.len() + 2 - room..]].concat() } else { key };
        let label = if label.len() > room { [&label[..room - 2], &['.'; 2]].concat() } else { label };
        let below = corner + (self.side + LINE - GLYPH) * self.width;
        self.write(below, &key, KEY_INK);
        self.write(below + LINE * self.width, &label, LABEL_INK);
    }

    fn write(&mut self, corner: usize, text: &[char], ink: [u8; 3]) {
        for (column, &c) in text.iter().enumerate() {
            let glyph =
                BASIC_FONTS.get(c).or(LATIN_FONTS.get(c)).or(GREEK_FONTS.get(c)).or(BASIC_FONTS.get('?'));
            for (y, bits) in glyph.unwrap_or_default().into_iter().enumerate() {
                for x in (0..GLYPH).filter(|x| bits >> x & 1 == 1) {
                    self.pixels[corner + y * self.width + column * GLYPH + x] = ink;
                }
            }
        }
    }
}
