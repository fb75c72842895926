//! The table that turns bytes into an image's final elements, on the CPU or on a device.

/// Turns an image's interleaved bytes into its final elements and layout.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Conversion {
    /// Pixels in an image.
    pub pixels: usize,
    /// Pixels in a row.
    pub width: usize,
    /// Values in a pixel.
    pub channels: usize,
    /// Whether the result holds one channel after another.
    pub planar: bool,
    /// Bytes in an element of the result.
    pub element_size: usize,
    /// The 256 elements that each channel's bytes become. Every device uses this same table,
    /// which is why they agree to the bit.
    pub table: Vec<u8>,
    /// The equally likely elements that a device erases with. It is empty if none does.
    pub noise: Vec<u8>,
    /// A faster way to the same elements.
    #[cfg(target_arch = "x86_64")]
    pub(crate) formula: Option<super::Formula>,
}
