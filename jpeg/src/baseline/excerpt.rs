//! All that another decoder, such as a GPU's, needs of a JPEG in order to decode one rectangle.

use std::ops::Range;

use super::planes::Layout;
use super::{Decoder, Route, crop, points};
use crate::code::{Code, CodeTable};
use crate::frame::Frame;
use crate::kernels::SLOT_OF_ZIGZAG;
use crate::{Format, Jpeg, Rect};

/// The most blocks in a segment. One thread decodes them all, and a whole batch waits for it.
const MAX_SEGMENT_BLOCKS: usize = 4096;

/// The tables of a baseline JPEG, and the parts of its scan that lie under a rectangle.
pub struct Excerpt<'a> {
    /// The picture's width and height.
    pub size: (u32, u32),
    /// Luma blocks in an MCU, across and down.
    pub sampling: (u32, u32),
    /// All blocks in an MCU.
    pub mcu_blocks: u32,
    /// Whether the chroma blocks are wanted.
    pub has_colour: bool,
    /// MCUs in a row of the picture.
    pub mcus_across: u32,
    /// MCUs from one restart to the next.
    pub interval: u32,
    /// The MCUs that are needed.
    pub mcus: Rect,
    /// The Huffman codes, each once, and whether it is one for DC coefficients.
    pub codes: Vec<(CodeTable, bool)>,
    /// The numbers of each component's DC code and AC code.
    pub code_of: [[u8; 2]; 3],
    /// Each component's quantiser, in the order of a file.
    pub quantisers: [[u16; 64]; 3],
    /// The stretches that can be decoded side by side. Their bits count through the `pieces`, joined.
    pub segments: Vec<Segment>,
    /// The needed parts of the scan, without stuffed zeros or restart markers.
    pub pieces: Vec<&'a [u8]>,
    /// Whether the seek points were given or had to be found.
    pub route: Route,
}

/// Some MCUs that follow a seek point.
#[derive(Clone, Copy, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct Segment {
    bit: u32,
    /// The bit that a sound segment does not read past.
    end_bit: u32,
    mcu: u32,
    /// The last DC coefficient of each component.
    dc: [i16; 3],
    mcus: u16,
}

impl Decoder {
    /// Returns what it takes to decode `wanted`, or `None` if that is better left to [`Decoder::decode`]. With seek
    /// points that fit, this decodes nothing.
    pub fn excerpt(
        &mut self,
        (jpeg, seek_points): (&Jpeg, Option<&[u8]>),
        wanted: Rect,
        preferred: Format,
    ) -> Option<Excerpt<'_>> {
        jpeg.check(wanted).ok()?;
        let (frame, scan) = (jpeg.frame()?, &mut self.scan);
        let layout = Layout::new(&frame, wanted, preferred);
        let route =
            match seek_points.and_then(|it| points::load(jpeg.file(), it, frame.mcus, &mut scan.points)) {
                Some(()) => scan.bits.fill(frame.scan, scan.reach(&frame, &layout)).map(|()| Route::Seek)?,
                None => {
                    scan.lanes.prepare(&frame)?;
                    scan.search_seek_points(&frame, scan.lanes.capacity()).map(|()| Route::Speculative)?
                }
            };

        let under_crop = crop::segments(&frame, &layout, &scan.points);
        let (mut segments, mut dropped) = (Vec::with_capacity(under_crop.len()), 0);
        let mut ranges = Vec::<Range<usize>>::with_capacity(layout.rows.len());
        for crop::CropSegment { at, end, next_bit } in under_crop {
            let (end_bit, mcus) = (next_bit.unwrap_or(scan.bits.len()), end - at.mcu);
            let (bytes, last_end) =
                (at.bit / 8..end_bit.div_ceil(8), ranges.last().map_or(0, |last| last.end));
            // Forged points may be in any order.
            let is_ordered = at.bit <= end_bit && end_bit <= scan.bits.len() && last_end <= bytes.start + 1;
            if !is_ordered || mcus * frame.components.len() > MAX_SEGMENT_BLOCKS {
                return None;
            }
            dropped += bytes.start.saturating_sub(last_end);
            match ranges.last_mut().filter(|last| bytes.start <= last.end) {
                Some(last) => last.end = last.end.max(bytes.end),
                None => ranges.push(bytes),
            }
            let joined = |bit: usize| u32::try_from(bit.checked_sub(8 * dropped)?).ok();
            let (bit, end_bit) = (joined(at.bit)?, joined(end_bit)?);
            segments.push(Segment { bit, end_bit, mcu: at.mcu as u32, dc: at.dc, mcus: mcus as u16 });
        }

        let (codes, code_of) = codes(&frame)?;
        let Layout { ref columns, ref rows, .. } = layout;
        let [left, top, width, height] =
            [columns.start, rows.start, columns.len(), rows.len()].map(|n| n as u32);
        Some(Excerpt {
            size: jpeg.size(),
            sampling: (frame.sampling.0 as u32, frame.sampling.1 as u32),
            mcu_blocks: frame.components.len() as u32,
            has_colour: layout.needs(1),
            mcus_across: frame.mcus_across as u32,
            interval: frame.interval as u32,
            mcus: Rect { left, top, width, height },
            codes,
            code_of,
            quantisers: frame
                .quantisers
                .map(|block| SLOT_OF_ZIGZAG.map(|slot| block.0[usize::from(slot)] as u16)),
            segments,
            pieces: ranges.into_iter().map(|range| &scan.bits.padded()[range]).collect(),
            route,
        })
    }
}

type Codes = (Vec<(CodeTable, bool)>, [[u8; 2]; 3]);

fn codes(frame: &Frame) -> Option<Codes> {
    let (mut distinct, mut code_of) = (Vec::with_capacity(6), [[0; 2]; 3]);
    for (number, stored) in code_of.as_flattened_mut().iter_mut().zip(frame.codes.as_flattened()) {
        let place = distinct.iter().position(|other| other == stored).unwrap_or(distinct.len());
        distinct.extend((place == distinct.len()).then_some(*stored));
        *number = place as u8;
    }
    let codes = distinct.into_iter().map(|stored| Some((Code::new(stored)?.table(), stored.is_dc)));
    Some((codes.collect::<Option<_>>()?, code_of))
}
