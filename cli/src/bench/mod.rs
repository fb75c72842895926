//! `bench`: runs a standard workload on a source, once for each thread count.

mod measure;
mod process;
mod report;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use tarfeed::augment::Timm;
use tarfeed::internal::PICTURE_FIELDS;
use tarfeed::{
    Bytes, Crop, DType, Dataset, Image, Int, Interpolation, Loader, LoaderBuilder, Shard, Shuffle,
};
use tarfeed_gpu::Gpu;

use crate::source::SourceArguments;
use crate::terminal::{usage, write_json};

const SIZE: u32 = 224;
const EVAL_RESIZE: u32 = 256;
const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
/// How many samples from all over the data are looked at. The fields that they share are taken to be in every one.
const SURVEYED_SAMPLES: u64 = 1000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) source: SourceArguments,
    #[command(flatten)]
    pub(crate) options: Options,
}

#[derive(clap::Args, Clone)]
pub(crate) struct Options {
    /// What to do with each sample
    #[arg(long, value_enum, default_value = "train")]
    workload: Workload,
    /// Thread counts to try, such as 1,2,4 [default: all usable CPUs]
    #[arg(long, value_delimiter = ',', value_name = "N,...")]
    threads: Vec<usize>,
    /// Samples in a batch
    #[arg(long, default_value_t = 128, value_name = "N")]
    batch_size: usize,
    /// How long to measure each thread count
    #[arg(long, default_value = "5", value_parser = parse_seconds)]
    seconds: Duration,
    /// Drop plain local shards from the page cache first, and read no sample twice
    #[arg(long)]
    cold: bool,
    /// cpu, cuda, cuda:N or auto. On a GPU, images are also normalised to float16
    #[arg(long, default_value = "cpu", default_value_if("decode", "gpu", "cuda"), value_parser = parse_device)]
    device: Device,
    /// Where JPEGs are decoded. With gpu, the default device is cuda
    #[arg(long, value_enum, default_value = "cpu")]
    decode: Decode,
    /// The field to load [default: the picture, or for raw every field]
    #[arg(long, value_name = "NAME")]
    field: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Workload {
    /// Shuffle, decode, random resized crop to 224, flip
    Train,
    /// As train, but bicubic, and then timm's RandAugment (rand-m9-mstd0.5-inc1)
    Augment,
    /// Decode, shorter side to 256, centre crop to 224
    Eval,
    /// Copy out the stored bytes, in order
    Raw,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Decode {
    Cpu,
    Gpu,
}

#[derive(Clone, Copy)]
enum Device {
    Cpu,
    Cuda(usize),
    Auto,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.001 to 86400")
}

fn parse_device(text: &str) -> Result<Device, &'static str> {
    match text {
        "cpu" => Ok(Device::Cpu),
        "auto" => Ok(Device::Auto),
        "cuda" => Ok(Device::Cuda(0)),
        _ => (text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok()))
            .map(Device::Cuda)
            .ok_or("use cpu, cuda, cuda:N or auto"),
    }
}

pub(crate) fn run(Arguments { source, options }: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let open = if options.decode == Decode::Gpu { Gpu::with_decoding } else { Gpu::new };
    let gpu = match options.device {
        Device::Cuda(ordinal) => Some(open(ordinal)?),
        Device::Auto if tarfeed_gpu::is_present()? => Some(open(0)?),
        Device::Cpu if options.decode == Decode::Gpu => {
            return Err(usage(
                "--decode gpu needs a GPU".into(),
                "give --device cuda, or leave --device out",
            ));
        }
        Device::Cpu | Device::Auto => None,
    };
    let started = Instant::now();
    let data = source.open()?;
    let opening = started.elapsed();

    let mut builder =
        workload(&data, options, gpu.is_some())?.epochs(if options.cold { 1 } else { u64::MAX });
    if let Some(gpu) = &gpu {
        builder = builder.memory(gpu.clone());
    }
    let builders: Vec<_> = match &options.threads[..] {
        [] => vec![builder],
        counts => counts.iter().map(|&threads| builder.clone().threads(threads)).collect(),
    };
    let loaders = builders.into_iter().map(LoaderBuilder::build).collect::<tarfeed::Result<Vec<_>>>()?;
    let mut runs = Vec::new();
    for loader in loaders {
        if options.cold {
            let mut local =
                data.sources().into_iter().filter(|name| !tarfeed::internal::is_url(&name.to_string_lossy()));
            local.try_for_each(process::drop_from_page_cache)?;
        }
        runs.push(measure::measure(loader, gpu.as_deref(), options.seconds, options.cold)?);
    }

    let batch_bytes = options.batch_size * (SIZE * SIZE * 3) as usize;
    let gpu = gpu.map(|gpu| anyhow::Ok((gpu.name()?, gpu.measure_copy_rate(batch_bytes)?))).transpose()?;
    let bytes = data.shards()?.map(Shard::size).sum();
    let report = report::Report { options, data: &data, bytes, opening, gpu, runs };
    if json { write_json(out, &report.json()) } else { Ok(report.write(out)?) }
}

fn workload(data: &Dataset, options: &Options, on_gpu: bool) -> Result<LoaderBuilder> {
    let step = (data.len().unwrap_or(0) / SURVEYED_SAMPLES).max(1) as usize;
    let surveyed = data.shards()?.flat_map(Shard::listing).step_by(step);
    let surveyed: Vec<Vec<&str>> =
        surveyed.map(|(_, fields)| fields.map(|(name, _)| name).collect()).collect();
    let mut shared = surveyed.first().cloned().unwrap_or_default();
    shared.retain(|name| surveyed.iter().all(|names| names.contains(name)));
    let is_picture = |name: &&str| PICTURE_FIELDS.split(';').any(|field| field == *name);
    let has_pictures = surveyed.iter().flatten().any(is_picture);

    let mut builder = Loader::builder(data.clone(), options.batch_size);
    let source = options.field.as_deref().unwrap_or(PICTURE_FIELDS);
    if options.workload == Workload::Raw {
        if options.field.is_some() || has_pictures {
            builder = builder.field("main", Bytes::new(source));
        }
        shared.retain(|name| options.field.is_none() && !is_picture(name));
        return Ok(shared
            .iter()
            .fold(builder, |builder, name| builder.field(format!(".{name}"), Bytes::new(name))));
    }
    if options.field.is_none() && !has_pictures && !data.is_empty() {
        let cause = format!("the samples have no {source} field, only {shared:?}");
        return Err(usage(cause, "name the picture with --field, or use --workload raw"));
    }

    let mut image = Image::new(SIZE).source(source);
    if on_gpu {
        image = image.dtype(DType::F16).mean(IMAGENET_MEAN).std(IMAGENET_STD);
    }
    if shared.contains(&"cls") {
        builder = builder.field("label", Int::new("cls"));
    }
    Ok(match options.workload {
        Workload::Train => builder.field("image", image.crop(Crop::Random).flip(true)).shuffle(Shuffle::Auto),
        Workload::Augment => {
            let interpolation = Interpolation::Bicubic;
            let policy = Timm { interpolation, .."rand-m9-mstd0.5-inc1".parse()? };
            let image = image.crop(Crop::Random).flip(true).interpolation(interpolation).augment(policy);
            builder.field("image", image).shuffle(Shuffle::Auto)
        }
        _ => builder.field("image", image.resize(EVAL_RESIZE)),
    })
}
