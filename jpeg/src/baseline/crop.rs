//! Decodes the MCUs under a rectangle from the seek points before them, and transforms their blocks into planes.

use std::ops::Range;

use super::Scan;
use super::frame::Frame;
use super::huffman::RUN_BLOCKS;
use super::lanes::{Decoded, LANES, Run, Work};
use super::planes::Layout;
use super::points::Point;
use crate::kernels::{Block, Kernels, Target};

/// What one lane decodes: from a seek point to the last MCU before the next one that is needed.
#[derive(Clone, Copy, Default)]
struct Leg {
    at: Point,
    end: usize,
}

fn legs(frame: &Frame, layout: &Layout, points: &[Point]) -> Vec<Leg> {
    let (mut legs, mut next) = (Vec::<Leg>::new(), 0);
    for row in layout.rows.clone() {
        let Range { mut start, end } = layout.columns;
        let first = row * frame.mcus_across();
        while start < end {
            while points.get(next).is_some_and(|point| point.mcu <= first + start) {
                next += 1;
            }
            start = points.get(next).map_or(end, |point| end.min(point.mcu - first));
            let leg = Leg { at: points[next - 1], end: first + start };
            legs.pop_if(|last| last.at.mcu == leg.at.mcu);
            legs.push(leg);
        }
    }
    legs
}

/// Where one block of the first MCU goes, and how far that moves with each MCU across and down.
#[derive(Clone, Copy)]
struct Placement {
    component: usize,
    is_needed: bool,
    origin: usize,
    across: usize,
    down: usize,
}

fn placements(frame: &Frame, layout: &Layout) -> Vec<Placement> {
    let place = |(block, &component): (usize, &usize)| {
        let ((across, down), within) = if component == 0 { (frame.sampling, block) } else { ((1, 1), 0) };
        let x = layout.columns.start * across + within % across;
        let y = layout.rows.start * down + within / across;
        let (is_needed, origin) = (layout.needs(component), layout.offset(component, 8 * x, 8 * y));
        Placement { component, is_needed, origin, across: 8 * across, down: 8 * down * layout.stride }
    };
    frame.components.iter().enumerate().map(place).collect()
}

struct Crop<'a> {
    kernels: Kernels,
    frame: &'a Frame<'a>,
    layout: &'a Layout,
    placements: Vec<Placement>,
    planes: &'a mut [u8],
    capacity: usize,
    waiting: std::vec::IntoIter<Leg>,
    legs: [Leg; LANES],
    is_sound: bool,
}

impl Work for Crop<'_> {
    fn next(&mut self, lane: usize) -> Option<Run> {
        let leg = &mut self.legs[lane];
        if leg.at.mcu == leg.end {
            *leg = self.waiting.next()?;
        }
        let end = leg.end.min(self.frame.interval_end(leg.at.mcu));
        self.is_sound.then_some(Run { bit: leg.at.bit, mcus: self.capacity.min(end - leg.at.mcu) })
    }

    fn take(&mut self, lane: usize, Decoded { end, blocks }: Decoded) {
        let Some(blocks) = blocks else {
            self.is_sound = false;
            return;
        };
        let (at, Layout { columns, rows, stride, .. }) = (&mut self.legs[lane].at, self.layout);
        let (mut targets, mut count) = ([Target::default(); RUN_BLOCKS], 0);
        let across = self.frame.mcus_across();
        let (mut column, mut row, mut number) = (at.mcu % across, at.mcu / across, 0);
        while number < blocks.len() {
            let is_inside = columns.contains(&column) & rows.contains(&row);
            let (x, y) = (column.saturating_sub(columns.start), row.saturating_sub(rows.start));
            for place in &self.placements {
                let (dc, sum) = (&mut blocks[number].0[0], &mut at.dc[place.component]);
                *sum = sum.wrapping_add(*dc);
                *dc = *sum;
                let offset = place.origin + x * place.across + y * place.down;
                targets[count] = Target { block: number as u8, component: place.component as u8, offset };
                count += usize::from(is_inside & place.is_needed);
                number += 1;
            }
            (column, row) = if column + 1 == across { (0, row + 1) } else { (column + 1, row) };
            at.mcu += 1;
        }
        at.bit = end;
        if at.mcu % self.frame.interval == 0 {
            *at = at.restarted();
        }
        let quantisers = &self.frame.quantisers;
        self.is_sound &=
            self.kernels.transform(blocks, &targets[..count], quantisers, (self.planes, *stride));
        blocks.fill(Block::ZERO);
    }
}

impl Scan {
    /// The bits that [`Self::crop`] may read.
    pub(super) fn reach(&self, frame: &Frame, layout: &Layout) -> usize {
        let end = (layout.rows.end - 1) * frame.mcus_across() + layout.columns.end;
        let next = self.points.partition_point(|point| point.mcu < end);
        self.points.get(next).map_or(usize::MAX, |point| point.bit)
    }

    /// `None` if the bits make no sense, or hold values that no photo has, on which decoders differ.
    pub(super) fn crop(&mut self, frame: &Frame, layout: &Layout, planes: &mut [u8]) -> Option<()> {
        let mut crop = Crop {
            kernels: self.kernels,
            frame,
            layout,
            placements: placements(frame, layout),
            planes,
            capacity: self.lanes.capacity(),
            waiting: legs(frame, layout, &self.points).into_iter(),
            legs: Default::default(),
            is_sound: true,
        };
        self.lanes.clear();
        self.lanes.run(self.kernels, &self.bits, &mut crop);
        crop.is_sound.then_some(())
    }
}
