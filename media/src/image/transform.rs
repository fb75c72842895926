//! What is made of a picture: its size, crop, colours and element type.

use serde::Deserialize;

use super::augment::{Effects, Step, check_all};
use super::erase::noise_table;
use super::pack::{Conversion, Normalisation};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::Random;
use tarfeed_base::value::array::DType;

const MAX_SIDE: u32 = 16_384;
/// The limit on `std`. A `std` of 2 halves the range on purpose. One of 57 is in units of 0 to 255.
const MAX_STD: f32 = 10.0;

/// A size in pixels: one number for a square, or `(height, width)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// Both sides; or, for `Image::resize`, the shorter one.
    Side(u32),
    /// Height, then width.
    Exact(u32, u32),
}

impl Size {
    pub(super) fn height_and_width(self) -> (u32, u32) {
        match self {
            Self::Side(side) => (side, side),
            Self::Exact(height, width) => (height, width),
        }
    }
}

impl From<u32> for Size {
    fn from(side: u32) -> Self {
        Self::Side(side)
    }
}

impl From<(u32, u32)> for Size {
    fn from((height, width): (u32, u32)) -> Self {
        Self::Exact(height, width)
    }
}

/// Which part of a picture is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Crop {
    /// torchvision's `Resize`, then `CenterCrop`. For a size that is a pair, the picture is scaled to cover it.
    #[default]
    Center,
    /// torchvision's `RandomResizedCrop`.
    Random,
    /// The whole picture, stretched.
    None,
    /// As `Center`, but at a random place: torchvision's `Resize`, then `RandomCrop`.
    Shift,
    /// The whole picture, scaled to fit and padded.
    Letterbox,
}

/// Pillow's resampling filters. All but `Nearest` antialias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Interpolation {
    Nearest,
    #[default]
    Bilinear,
    Bicubic,
    Lanczos,
    /// `Bilinear` or `Bicubic`, drawn for each picture as timm does.
    Random,
}

impl Interpolation {
    pub(super) fn drawn(self, random: &mut Random) -> Self {
        let either = *random.choice(&[Self::Bilinear, Self::Bicubic]);
        if self == Self::Random { either } else { self }
    }
}

/// What a pixel holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Three channels.
    #[default]
    Rgb,
    /// One channel of brightness.
    Gray,
    /// One channel of stored values, as in a segmentation mask. They are never blended.
    Index,
}

/// The order of an image's dimensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// `[batch, channels, height, width]`
    #[default]
    Chw,
    /// `[batch, height, width, channels]`
    Hwc,
}

/// How a picture is shown. The default is what a viewer does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Viewing {
    /// Whether it is turned upright.
    pub exif: bool,
    /// What shows through where it is transparent. Without one, alpha is dropped.
    pub background: Option<[u8; 3]>,
}

impl Default for Viewing {
    fn default() -> Self {
        Self { exif: true, background: Some([u8::MAX; 3]) }
    }
}

/// The settings that turn any picture into an array of one shape.
#[derive(Clone, Debug)]
pub struct Transform {
    /// The size of the result.
    pub size: Size,
    /// Which part is kept.
    pub crop: Crop,
    /// The size to scale to before cutting or padding, if it is not `size`.
    pub resize: Option<Size>,
    /// Whether the picture is scaled at all before that.
    pub scales: bool,
    /// The pixels that are added all round before a shift.
    pub padding: u32,
    /// The colour of padding, and of what comes from outside in the steps of a leader.
    pub fill: [u8; 3],
    /// What is done after the crop and the flip.
    pub steps: Vec<Step>,
    /// The bounds of a random crop's share of the area.
    pub scale: (f64, f64),
    /// The bounds of a random crop's width over its height.
    pub ratio: (f64, f64),
    /// Whether half of the results are mirrored.
    pub flip: bool,
    /// The filter for resizing.
    pub interpolation: Interpolation,
    /// What a pixel holds.
    pub mode: Mode,
    /// The order of the dimensions.
    pub layout: Layout,
    /// The type of the result.
    pub dtype: DType,
    /// What is subtracted from floats.
    pub mean: Option<Vec<f32>>,
    /// What floats are divided by.
    pub std: Option<Vec<f32>>,
    /// How the picture is shown before any of this.
    pub viewing: Viewing,
}

impl Transform {
    /// Returns a centre crop of this size, as RGB bytes in planes.
    pub fn new(size: impl Into<Size>) -> Self {
        Self {
            size: size.into(),
            crop: Crop::default(),
            resize: None,
            scales: true,
            padding: 0,
            fill: [0; 3],
            steps: Vec::new(),
            scale: (0.08, 1.0),
            ratio: (3.0 / 4.0, 4.0 / 3.0),
            flip: false,
            interpolation: Interpolation::default(),
            mode: Mode::default(),
            layout: Layout::default(),
            dtype: DType::U8,
            mean: None,
            std: None,
            viewing: Viewing::default(),
        }
    }

    /// Returns whether it is a mask, whose stored values are wanted and not its colours.
    pub fn is_mask(&self) -> bool {
        self.mode == Mode::Index
    }

