//! `preview`: a contact sheet of a loader's first batch, with keys and labels.

mod sheet;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ArgAction, ValueEnum};
use serde_json::json;
use sheet::Sheet;
use tarfeed::augment::{Step, Timm};
use tarfeed::internal::{PICTURE_FIELDS, decoded, encoded};
use tarfeed::{Array, Crop, DType, Image, Layout, Loader, Sample, Shuffle, Value};

use crate::source::SourceArguments;
use crate::terminal::{usage, write_json};

const MAX_PIXELS: u128 = 1 << 27;
const USUAL_LABELS: &str = "cls;txt;text;cls2;transcript";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: SourceArguments,
    /// The PNG file to write
    #[arg(short, long, default_value = "preview.png", value_name = "FILE")]
    output: PathBuf,
    /// Samples to show
    #[arg(short = 'n', long = "limit", default_value_t = 18, value_name = "N")]
    batch_size: u16,
    /// The side of each picture
    #[arg(long, default_value_t = 224, value_name = "PIXELS")]
    size: u16,
    /// Which part of each picture to keep
    #[arg(long, value_enum, default_value = "center")]
    crop: CropName,
    /// The shorter side before a centre crop or a shift [default: the size]
    #[arg(long, value_name = "PIXELS")]
    resize: Option<u32>,
    /// Mirror half of the pictures
    #[arg(long)]
    flip: bool,
    /// A step after the crop, such as RandAugment, rand-m9-mstd0.5-inc1 or 'RandomRotation={"degrees":[-30,30]}'
    #[arg(long, value_name = "STEP", value_parser = parse_step)]
    augment: Vec<Step>,
    /// Pictures to show of each sample
    #[arg(long, default_value_t = 1, value_name = "N")]
    views: u16,
    /// Turn pictures upright by their EXIF orientation
    #[arg(long, action = ArgAction::Set, default_value_t = true, num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_name = "BOOL")]
    exif: bool,
    /// Take samples from all over the data
    #[arg(long)]
    shuffle: bool,
    /// Decides the order and the crops
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The picture's field
    #[arg(long, default_value = PICTURE_FIELDS, value_name = "NAME")]
    field: String,
    /// The label's field, and perhaps a path inside it, as in json:caption [default: cls or txt]
    #[arg(long, value_name = "NAME[:PATH]")]
    label: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum CropName {
    Center,
    Random,
    None,
    Shift,
    Letterbox,
}

fn parse_step(text: &str) -> tarfeed::Result<Step> {
    let (name, settings) = text.split_once('=').unwrap_or((text, "{}"));
    if text.starts_with("rand") {
        text.parse::<Timm>().map(Step::from)
    } else {
        Step::from_json(name, settings)
    }
}

pub(crate) fn run(arguments: &Arguments, json: bool, out: &mut impl Write) -> Result<()> {
    let &Arguments { ref output, batch_size, size, views, .. } = arguments;
    if u128::from(batch_size) * u128::from(views) * u128::from(size).pow(2) > MAX_PIXELS {
        return Err(usage(
            "the sheet would have more than 134 million pixels".into(),
            "show fewer or smaller pictures",
        ));
    }
    if !output.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("png")) {
        return Err(usage(
            format!("the sheet is a PNG, and is to be named {output:?}"),
            "end the name in .png",
        ));
    }
    let crop = match arguments.crop {
        CropName::Center => Crop::Center,
        CropName::Random => Crop::Random,
        CropName::None => Crop::None,
        CropName::Shift => Crop::Shift,
        CropName::Letterbox => Crop::Letterbox,
    };
    let image = Image::new(u32::from(size))
        .source(&arguments.field)
        .crop(crop)
        .flip(arguments.flip)
        .views(views.into())
        .exif(arguments.exif);
    let image = arguments.augment.iter().cloned().fold(image, Image::augment);
    let mut loader = Loader::builder(arguments.source.open_with(|options| options)?, batch_size.into())
        .field("image", arguments.resize.into_iter().fold(image.layout(Layout::Hwc), Image::resize))
        .whole_samples(true)
        .shuffle(if arguments.shuffle { Shuffle::Auto } else { Shuffle::Off })
        .seed(arguments.seed)
        .steps(1)
        .epochs(1)
        .build()?;
    let batch = loader.next_batch()?.context("the source gave no batch")?;

    let keys: Vec<_> = batch.keys.iter().map(|key| key.to_string_lossy()).collect();
    let wanted = arguments.label.as_deref();
    let labels = batch
        .samples
        .iter()
        .map(|sample| label(sample, wanted.unwrap_or(USUAL_LABELS)))
        .collect::<Result<Vec<_>>>()?;
    if let (Some(wanted), true) = (wanted, labels.iter().all(Option::is_none)) {
        return Err(usage(
            format!("no sample of the batch has the label {wanted:?}"),
            "`tarfeed ls` shows their fields",
        ));
    }
    let mut sheet = Sheet::new(batch.len() * usize::from(views), size.into());
    let pictures =
        batch.array("image")?.as_slice::<u8>()?.as_chunks().0.chunks_exact(usize::from(size).pow(2));
    for (number, picture) in pictures.enumerate() {
        let sample = number / usize::from(views);
        sheet.draw(number, picture, &keys[sample], labels[sample].as_deref().unwrap_or_default());
    }
    let shape = [sheet.pixels.len() / sheet.width, sheet.width, 3];
    let png = encoded("png", &Array::new(DType::U8, shape, sheet.pixels.into_flattened())?.into())?;
    png.read(|png| std::fs::write(output, png))?
        .with_context(|| format!("cannot write {output:?}; name another file with --output"))?;
    if json {
        return write_json(out, &json!({"output": output.to_string_lossy(), "keys": keys, "labels": labels}));
    }
    Ok(writeln!(out, "wrote {} pictures to {output:?}", batch.len() * usize::from(views))?)
}

fn label(sample: &Sample, wanted: &str) -> Result<Option<String>> {
    let (names, path) = wanted.split_once(':').unwrap_or((wanted, ""));
    let Some((name, stored)) =
        names.split(';').find_map(|name| Some((name, sample.get(&name.to_lowercase())?)))
    else {
        return Ok(None);
    };
    // What cannot be decoded is shown as it is stored, which is the better clue.
    let root = decoded(name, stored).unwrap_or_else(|_| stored.clone());
    let found = path.split('.').filter(|part| !part.is_empty()).try_fold(&root, Value::get);
    let text = found.map(|value| match value {
        Value::Text(text) => Ok(text.to_string()),
        Value::Bytes(bytes) => bytes.read(|bytes| String::from_utf8_lossy(bytes).into_owned()),
        other => encoded("json", other)
            .and_then(|json| json.read(|json| String::from_utf8_lossy(json).into_owned())),
    });
    Ok(text.transpose()?.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")))
}
