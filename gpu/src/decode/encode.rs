//! Lays a picture out as a record, and plans its scratch space on the device.

use std::ops::Range;

use tarfeed::memory::plan::{DeviceImage, DevicePicture, IntegerOp, Resampling};
use zerocopy::IntoBytes;

use super::records::{self, Axis, Image, Op, OpKind, Picture};

/// What the start and the length of a record, and each part of a scratch space, are multiples of.
pub(super) const ALIGNMENT: usize = 16;
/// The source pixels that a warp holds of a row, as in `kernels/resize.cu`.
const LINE_PIXELS: u32 = 1024;
/// The pixels of a line that may be lost to rounding and to whole quads, at its two ends.
const LINE_SLACK: u32 = 8;
/// The bytes for each pixel of an image with operations: 4 of its own, and 8 to work in.
const CANVAS_BYTES: usize = 12;
/// The most scratch space for one picture.
const MAX_SCRATCH: usize = 128 << 20;

/// What a launch has to know of a record.
pub(super) struct Summary {
    pub(super) scratch: usize,
    pub(super) segments: usize,
    /// The pixels of its region.
    pub(super) pixels: usize,
    pub(super) images: Vec<ImageSummary>,
}

pub(super) struct ImageSummary {
    /// Where it is in the record.
    pub(super) offset: usize,
    pub(super) height: usize,
    /// Its interleaved bytes.
    pub(super) bytes: usize,
    pub(super) has_ops: bool,
}

/// A record that has yet to be written. The scan's bits go between `head` and `tail`, straight into pinned memory.
pub(super) struct Draft<'a> {
    head: Vec<u8>,
    pieces: &'a [&'a [u8]],
    /// Where the tail begins.
    bits_end: usize,
    tail: Vec<u8>,
    pub(super) summary: Summary,
}

impl<'a> Draft<'a> {
    /// Returns `None` for a picture that is too large for the kernels, or shrinks too much.
    pub(super) fn new(picture: &'a DevicePicture) -> Option<Self> {
        let DevicePicture { ref excerpt, region, turn, ref images, .. } = *picture;
        // The kernels count a row's pixels in 16 bits.
        u16::try_from(region.width.max(region.height)).ok()?;
        let mut scratch = Scratch(0);
        let blocks =
            if excerpt.has_colour { excerpt.mcu_blocks } else { excerpt.sampling.0 * excerpt.sampling.1 };
        scratch.take(64 * excerpt.mcus.area() * blocks as usize)?;
        let pixels = scratch.take(4 * region.area())?;

        let codes: Vec<_> = excerpt.codes.iter().map(|&(table, _)| table).collect();
        let segments = size_of::<Picture>() + codes.as_bytes().len();
        let words = segments + excerpt.segments.as_bytes().len();
        let bit_bytes: usize = excerpt.pieces.iter().map(|piece| piece.len()).sum();
        let bits_end = (words + bit_bytes.max(1)).next_multiple_of(ALIGNMENT);
        let header = Picture {
            size: excerpt.size.into(),
            sampling: excerpt.sampling.into(),
            mcu_blocks: excerpt.mcu_blocks,
            has_colour: excerpt.has_colour.into(),
            mcus_across: excerpt.mcus_across,
            interval: excerpt.interval,
            mcus: excerpt.mcus.into(),
            region: region.into(),
            segments: [segments as u32, excerpt.segments.len() as u32],
            words: [words as u32, (bits_end - words) as u32 / 4],
            pixels,
            is_turned: turn.is_some().into(),
            turn: turn.unwrap_or_default(),
            code_count: codes.len() as u32,
            dc_codes: excerpt.codes.iter().rfold(0, |bits, &(_, is_dc)| bits << 1 | u32::from(is_dc)),
            code_of: excerpt.code_of,
            unused: [0; 6],
            quantisers: excerpt.quantisers,
        };

        let (mut tail, mut summaries) = (Vec::new(), Vec::with_capacity(images.len()));
        for image in images {
            let (width, height) = (image.size.0 as usize, image.size.1 as usize);
            let (bytes, has_ops) = (width * height * image.channels as usize, !image.ops.is_empty());
            summaries.push(ImageSummary { offset: bits_end + tail.len(), height, bytes, has_ops });
            tail.extend_from_slice(image_record(image, [pixels, picture.stride], &mut scratch)?.as_bytes());
            image.ops.iter().for_each(|op| push_op(op, &mut tail));
        }
        tail.resize(tail.len().next_multiple_of(ALIGNMENT), 0);
        Some(Self {
            head: [header.as_bytes(), codes.as_bytes(), excerpt.segments.as_bytes()].concat(),
            pieces: &excerpt.pieces,
            bits_end,
            tail,
            summary: Summary {
                scratch: scratch.0,
                segments: excerpt.segments.len(),
                pixels: region.area(),
                images: summaries,
            },
        })
    }

