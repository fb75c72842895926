//! Our own decoder for baseline JPEGs, which reads only the blocks under a rectangle.
//!
//! It never reports an error. Whatever it cannot vouch for goes to libjpeg-turbo, which has the last word.

mod bits;
mod crop;
mod excerpt;
mod lanes;
mod multi_symbol;
mod planes;
mod points;
mod speculative;
mod strips;
mod tables;

use bits::Bits;
pub use excerpt::{Excerpt, Segment};
use lanes::Lanes;
use planes::Layout;
use points::Point;
pub use points::seal;
pub use strips::Strips;

use crate::frame::Frame;
use crate::{Error, Format, Jpeg, Kernels, Rect, Region};

/// How a picture was decoded. The pixels are the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Our decoder began at the seek points that were given.
    Seek,
    /// Our decoder first found seek points, by speculative decoding.
    Speculative,
    /// libjpeg-turbo decoded it.
    Turbo,
}

/// The scan in hand, and what it takes to decode it.
struct Scan {
    kernels: Kernels,
    bits: Bits,
    lanes: Box<Lanes>,
    /// The seek points, in order from the first MCU.
    points: Vec<Point>,
}

impl Scan {
    /// Takes in a scan with its stored seek points, or else searches for some. With stored ones, `reach` says how many
    /// of its bits are needed.
    fn take_in(
        &mut self,
        (jpeg, seek_points): (&Jpeg, Option<&[u8]>),
        frame: &Frame,
        reach: impl FnOnce(&Self) -> usize,
    ) -> Option<Route> {
        match seek_points.and_then(|stored| points::load(jpeg.file(), stored, frame.mcus, &mut self.points)) {
            Some(()) => self.bits.fill(frame.scan, reach(self)).map(|()| Route::Seek),
            None => self.search_seek_points(frame, self.lanes.capacity()).map(|()| Route::Speculative),
        }
    }
}

/// One thread's scratch space, which is reused from picture to picture.
pub struct Decoder {
    scan: Scan,
    planes: Vec<u8>,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new(Kernels::fastest())
    }
}

impl Decoder {
    /// The sizes of files that can have seek points. Smaller ones cannot afford them, and larger ones have more
    /// bits than a point can number.
    pub const SEEKABLE_SIZES: std::ops::Range<u64> = 1 << 10..32 << 20;

    /// Returns a decoder that runs these kernels.
    pub fn new(kernels: Kernels) -> Self {
        let scan = Scan { kernels, bits: Bits::default(), lanes: Box::default(), points: Vec::new() };
        Self { scan, planes: Vec::new() }
    }

    /// Returns about how much memory it has grown to.
    pub fn scratch_bytes(&self) -> usize {
        self.planes.len() + self.scan.bits.padded().len()
    }

    /// Returns the stored form of a file's seek points, or `None` if it is no sound baseline JPEG of a seekable size.
    pub fn seek_points(&mut self, file: &[u8]) -> Option<Vec<u8>> {
        let jpeg = Jpeg::new(file).ok().filter(|_| Self::SEEKABLE_SIZES.contains(&(file.len() as u64)))?;
        let frame = self.prepare(&jpeg)?;
        let spacing = points::spacing(file.len(), frame.mcus);
        self.scan.search_seek_points(&frame, 1)?;
        points::store(file, spacing, self.scan.points.iter().copied().step_by(spacing))
    }

    /// Returns the stored form of the seek points that it found for `file`, which it has just decoded by
    /// [`Route::Speculative`]. They take at most 1/32 of the file's size.
    pub fn found_seek_points(&self, file: &[u8]) -> Option<Vec<u8>> {
        Self::SEEKABLE_SIZES
            .contains(&(file.len() as u64))
            .then(|| points::store_uneven(file, &self.scan.points))?
    }

    /// As [`Jpeg::decode`], with the same pixels or error. Seek points of another file are passed over.
    pub fn decode(
        &mut self,
        (jpeg, seek_points): (Jpeg, Option<&[u8]>),
        wanted: Rect,
        preferred: Format,
        pixels: &mut Vec<u8>,
    ) -> Result<(Region, Route), Error> {
        jpeg.check(wanted)?;
        match self.attempt((&jpeg, seek_points), wanted, preferred, pixels) {
            Some(decoded) => Ok(decoded),
            None => Ok((jpeg.decode(wanted, preferred, pixels)?, Route::Turbo)),
        }
    }

    fn prepare<'a>(&mut self, jpeg: &'a Jpeg) -> Option<Frame<'a>> {
        jpeg.frame().filter(|frame| self.scan.lanes.prepare(frame).is_some())
    }

    fn attempt(
        &mut self,
        (jpeg, seek_points): (&Jpeg, Option<&[u8]>),
        wanted: Rect,
        preferred: Format,
        pixels: &mut Vec<u8>,
    ) -> Option<(Region, Route)> {
        let (frame, scan) = (self.prepare(jpeg)?, &mut self.scan);
        let layout = Layout::new(&frame, wanted, preferred);
        let route = scan.take_in((jpeg, seek_points), &frame, |scan| scan.reach(&frame, &layout))?;
        Some((self.rectangle(&frame, &layout, pixels)?, route))
    }

    /// Decodes a rectangle of the scan in hand, whose seek points are known.
    fn rectangle(&mut self, frame: &Frame, layout: &Layout, pixels: &mut Vec<u8>) -> Option<Region> {
        crate::grow(&mut self.planes, layout.len()).ok()?;
        self.scan.crop(frame, layout, &mut self.planes)?;
        layout.to_pixels(self.scan.kernels, frame, &mut self.planes, pixels)
    }
}
