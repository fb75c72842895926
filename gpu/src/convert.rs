//! Finishes images as they are delivered, with the kernels of `kernels/convert.cu`.

use std::sync::Arc;

use tarfeed::Result;
use tarfeed::memory::{Conversion, Erasure, Filling, Overlay};
use zerocopy::{Immutable, IntoBytes};

use crate::context::{Context, Kernel, MAX_GRID_HEIGHT, Module, Outcome, module};
use crate::driver::{Driver, Handle};
use crate::heap::{Heap, Mirror, with_room};

const MODULE: Module = module!("convert");
const THREADS: u32 = 256;
/// The thread blocks that share one erased rectangle.
const BLOCKS_FOR_A_PATCH: usize = 8;

/// The shape of a finished image.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Form {
    pixels: u32,
    width: u32,
    channels: u32,
    is_planar: u32,
}

/// A rectangle to be erased.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Patch {
    seed: u64,
    /// The image's number in the batch.
    image: u32,
    /// How many of the patches that follow are of the same image.
    later: u32,
    is_noise: u32,
    /// The bits of each channel's element, if it is not noise.
    elements: [u32; 3],
    rect: [u32; 4],
}

/// The kernels for elements of 1, 2 and 4 bytes: one that converts, and one that erases.
#[derive(Clone, Copy)]
pub(crate) struct Kernels([[Kernel; 2]; 3]);

impl Kernels {
    pub(crate) fn load(context: &Context) -> Result<Self> {
        let kernel = |name: &str, size: u32| context.kernel(MODULE, &format!("{name}_{size}"), THREADS);
        let pair = |size| Ok::<_, tarfeed::Error>([kernel("convert", size)?, kernel("erase", size)?]);
        Ok(Self([pair(1)?, pair(2)?, pair(4)?]))
    }
}

/// One conversion, with its tables on the device.
pub(crate) struct Converter {
    kernels: [Kernel; 2],
    form: Form,
    /// The bytes of a finished image.
    image_bytes: usize,
    /// The address of the table of elements, and of the table of noise.
    tables: [u64; 2],
}

/// What overwrites some images of one batch. Patches come first in its memory, and then finished images.
#[derive(Default)]
pub(crate) struct Overlays {
    memory: Option<Mirror>,
    patches: usize,
    /// The numbers of the finished images.
    finished: Vec<usize>,
    len: usize,
}

impl Converter {
    /// Queues the copying of the tables on the heap's stream.
    pub(crate) fn new(heap: &Arc<Heap>, Kernels(kernels): Kernels, conversion: &Conversion) -> Result<Self> {
        let Conversion { pixels, width, channels, planar, element_size, ref table, ref noise, .. } =
            *conversion;
        let (mut tables, copied) = (heap.mirror(table.len() + noise.len())?, heap.event()?);
        tables.bytes_mut().copy_from_slice(&[&table[..], noise].concat());
        // SAFETY: the bytes are never written again.
        heap.run("copy a table to the GPU", |driver, stream| unsafe {
            tables.upload(driver, 0..tables.len(), stream)?;
            copied.record(driver, stream)
        })?;
        Ok(Self {
            kernels: kernels[element_size.ilog2() as usize],
            form: Form {
                pixels: pixels as u32,
                width: width as u32,
                channels: channels as u32,
                is_planar: planar.into(),
            },
            image_bytes: pixels * channels * element_size,
            tables: [tables.address, tables.address + table.len() as u64],
        })
    }

    /// Queues the making of finished images from `values` interleaved bytes.
    ///
    /// # Safety
    /// The context must be current. `source` and `result` must hold those images before and after conversion, and the
    /// overlays must be theirs. All must stay until `stream` has got this far.
    pub(crate) unsafe fn launch(
        &self,
        driver: &Driver,
        (source, values): (u64, usize),
        overlays: &Overlays,
        result: u64,
        stream: Handle,
    ) -> Outcome {
        let Self { kernels: [convert, erase], ref form, image_bytes, tables: [table, noise] } = *self;
        let images = values / (form.pixels as usize * form.channels as usize);
        let (grid, count) =
            ((convert.blocks_for(form.pixels as usize), images.min(MAX_GRID_HEIGHT)), images as u32);
        let patches = overlays.memory.as_ref().map_or(0, |memory| memory.address);
        // SAFETY: the arguments are the kernels', and the caller vouches for the memory.
        unsafe {
            let arguments =
                [source.as_bytes(), result.as_bytes(), table.as_bytes(), form.as_bytes(), count.as_bytes()];
            convert.launch(driver, grid, stream, arguments)?;
            if overlays.patches > 0 {
                let arguments = [patches.as_bytes(), result.as_bytes(), noise.as_bytes(), form.as_bytes()];
                erase.launch(driver, (overlays.patches, BLOCKS_FOR_A_PATCH), stream, arguments)?;
            }
            let sources = (patches + (overlays.patches * size_of::<Patch>()) as u64..).step_by(image_bytes);
            overlays.finished.iter().zip(sources).try_for_each(|(image, from)| {
                (driver.cuMemcpyDtoDAsync_v2)(
                    result + (image * image_bytes) as u64,
                    from,
                    image_bytes,
                    stream,
                )
                .ok()
            })
        }
    }
}

impl Overlays {
    pub(crate) fn clear(&mut self) {
        *self = Self { memory: self.memory.take(), ..Self::default() };
    }

    /// Writes overlays into pinned memory, which no copy may still be reading.
    pub(crate) fn set(&mut self, heap: &Arc<Heap>, overlays: &[(usize, Overlay)]) -> Result<()> {
        let (mut patches, mut finished) = (Vec::new(), Vec::new());
        for of_one_image in overlays.chunk_by(|one, other| one.0 == other.0) {
            for (later, (image, overlay)) in (0..of_one_image.len() as u32).rev().zip(of_one_image) {
                match overlay {
                    Overlay::Erase(erasure) => patches.push(Patch::new(erasure, *image as u32, later)),
                    Overlay::Finished(elements) => finished.push((*image, &elements[..])),
                }
            }
        }
        let parts = [patches.as_bytes()].into_iter().chain(finished.iter().map(|&(_, elements)| elements));
        self.len = parts.clone().map(<[u8]>::len).sum();
        let (bytes, mut written) = (with_room(&mut self.memory, heap, self.len)?.bytes_mut(), 0);
        for part in parts {
            bytes[written..][..part.len()].copy_from_slice(part);
            written += part.len();
        }
        (self.patches, self.finished) = (patches.len(), finished.iter().map(|&(image, _)| image).collect());
        Ok(())
    }

    /// Queues their copy to the device.
    ///
    /// # Safety
    /// As for [`Mirror::upload`].
    pub(crate) unsafe fn upload(&self, driver: &Driver, stream: Handle) -> Outcome {
        let memory = self.memory.as_ref().filter(|_| self.len > 0);
        // SAFETY: the caller's promise is the same.
        memory.map_or(Ok(()), |memory| unsafe { memory.upload(driver, 0..self.len, stream) })
    }
}

impl Patch {
    fn new(Erasure { rect, filling }: &Erasure, image: u32, later: u32) -> Self {
        let (seed, is_noise, elements) = match *filling {
            Filling::Constant(elements) => (0, 0, elements),
            Filling::Noise(seed) => (seed, 1, [0; 3]),
        };
        Self { seed, image, later, is_noise, elements, rect: (*rect).into() }
    }
}
