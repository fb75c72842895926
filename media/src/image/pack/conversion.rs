//! The table that turns bytes into an image's final elements, on the CPU or on a device.

/// Turns an image's interleaved bytes into its final elements and layout.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conversion {
    /// Pixels in an image.
    pub pixels: usize,
    /// Values in a pixel.
    pub channels: usize,
    /// Whether the result holds one channel after another.
    pub planar: bool,
    /// Bytes in an element of the result.
    pub element_size: usize,
    /// The 256 elements that each channel's bytes become. Every device uses this same table,
    /// which is why they agree to the bit.
    pub table: Vec<u8>,
    /// A faster way to the same elements.
    #[cfg(target_arch = "x86_64")]
    pub(crate) formula: Option<super::Formula>,
}

impl Conversion {
    /// Converts some images on the CPU.
    pub fn apply(&self, bytes: &[u8], result: &mut [u8]) {
        let values = self.pixels * self.channels;
        for (at, element) in result.chunks_exact_mut(self.element_size).enumerate() {
            let (bytes, at) = (&bytes[at - at % values..], at % values);
            let (pixel, channel) = if self.planar {
                (at % self.pixels, at / self.pixels)
            } else {
                (at / self.channels, at % self.channels)
            };
            let entry = channel * 256 + usize::from(bytes[pixel * self.channels + channel]);
            element.copy_from_slice(&self.table[entry * self.element_size..][..self.element_size]);
        }
    }
}
