//! Launches the five decoding kernels on some pictures that share the scratch space.

use tarfeed::Result;
use zerocopy::IntoBytes;

use super::encode::Summary;
use super::records::{ImageJob, PictureJob};
use crate::context::{Context, Kernel, MAX_GRID_HEIGHT, Module, Outcome, module};
use crate::driver::{Driver, Handle};

const RESIZE: Module = module!("resize");
/// The pixels that a thread of `make_pixels` makes at once.
const PIXELS_AT_ONCE: usize = 8;
/// The most blocks of `make_pixels` for one picture. Every picture gets as many, and small ones leave them idle.
const MAX_PIXEL_BLOCKS: usize = 32;
/// The rows that a block of `resize` makes.
const ROWS_AT_ONCE: usize = 4;

/// The decoding kernels, in the order in which they run.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    decode_blocks: Kernel,
    make_pixels: Kernel,
    make_weights: Kernel,
    resize: Kernel,
    augment: Kernel,
}

impl Kernels {
    pub(crate) fn load(context: &Context) -> Result<Self> {
        Ok(Self {
            decode_blocks: context.kernel(module!("blocks"), "decode_blocks", 64)?,
            make_pixels: context.kernel(module!("colour"), "make_pixels", 256)?,
            make_weights: context.kernel(RESIZE, "make_weights", 128)?,
            resize: context.kernel(RESIZE, "resize", 32 * ROWS_AT_ONCE as u32)?,
            augment: context.kernel(module!("augment"), "augment", 512)?,
        })
    }
}

/// The pictures of one launch of each kernel: how many there are, and the most that any has of each thing.
#[derive(Default)]
pub(super) struct Wave {
    pictures: usize,
    images: usize,
    scratch: usize,
    segments: usize,
    pixels: usize,
    height: usize,
    has_ops: bool,
}

impl Wave {
    pub(super) fn has_room_for(&self, picture: &Summary, scratch: usize) -> bool {
        self.scratch + picture.scratch <= scratch && self.images + picture.images.len() <= MAX_GRID_HEIGHT
    }

    /// Adds a picture, and returns where its scratch space begins.
    pub(super) fn add(&mut self, picture: &Summary) -> usize {
        (self.pictures, self.images) = (self.pictures + 1, self.images + picture.images.len());
        (self.segments, self.pixels) = (self.segments.max(picture.segments), self.pixels.max(picture.pixels));
        for image in &picture.images {
            (self.height, self.has_ops) = (self.height.max(image.height), self.has_ops || image.has_ops);
        }
        self.scratch += picture.scratch;
        self.scratch - picture.scratch
    }

    /// Queues the kernels, and moves the addresses of its first picture job and image job on to the next wave's.
    ///
    /// # Safety
    /// As for [`Kernel::launch`].
    pub(super) unsafe fn launch(
        &self,
        driver: &Driver,
        kernels: &Kernels,
        jobs: &mut [u64; 2],
        stream: Handle,
    ) -> Outcome {
        let (&Kernels { decode_blocks, make_pixels, make_weights, resize, augment }, [pictures, images]) =
            (kernels, *jobs);
        let pixel_blocks = make_pixels.blocks_for(self.pixels / PIXELS_AT_ONCE).min(MAX_PIXEL_BLOCKS);
        let launches = [
            (decode_blocks, (decode_blocks.blocks_for(self.segments), self.pictures), pictures),
            (make_pixels, (pixel_blocks, self.pictures), pictures),
            (make_weights, (2, self.images), images),
            (resize, (self.height.div_ceil(ROWS_AT_ONCE), self.images), images),
            (augment, (usize::from(self.has_ops), self.images), images),
        ];
        for (kernel, grid, jobs) in launches.into_iter().filter(|(_, (across, _), _)| *across > 0) {
            // SAFETY: each kernel takes the address of its jobs, and the caller vouches for those.
            unsafe { kernel.launch(driver, grid, stream, [jobs.as_bytes()]) }?;
        }
        jobs[0] += (self.pictures * size_of::<PictureJob>()) as u64;
        jobs[1] += (self.images * size_of::<ImageJob>()) as u64;
        Ok(())
    }
}
