//! Decodes a few made-up photos both ways before a device is trusted. A driver compiles the kernels for itself, so no
//! test elsewhere can vouch for them.

use std::sync::Arc;

use tarfeed::augment::{ColorJitter, ErasingValue, GaussianBlur, RandomErasing, Timm};
use tarfeed::memory::BatchMemory;
use tarfeed::{
    Column, Crop, DType, Error, ErrorKind, Image, Interpolation, Loader, Result, Sample, Value, from_rows,
};
use tarfeed_jpeg::{Encoding, Subsampling};

use crate::context::Context;
use crate::receiver::Receiver;

const SUBSAMPLINGS: [Subsampling; 4] =
    [Subsampling::S444, Subsampling::S422, Subsampling::S420, Subsampling::Gray];
/// Each subsampling comes with restart markers and without.
const PHOTOS: usize = 2 * SUBSAMPLINGS.len();
const PHOTO_SIZE: (u32, u32) = (75, 53);

pub(crate) fn run(context: &'static Context, gpu: Arc<dyn BatchMemory>) -> Result<()> {
    let (factors, interpolation) = ((0.6, 1.4), Interpolation::Random);
    let augmented = Image::new((17, 22))
        .crop(Crop::Random)
        .interpolation(interpolation)
        .dtype(DType::F16)
        .augment(Timm { interpolation, .."rand-m9-n8".parse()? })
        .augment(ColorJitter {
            brightness: factors,
            contrast: factors,
            saturation: factors,
            hue: (-0.2, 0.2),
        })
        .augment(GaussianBlur { kernel_size: (5, 3), sigma: (0.3, 1.0) })
        .augment(RandomErasing { value: ErasingValue::Random, ..RandomErasing::default() });
    let builder = Loader::builder(from_rows(PHOTOS as u64, photo), PHOTOS)
        .field("resized", Image::new((35, 41)).crop(Crop::Letterbox).flip(true))
        .field("augmented", augmented)
        .epochs(1)
        .threads(1);
    let (mut on_cpu, mut on_gpu) = (builder.clone().build()?, builder.memory(gpu).build()?);
    let (expected, got) =
        on_cpu.read(None)?.zip(on_gpu.read(None)?).ok_or_else(|| Error::internal("no batch"))?;

    let mut wrong = (on_gpu.stats().gpu_share < 1.0).then(|| "sound photos were handed back".to_owned());
    for (name, column) in got.columns {
        if let Column::Array(array) = column
            && Some(&Receiver::new(context)?.read_back(array)?[..]) != expected.array(&name)?.bytes()
        {
            wrong.get_or_insert(format!("{name} images differ"));
        }
    }
    let Some(wrong) = wrong else { return Ok(()) };
    Err(Error::new(
        ErrorKind::Device,
        format!("the GPU ({}) does not decode test photos as the CPU does: {wrong}", context.device_name()?),
        "use decode=\"cpu\", and report this with the output of nvidia-smi",
    ))
}

fn photo(number: u64) -> Result<Sample> {
    let (number, (width, height)) = (number as u32, PHOTO_SIZE);
    let value = |at: u32| {
        let (x, y, channel) = (at / 3 % width, at / 3 / width, at % 3);
        (x * (channel + 1) + y * (number + 2) + x * y * (x + channel) % 61) as u8
    };
    let encoding = Encoding {
        subsampling: SUBSAMPLINGS[number as usize / 2],
        restart_interval: 3 * (number % 2) as u16,
        ..Encoding::default()
    };
    let pixels: Vec<u8> = (0..3 * width * height).map(value).collect();
    let file = tarfeed_jpeg::encode(&pixels, width as u16, height as u16, encoding)
        .map_err(|error| Error::internal(error.to_string()))?;
    Ok(Sample::new(number.to_string()).with("jpg", Value::Bytes(file.into())))
}
