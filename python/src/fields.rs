//! The Python specs as the loader's fields.

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tarfeed::internal::Video;
use tarfeed::{
    ArrayField, Audio, BoxFormat, Boxes, Bytes, Crop, DType, Duration, Float, Image, Int, Json, Layout, Mode,
    Shape, Size, Start, Text, Value,
};

use crate::augment::Step;
use crate::errors::to_python;
use crate::names::{choose, interpolation};
use crate::values;
use crate::video::PyAv;

const STARTS: [(&str, Start); 3] =
    [("start", Start::Beginning), ("center", Start::Center), ("random", Start::Random)];

#[pyclass(frozen, module = "tarfeed._native")]
pub(crate) struct Field(pub(crate) tarfeed::Field);

#[derive(FromPyObject)]
enum Number {
    Whole(i64),
    Real(f64),
}

#[derive(FromPyObject)]
enum Sides {
    One(u32),
    Two(u32, u32),
}

#[derive(FromPyObject)]
enum SidesOrName {
    To(Sides),
    Named(String),
}

impl From<Sides> for Size {
    fn from(sides: Sides) -> Self {
        match sides {
            Sides::One(side) => side.into(),
            Sides::Two(height, width) => (height, width).into(),
        }
    }
}

/// The attributes that `tarfeed.Image` and `tarfeed.Video` share, which have checked their types.
#[derive(FromPyObject)]
struct ImageSpec {
    source: String,
    size: SidesOrName,
    crop: String,
    resize: Option<SidesOrName>,
    padding: u32,
    fill: (u8, u8, u8),
    views: Option<usize>,
    scale: (f64, f64),
    ratio: (f64, f64),
    flip: bool,
    like: Option<String>,
    interpolation: String,
    mode: String,
    layout: String,
    dtype: String,
    mean: Option<Vec<f32>>,
    std: Option<Vec<f32>>,
    exif: bool,
    background: Option<(u8, u8, u8)>,
    report_crop: bool,
}

/// The source, the path and the default of a spec. The default is in a list, which is empty if there is none.
#[derive(FromPyObject)]
struct Inside<'py>(String, Option<String>, Vec<Bound<'py, PyAny>>);

impl Inside<'_> {
    fn default(&self) -> PyResult<Option<Value>> {
        self.2.first().map(|default| values::native(default, 0)).transpose()
    }
}

/// Gives a spec the path and the default of an [`Inside`].
macro_rules! looking {
    ($inside:expr, $spec:expr) => {{
        let spec = $inside.1.iter().fold($spec, |spec, path| spec.path(path));
        $inside.default()?.into_iter().fold(spec, |spec, default| spec.default(default))
    }};
}

fn image(spec: ImageSpec, steps: Vec<Step>) -> PyResult<Image> {
    let crops = [
        ("center", Crop::Center),
        ("random", Crop::Random),
        ("none", Crop::None),
        ("shift", Crop::Shift),
        ("letterbox", Crop::Letterbox),
    ];
    let modes = [("rgb", Mode::Rgb), ("gray", Mode::Gray), ("index", Mode::Index)];
    let dtypes = [DType::U8, DType::F16, DType::BF16, DType::F32].map(|dtype| (dtype.name(), dtype));
    let image = match spec.size {
        SidesOrName::To(sides) => Image::new(sides),
        SidesOrName::Named(name) => choose("size", &name, &[("bucket", ())]).map(|()| Image::bucket())?,
    };
    let mut image = image
        .source(&spec.source)
        .crop(choose("crop", &spec.crop, &crops)?)
        .scale(spec.scale.0, spec.scale.1)
        .ratio(spec.ratio.0, spec.ratio.1)
        .flip(spec.flip)
        .padding(spec.padding)
        .fill(spec.fill.into())
        .interpolation(interpolation(&spec.interpolation)?)
        .mode(choose("mode", &spec.mode, &modes)?)
        .layout(choose("layout", &spec.layout, &[("chw", Layout::Chw), ("hwc", Layout::Hwc)])?)
        .dtype(choose("dtype", &spec.dtype, &dtypes)?)
        .exif(spec.exif)
        .background(spec.background.map(Into::into))
        .report_crop(spec.report_crop);
    image = match spec.resize {
        Some(SidesOrName::To(sides)) => image.resize(sides),
        Some(SidesOrName::Named(name)) => {
            choose("resize", &name, &[("none", ())]).map(|()| image.unscaled())?
        }
        None => image,
    };
    image = steps.into_iter().map(|step| step.0).fold(image, Image::augment);
    image = spec.views.into_iter().fold(image, Image::views);
    image = spec.like.into_iter().fold(image, Image::like);
    image = spec.mean.into_iter().fold(image, Image::mean);
    Ok(spec.std.into_iter().fold(image, Image::std))
}

