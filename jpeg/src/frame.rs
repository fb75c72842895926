//! The header of a JPEG that is plain enough for our own decoder.

use crate::kernels::{Block, SLOT_OF_ZIGZAG};
use crate::markers::{self, SEQUENTIAL_FRAMES, START_OF_SCAN};

const HUFFMAN_TABLES: u8 = 0xC4;
const QUANTISATION_TABLES: u8 = 0xDB;
const RESTART_INTERVAL: u8 = 0xDD;
/// The least width of a subsampled picture that is decoded here. libjpeg-turbo repeats the colour of narrower
/// pictures, where it interpolates that of others.
const NARROWEST_SUBSAMPLED: usize = 5;

/// A Huffman table as a file stores it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct StoredCode<'a> {
    pub(crate) is_dc: bool,
    /// How many symbols have a code of 1 bit, of 2 bits, and so on.
    pub(crate) counts: &'a [u8; 16],
    pub(crate) symbols: &'a [u8],
}

/// A picture's layout, tables and scan. An MCU is the unit of a scan: one to four blocks of luma, then one of each
/// chroma component.
pub(crate) struct Frame<'a> {
    pub(crate) width: usize,
    pub(crate) height: usize,
    /// Luma blocks in an MCU, across and down.
    pub(crate) sampling: (usize, usize),
    pub(crate) mcus_across: usize,
    pub(crate) mcus: usize,
    /// The component of each block of an MCU.
    pub(crate) components: &'static [usize],
    /// The DC table and the AC table of each component.
    pub(crate) codes: Vec<[StoredCode<'a>; 2]>,
    pub(crate) quantisers: [Block; 3],
    /// The number of MCUs from one restart to the next. Without restarts, all of them.
    pub(crate) interval: usize,
    /// The bytes from the scan's first byte to the end of the file.
    pub(crate) scan: &'a [u8],
}

