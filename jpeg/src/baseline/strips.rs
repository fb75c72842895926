//! Decodes one picture a rectangle at a time, so that a huge one is never whole in memory.

use super::planes::Layout;
use super::{Decoder, Route};
use crate::frame::Frame;
use crate::{Format, Jpeg, Rect, Region};

/// A picture whose scan has been read once, after which each rectangle costs only the blocks under it.
pub struct Strips<'a> {
    decoder: &'a mut Decoder,
    jpeg: &'a Jpeg<'a>,
    frame: Frame<'a>,
    /// Where its seek points came from.
    pub route: Route,
}

impl Decoder {
    /// Returns the means to decode a picture in parts, or `None` if it has to go through [`Decoder::decode`].
    pub fn strips<'a>(&'a mut self, jpeg: &'a Jpeg<'a>, seek_points: Option<&[u8]>) -> Option<Strips<'a>> {
        let frame = self.prepare(jpeg)?;
        let route = self.scan.take_in((jpeg, seek_points), &frame, |_| usize::MAX)?;
        Some(Strips { decoder: self, jpeg, frame, route })
    }
}

impl Strips<'_> {
    /// Decodes a region that contains `wanted`, with the pixels of [`Decoder::decode`]. It returns `None` where that
    /// would ask libjpeg-turbo.
    pub fn decode(&mut self, wanted: Rect, preferred: Format, pixels: &mut Vec<u8>) -> Option<Region> {
        self.jpeg.check(wanted).ok()?;
        self.decoder.rectangle(&self.frame, &Layout::new(&self.frame, wanted, preferred), pixels)
    }
}