impl Field {
    fn checked(field: impl Into<tarfeed::Field>) -> PyResult<Self> {
        let field = field.into();
        field.check().map_err(to_python)?;
        Ok(Self(field))
    }
}

#[pymethods]
impl Field {
    #[staticmethod]
    fn image(spec: ImageSpec, steps: Vec<Step>, most: Option<usize>) -> PyResult<Self> {
        Self::checked(most.into_iter().fold(image(spec, steps)?, Image::most))
    }

    #[staticmethod]
    fn video(spec: ImageSpec, steps: Vec<Step>, frames: usize, stride: usize, start: &str) -> PyResult<Self> {
        Self::checked(Video::new(
            image(spec, steps)?,
            [frames, stride],
            choose("start", start, &STARTS)?,
            Arc::new(PyAv::new()),
        ))
    }

    #[staticmethod]
    fn audio(source: &str, rate: u32, seconds: Option<f64>, crop: &str, channels: usize) -> PyResult<Self> {
        let audio = Audio::new(rate).source(source).crop(choose("crop", crop, &STARTS)?).channels(channels);
        Self::checked(seconds.into_iter().fold(audio, Audio::seconds))
    }

    #[staticmethod]
    fn duration(source: &str) -> PyResult<Self> {
        Self::checked(Duration::new(source))
    }

    #[staticmethod]
    fn boxes(inside: Inside, like: &str, format: &str, length: usize) -> PyResult<Self> {
        let formats = [("xyxy", BoxFormat::Xyxy), ("xywh", BoxFormat::Xywh), ("cxcywh", BoxFormat::Cxcywh)];
        Self::checked(looking!(
            inside,
            Boxes::new(&inside.0, like, length).format(choose("format", format, &formats)?)
        ))
    }

    #[staticmethod]
    fn integer(inside: Inside) -> PyResult<Self> {
        Self::checked(looking!(inside, Int::new(&inside.0)))
    }

    #[staticmethod]
    fn real(inside: Inside) -> PyResult<Self> {
        Self::checked(looking!(inside, Float::new(&inside.0)))
    }

    #[staticmethod]
    fn text(inside: Inside) -> PyResult<Self> {
        Self::checked(looking!(inside, Text::new(&inside.0)))
    }

    #[staticmethod]
    fn json(inside: Inside) -> PyResult<Self> {
        Self::checked(looking!(inside, Json::new(&inside.0)))
    }

    #[staticmethod]
    fn shape(inside: Inside, exif: bool) -> PyResult<Self> {
        Self::checked(looking!(inside, Shape::new(&inside.0).exif(exif)))
    }

    #[staticmethod]
    fn array(
        inside: Inside,
        pad: Option<Number>,
        length: Option<usize>,
        axis: Option<isize>,
        dtype: Option<&str>,
        report_length: bool,
    ) -> PyResult<Self> {
        let unknown = |name| {
            PyValueError::new_err(format!("dtype is {name:?}; use a type of numbers, such as \"float32\""))
        };
        let dtype = dtype.map(|name| DType::from_name(name).ok_or_else(|| unknown(name))).transpose()?;
        let pad = pad.map(|pad| match pad {
            Number::Whole(number) => Value::Int(number),
            Number::Real(number) => Value::Float(number),
        });
        let array = looking!(inside, ArrayField::new(&inside.0).report_length(report_length));
        let array = pad.into_iter().fold(array, ArrayField::pad);
        let array = axis.into_iter().fold(dtype.into_iter().fold(array, ArrayField::dtype), ArrayField::axis);
        Self::checked(length.into_iter().fold(array, ArrayField::length))
    }

    #[staticmethod]
    fn raw(source: &str, default: Option<&[u8]>) -> PyResult<Self> {
        Self::checked(default.into_iter().map(Vec::from).fold(Bytes::new(source), Bytes::default))
    }
}