#[derive(Default)]
struct Definitions<'a> {
    frame: Option<&'a [u8]>,
    /// The Huffman tables, by class and then number.
    codes: [[Option<StoredCode<'a>>; 4]; 2],
    quantisers: [Option<Block>; 4],
    interval: usize,
}

impl<'a> Frame<'a> {
    /// Reads the header. Returns `None` unless it is grey, 4:4:4, 4:2:2 or 4:2:0 in a single sequential scan.
    pub(crate) fn read(data: &'a [u8]) -> Option<Self> {
        let mut defined = Definitions::default();
        for segment in markers::segments(data) {
            match segment.code {
                HUFFMAN_TABLES => defined.add_codes(segment.body)?,
                QUANTISATION_TABLES => defined.add_quantisers(segment.body)?,
                RESTART_INTERVAL => {
                    defined.interval = u16::from_be_bytes(*segment.body.first_chunk()?).into()
                }
                START_OF_SCAN => return defined.into_frame(segment.body, &data[segment.end..]),
                code if SEQUENTIAL_FRAMES.contains(&code) => defined.frame = Some(segment.body),
                _ => {}
            }
        }
        None
    }

    /// Returns the width and height of an MCU in pixels.
    pub(crate) fn mcu_size(&self) -> (usize, usize) {
        (8 * self.sampling.0, 8 * self.sampling.1)
    }

    /// Returns the first MCU after `mcu` at which the scan restarts or ends.
    pub(crate) fn interval_end(&self, mcu: usize) -> usize {
        if mcu < self.interval { self.interval } else { (mcu / self.interval + 1) * self.interval }
            .min(self.mcus)
    }

    /// Turns the DC differences of whole MCUs into values, given each component's last one. Returns the new last ones.
    pub(crate) fn sum_dc(&self, blocks: &mut [Block], last: [i16; 3]) -> [i16; 3] {
        fn sum<const BLOCKS: usize>(blocks: &mut [Block], mut last: [i16; 3]) -> [i16; 3] {
            for mcu in blocks.as_chunks_mut::<BLOCKS>().0 {
                for (number, Block([dc, ..])) in mcu.iter_mut().enumerate() {
                    let component = number.saturating_sub(BLOCKS.saturating_sub(3));
                    *dc = dc.wrapping_add(last[component]);
                    last[component] = *dc;
                }
            }
            last
        }
        match self.components.len() {
            1 => sum::<1>(blocks, last),
            3 => sum::<3>(blocks, last),
            4 => sum::<4>(blocks, last),
            _ => sum::<6>(blocks, last),
        }
    }
}

impl<'a> Definitions<'a> {
    fn add_codes(&mut self, mut body: &'a [u8]) -> Option<()> {
        while let Some((&id, rest)) = body.split_first() {
            let (counts, rest) = rest.split_first_chunk()?;
            let symbols;
            (symbols, body) = rest.split_at_checked(counts.iter().map(|&count| usize::from(count)).sum())?;
            let (class, number) = nibbles(id);
            *self.codes.get_mut(class)?.get_mut(number)? =
                Some(StoredCode { is_dc: class == 0, counts, symbols });
        }
        Some(())
    }

    fn add_quantisers(&mut self, mut body: &[u8]) -> Option<()> {
        while let Some((&id, rest)) = body.split_first() {
            let (is_wide, number) = nibbles(id);
            let (size, values) =
                (1 + is_wide.min(1), &mut self.quantisers.get_mut(number)?.insert(Block::ZERO).0);
            let stored;
            (stored, body) = rest.split_at_checked(64 * size)?;
            for (bytes, slot) in stored.chunks_exact(size).zip(SLOT_OF_ZIGZAG) {
                values[usize::from(slot)] = bytes.iter().fold(0, |value, &byte| value << 8 | i16::from(byte));
            }
        }
        Some(())
    }

    fn into_frame(self, header: &[u8], scan: &'a [u8]) -> Option<Frame<'a>> {
        let (&[8, height_high, height_low, width_high, width_low, _], listed) =
            self.frame?.split_first_chunk()?
        else {
            return None;
        };
        let [height, width] = [[height_high, height_low], [width_high, width_low]]
            .map(|side| usize::from(u16::from_be_bytes(side)));
        let listed = listed.as_chunks::<3>().0;
        let (sampling, components): (_, &[usize]) = match *listed {
            [[_, 0x11 | 0x22, _]] => ((1, 1), &[0]),
            [[y, luma, _], [cb, 0x11, _], [cr, 0x11, _]] if y != cb && cb != cr && cr != y => match luma {
                0x11 => ((1, 1), &[0, 1, 2]),
                0x21 if width >= NARROWEST_SUBSAMPLED => ((2, 1), &[0, 0, 1, 2]),
                0x22 if width >= NARROWEST_SUBSAMPLED => ((2, 2), &[0, 0, 0, 0, 1, 2]),
                _ => return None,
            },
            _ => return None,
        };
        let (&count, scanned) = header.split_first()?;
        let (mut codes, mut quantisers) = (Vec::new(), [Block::ZERO; 3]);
        for (&[id, _, quantiser], &[scanned_id, tables]) in listed.iter().zip(scanned.as_chunks().0) {
            let (dc, ac) = Some(nibbles(tables)).filter(|_| id == scanned_id)?;
            quantisers[codes.len()] = (*self.quantisers.get(usize::from(quantiser))?)?;
            codes.push([(*self.codes[0].get(dc)?)?, (*self.codes[1].get(ac)?)?]);
        }
        let is_whole = usize::from(count) == listed.len() && codes.len() == listed.len();
        let mcus_across = width.div_ceil(8 * sampling.0);
        let mcus = mcus_across * height.div_ceil(8 * sampling.1);
        let interval = if self.interval == 0 { mcus } else { self.interval };
        let frame = Frame {
            width,
            height,
            sampling,
            mcus_across,
            mcus,
            components,
            codes,
            quantisers,
            interval,
            scan,
        };
        (is_whole && mcus > 0).then_some(frame)
    }
}

fn nibbles(byte: u8) -> (usize, usize) {
    ((byte >> 4).into(), (byte & 15).into())
}