    /// Refuses settings that make no sense.
    pub fn check(&self) -> Result<()> {
        let require = |holds: bool, cause: &str, remedy: &str| {
            if holds { Ok(()) } else { Err(Error::usage(cause, remedy)) }
        };
        for (height, width) in
            [Some(self.size), self.resize].into_iter().flatten().map(Size::height_and_width)
        {
            let sound = [height, width].iter().all(|side| (1..=MAX_SIDE).contains(side));
            require(sound, &format!("an image cannot be {height} x {width}"), "use sides from 1 to 16384")?;
        }
        for (name, (low, high)) in [("scale", self.scale), ("ratio", self.ratio)] {
            let sound = 0.0 < low && low <= high && high.is_finite();
            require(
                sound,
                &format!("{name} is ({low}, {high})"),
                "give two positive numbers, the lower first",
            )?;
        }
        require(
            self.scale.1 <= 1.0,
            &format!("scale is {:?}, and a crop cannot have more than all of the area", self.scale),
            "give shares up to 1, such as (0.08, 1.0)",
        )?;
        let plain = Self::new(self.size);
        require(
            self.resize.is_none() && self.scales || !matches!(self.crop, Crop::Random | Crop::None),
            "resize applies only before a centre crop, a shift or a letterbox",
            "leave it out, or set crop to \"center\"",
        )?;
        let (height, width) = self.size.height_and_width();
        require(
            self.padding == 0 || self.crop == Crop::Shift && self.padding < height.min(width),
            &format!("padding is {}", self.padding),
            "give less than the image's sides, and set crop to \"shift\"",
        )?;
        require(
            self.crop == Crop::Random || (self.scale, self.ratio) == (plain.scale, plain.ratio),
            "scale and ratio apply only to a random crop",
            "leave them out, or set crop to \"random\"",
        )?;
        let is_float = matches!(self.dtype, DType::F16 | DType::BF16 | DType::F32);
        require(
            self.dtype == DType::U8 || is_float && self.mode != Mode::Index,
            &format!("an image of this mode cannot be {}", self.dtype.name()),
            "use uint8, or for pictures also float16, bfloat16 or float32",
        )?;
        for (name, values) in [("mean", &self.mean), ("std", &self.std)] {
            let Some(values) = values else { continue };
            require(
                is_float,
                &format!("{name} cannot apply to uint8"),
                "set dtype to float16, bfloat16 or float32",
            )?;
            let sound = |value: &f32| value.is_finite() && (name == "mean" || *value != 0.0);
            require(
                [1, self.channels()].contains(&values.len()) && values.iter().all(sound),
                &format!("{name} is {values:?}, for {} channels", self.channels()),
                "give one finite number or one for each channel, and no std of zero",
            )?;
            let largest = if name == "mean" { 1.0 } else { MAX_STD };
            require(
                values.iter().all(|value| value.abs() <= largest),
                &format!("{name} is {values:?}, and it applies to pixels from 0 to 1"),
                "divide it by 255",
            )?;
        }
        require(
            !(self.is_mask() && self.effects().recolours),
            "augment would change the values of a mask",
            "give it only steps that move pixels, or let it follow an image with `like`",
        )?;
        check_all(&self.steps, self)
    }

    /// Returns what its steps may do.
    pub fn effects(&self) -> Effects {
        Effects::of(&self.steps)
    }

    pub(super) fn channels(&self) -> usize {
        if self.mode == Mode::Rgb { 3 } else { 1 }
    }

    /// Returns the dimensions of one sample.
    pub fn shape(&self) -> Vec<usize> {
        let (height, width) = self.size.height_and_width();
        match self.layout {
            Layout::Chw => vec![self.channels(), height as usize, width as usize],
            Layout::Hwc => vec![height as usize, width as usize, self.channels()],
        }
    }

    pub(super) fn is_planar(&self) -> bool {
        self.layout == Layout::Chw && self.channels() > 1
    }

    pub(super) fn normalisation(&self) -> Normalisation {
        let each = |values: &Option<Vec<f32>>, default| {
            std::array::from_fn(|channel| {
                values.as_ref().map_or(default, |values| values[channel % values.len()])
            })
        };
        Normalisation { dtype: self.dtype, mean: each(&self.mean, 0.0), std: each(&self.std, 1.0) }
    }

    /// Returns the conversion to the final elements, or `None` if interleaved bytes are the result already.
    pub fn conversion(&self) -> Option<Conversion> {
        (self.is_planar() || self.dtype.size() > 1).then(|| self.conversion_with(Vec::new()))
    }

    /// Returns what a device has to do to interleaved bytes, which includes erasing, or `None` if that is nothing.
    pub fn deferred_conversion(&self) -> Option<Conversion> {
        if self.effects().erases {
            Some(self.conversion_with(noise_table(self.dtype)))
        } else {
            self.conversion()
        }
    }

    fn conversion_with(&self, noise: Vec<u8>) -> Conversion {
        let (channels, (height, width)) = (self.channels(), self.size.height_and_width());
        Conversion {
            pixels: height as usize * width as usize,
            width: width as usize,
            channels,
            planar: self.is_planar(),
            element_size: self.dtype.size(),
            table: self.normalisation().table(channels),
            noise,
            #[cfg(target_arch = "x86_64")]
            formula: super::Formula::exact(self.normalisation()),
        }
    }
}
