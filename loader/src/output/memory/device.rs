//! What workers leave for a device to do.

use std::any::Any;

use tarfeed_base::error::Result;
use tarfeed_base::value::array::Buffer;
use tarfeed_media::image::Erasure;
use tarfeed_media::image::device::DevicePicture;

/// Decodes pictures on a device, straight into the buffers of its [`BatchMemory`](super::BatchMemory).
pub trait DeviceDecoder: Send + Sync {
    /// Copies what the device will need of a picture, or returns `None` if the CPU is to decode it. Workers call this.
    fn stage(&self, picture: &DevicePicture) -> Result<Option<Box<dyn Any + Send + Sync>>>;

    /// Makes the images of a batch's pictures in its `buffers`, and waits for that. Returns the numbers of those in
    /// `rows` that it cannot vouch for. Another call for the same buffers takes the place of this one.
    fn decode(&self, rows: &[DeviceRow], buffers: &mut [Box<dyn Buffer>]) -> Result<Vec<usize>>;
}

/// One row of a finished batch: its pictures that wait for the device, of which there may be none.
pub type DeviceRow<'a> = &'a [StagedPicture];

/// A picture that waits for the device.
pub struct StagedPicture {
    /// What [`DeviceDecoder::stage`] gave.
    pub record: Box<dyn Any + Send + Sync>,
    /// Where each of its images goes.
    pub slots: Vec<ImageSlot>,
}

/// The place of one image in a sample's rows.
#[derive(Clone, Copy)]
pub struct ImageSlot {
    /// The number of the batch's array.
    pub array: usize,
    /// The number of the image among the row's views.
    pub view: usize,
}

/// What overwrites an image, or a part of it, after a device has converted its bytes.
pub enum Overlay {
    /// A rectangle is erased.
    Erase(Erasure),
    /// These are the finished elements of a picture of 16 bits, which bytes cannot hold.
    Finished(Vec<u8>),
}