    pub(super) fn len(&self) -> usize {
        self.bits_end + self.tail.len()
    }

    pub(super) fn write(&self, record: &mut [u8]) {
        let mut written = 0;
        for part in [&self.head[..]].iter().chain(self.pieces) {
            record[written..][..part.len()].copy_from_slice(part);
            written += part.len();
        }
        record[written..self.bits_end].fill(0);
        record[self.bits_end..].copy_from_slice(&self.tail);
    }
}

/// The bytes of a picture's scratch space that have been given out.
struct Scratch(usize);

impl Scratch {
    fn take(&mut self, len: usize) -> Option<u32> {
        let start = self.0;
        self.0 += len.next_multiple_of(ALIGNMENT);
        (self.0 <= MAX_SCRATCH).then_some(start as u32)
    }
}

fn image_record(image: &DeviceImage, source: [u32; 2], scratch: &mut Scratch) -> Option<Image> {
    let mut axis = |Resampling { source, start, scale, covered }: &Resampling| {
        let (stretch, span) = (scale.max(1.0), |range: &Range<u32>| [range.start, range.len() as u32]);
        let radius = if image.is_bicubic { 2.0 } else { 1.0 } * stretch;
        let taps = 2 * radius.ceil() as u32;
        // The bits of their fraction come first, then each pixel's span, and then the weights.
        let weights = scratch.take(4 + covered.len() * (4 + 2 * taps as usize))?;
        let (start, scale, slope) = (*start, *scale, 1.0 / stretch);
        Some(Axis {
            start,
            scale,
            radius,
            slope,
            source: span(source),
            covered: span(covered),
            taps,
            weights,
        })
    };
    let axes = [axis(&image.axes[0])?, axis(&image.axes[1])?];
    let room = LINE_PIXELS.checked_sub(axes[0].taps + LINE_SLACK)?;
    let pixels = if image.ops.is_empty() { 0 } else { image.size.0 as usize * image.size.1 as usize };
    Some(Image {
        tile: ((f64::from(room) / axes[0].scale) as u32).min(image.size.0) + 1,
        axes,
        size: image.size.into(),
        channels: image.channels,
        is_flipped: image.is_flipped.into(),
        is_bicubic: image.is_bicubic.into(),
        source,
        canvas: scratch.take(pixels.next_multiple_of(2) * CANVAS_BYTES)?,
        op_count: image.ops.len() as u32,
    })
}

fn push_op(op: &IntegerOp, record: &mut Vec<u8>) {
    let mut push = |kind, arguments, tables: &[&[u8]]| {
        let size =
            (size_of::<Op>() + tables.iter().map(|table| table.len()).sum::<usize>()).next_multiple_of(8);
        let end = record.len() + size;
        record.extend_from_slice(Op { kind, size: size as u32, arguments }.as_bytes());
        tables.iter().for_each(|table| record.extend_from_slice(table));
        record.resize(end, 0);
    };
    match *op {
        IntegerOp::Pad(rect, fill) => {
            let kept: records::Rect = rect.into();
            push(OpKind::Pad, [fill, 0], &[kept.as_bytes()])
        }
        IntegerOp::Table(ref table) => push(OpKind::Table, [0, 0], &[&table[..]]),
        IntegerOp::Contrast(factor) => push(OpKind::Contrast, [factor.to_bits(), 0], &[]),
        IntegerOp::AutoContrast => push(OpKind::AutoContrast, [0, 0], &[]),
        IntegerOp::Equalize => push(OpKind::Equalize, [0, 0], &[]),
        IntegerOp::Saturation(factor) => push(OpKind::Saturation, [factor as u32, 0], &[]),
        IntegerOp::Hue(steps) => push(OpKind::Hue, [steps.into(), 0], &[]),
        IntegerOp::Sharpness(factor) => push(OpKind::Sharpness, [factor as u32, 0], &[]),
        IntegerOp::Blur([ref across, ref down]) => push(
            OpKind::Blur,
            [across.len() as u32, down.len() as u32],
            &[across.as_bytes(), down.as_bytes()],
        ),
        IntegerOp::Warp { places, filter, fill } => {
            // A bilinear filter gives its outer two neighbours no weight.
            let taps = filter.get(filter.len() / 2).map_or(1, |halfway| if halfway[0] == 0 { 2 } else { 4 });
            push(OpKind::Warp, [fill, taps], &[places.as_bytes(), filter.as_bytes()])
        }
    }
}
