//! Decodes the MCUs under a rectangle from the seek points before them, and transforms their blocks into planes.

use std::ops::Range;

use zerocopy::FromZeros;

use super::Scan;
use super::lanes::{Decoded, LANES, Run, Work};
use super::planes::Layout;
use super::points::Point;
use crate::frame::Frame;
use crate::kernels::{Block, Kernels, Placement, Strip};

/// What one lane decodes: from a seek point to the last MCU before the next one that is needed.
#[derive(Clone, Copy, Default)]
pub(super) struct CropSegment {
    pub(super) at: Point,
    pub(super) end: usize,
    /// The bit of the next seek point, if there is one.
    pub(super) next_bit: Option<usize>,
}

pub(super) fn segments(frame: &Frame, layout: &Layout, points: &[Point]) -> Vec<CropSegment> {
    let expected = layout.rows.len() * (2 + layout.columns.len() * points.len() / frame.mcus);
    let (mut segments, mut next) = (Vec::<CropSegment>::with_capacity(expected), 0);
    for row in layout.rows.clone() {
        let Range { mut start, end } = layout.columns;
        let first = row * frame.mcus_across;
        while start < end {
            while points.get(next).is_some_and(|point| point.mcu <= first + start) {
                next += 1;
            }
            start = points.get(next).map_or(end, |point| end.min(point.mcu - first));
            let next_bit = points.get(next).map(|point| point.bit);
            let segment = CropSegment { at: points[next - 1], end: first + start, next_bit };
            segments.pop_if(|last| last.at.mcu == segment.at.mcu);
            segments.push(segment);
        }
    }
    segments
}

fn placements<'a>(frame: &'a Frame, layout: &Layout) -> Vec<Placement<'a>> {
    let place = |(block, &component): (usize, &usize)| {
        let ((across, down), within) = if component == 0 { (frame.sampling, block) } else { ((1, 1), 0) };
        let x = layout.columns.start * across + within % across;
        let y = layout.rows.start * down + within / across;
        let origin = layout.offset(component, 8 * x, 8 * y);
        Placement {
            quantiser: &frame.quantisers[component],
            origin,
            across: 8 * across,
            down: 8 * down * layout.stride,
        }
    };
    frame.components.iter().take_while(|&&component| layout.needs(component)).enumerate().map(place).collect()
}

struct Crop<'a> {
    kernels: Kernels,
    frame: &'a Frame<'a>,
    layout: &'a Layout,
    placements: Vec<Placement<'a>>,
    planes: &'a mut [u8],
    capacity: usize,
    waiting: std::vec::IntoIter<CropSegment>,
    segments: [CropSegment; LANES],
    is_sound: bool,
}

impl Crop<'_> {
    /// Transforms those of some MCUs in one row that are under the rectangle.
    fn transform(&mut self, blocks: &[Block], row: usize, columns: Range<usize>) {
        let (Layout { columns: needed, rows, stride, .. }, step) = (self.layout, self.frame.components.len());
        let (first, end) = (columns.start.max(needed.start), columns.end.min(needed.end));
        if first >= end || row < rows.start {
            return;
        }
        let strip = Strip {
            blocks: &blocks[(first - columns.start) * step..(end - columns.start) * step],
            mcu_blocks: step,
            placements: &self.placements,
            column: first - needed.start,
            row: row - rows.start,
            stride: *stride,
        };
        self.is_sound &= self.kernels.transform(strip, self.planes);
    }
}

impl Work for Crop<'_> {
    fn next(&mut self, lane: usize) -> Option<Run> {
        let segment = &mut self.segments[lane];
        if segment.at.mcu == segment.end {
            *segment = self.waiting.next()?;
        }
        let end = segment.end.min(self.frame.interval_end(segment.at.mcu));
        self.is_sound.then_some(Run { bit: segment.at.bit, mcus: self.capacity.min(end - segment.at.mcu) })
    }

    fn take(&mut self, lane: usize, Run { mcus, .. }: Run, Decoded { end, blocks }: Decoded) {
        let Some(blocks) = blocks else {
            self.is_sound = false;
            return;
        };
        let from = self.segments[lane].at;
        let at = Point { mcu: from.mcu + mcus, bit: end, dc: self.frame.sum_dc(blocks, from.dc) };
        self.segments[lane].at =
            if at.mcu == self.frame.interval_end(from.mcu) { at.restarted() } else { at };

        let (across, step) = (self.frame.mcus_across, self.frame.components.len());
        let (mut row, mut column, mut done) = (from.mcu / across, from.mcu % across, 0);
        while done < mcus {
            let len = (mcus - done).min(across - column);
            self.transform(&blocks[done * step..], row, column..column + len);
            (row, column, done) = (row + 1, 0, done + len);
        }
        blocks.zero();
    }
}

impl Scan {
    /// Returns the bits that [`Self::crop`] may read.
    pub(super) fn reach(&self, frame: &Frame, layout: &Layout) -> usize {
        let end = (layout.rows.end - 1) * frame.mcus_across + layout.columns.end;
        let next = self.points.partition_point(|point| point.mcu < end);
        self.points.get(next).map_or(usize::MAX, |point| point.bit)
    }

    /// Decodes the rectangle's MCUs into `planes`. Returns `None` if the bits make no sense, or hold values that no
    /// photo has, on which decoders differ.
    pub(super) fn crop(&mut self, frame: &Frame, layout: &Layout, planes: &mut [u8]) -> Option<()> {
        let mut crop = Crop {
            kernels: self.kernels,
            frame,
            layout,
            placements: placements(frame, layout),
            planes,
            capacity: self.lanes.capacity(),
            waiting: segments(frame, layout, &self.points).into_iter(),
            segments: Default::default(),
            is_sound: true,
        };
        self.lanes.set_skipping(false);
        self.lanes.clear();
        self.lanes.run(self.kernels, &self.bits, &mut crop);
        crop.is_sound.then_some(())
    }
}
