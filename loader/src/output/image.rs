//! The spec that decodes, crops and resizes pictures.

use glob::Pattern;

use super::image_output::ImageOutput;
use super::several::{Pictures, Several};
use super::spec::no_column;
use super::{ArrayLayout, Binding, Output, Shape, Spec};
use crate::dataset::stages::PictureUse;
use tarfeed_base::error::{Error, Result, check_range};
use tarfeed_base::value::FieldSelector;
use tarfeed_base::value::array::DType;
use tarfeed_media::image::augment::Step;
use tarfeed_media::image::{Crop, Interpolation, Layout, Mode, Size, Transform, Viewing};
use tarfeed_shards::names;

const MAX_VIEWS: usize = 1024;
/// The most pictures or frames in a row.
pub(super) const MAX_PICTURES: usize = 4096;
/// The size that settings are checked against until a bucket's is known.
const ANY_BUCKET: (u32, u32) = (1024, 1024);

/// The fields in which an [`Image`] looks by default.
pub const PICTURE_FIELDS: &str = "jpg;jpeg;png;webp;jpe;jfif;avif;gif;bmp;tif;tiff;ppm;pgm;pbm;pnm";

/// Decodes a picture, and crops and resizes it into an array.
#[derive(Clone, Debug)]
#[must_use]
pub struct Image {
    pub(super) source: FieldSelector,
    pub(super) transform: Transform,
    like: Option<String>,
    pub(super) views: Option<usize>,
    /// The places for pictures in each row, if a sample has several.
    pub(super) most: Option<usize>,
    pub(super) report_crop: bool,
    /// Whether its size is that of each batch's bucket.
    pub(super) follows_bucket: bool,
}

impl Image {
    /// Makes the spec of a centre crop of this size from a field such as `jpg` or `png`, as RGB bytes in
    /// planes.
    pub fn new(size: impl Into<Size>) -> Self {
        Self {
            source: FieldSelector::new(PICTURE_FIELDS),
            transform: Transform::new(size),
            like: None,
            views: None,
            most: None,
            report_crop: false,
            follows_bucket: false,
        }
    }

    /// As [`Image::new`], with the size of each batch's bucket in [`AspectBuckets`](crate::AspectBuckets). The ratio of
    /// a random crop then counts from that of the bucket.
    pub fn bucket() -> Self {
        Self { follows_bucket: true, ..Self::new(ANY_BUCKET) }
    }

    /// Returns the spec for the batches of one bucket.
    pub(super) fn in_bucket(&self, (height, width): (u32, u32)) -> Self {
        let aspect =
            if self.transform.crop == Crop::Random { f64::from(width) / f64::from(height) } else { 1.0 };
        let (size, (low, high)) = (Size::Exact(height, width), self.transform.ratio);
        let transform = Transform { size, ratio: (low * aspect, high * aspect), ..self.transform.clone() };
        Self { transform, ..self.clone() }
    }

    /// Returns the spec of the sizes of the pictures that decide the buckets of these outputs: those of the first
    /// image that takes its size from them, or else of the first image of any size.
    pub(crate) fn deciding_shape<'a>(images: impl Iterator<Item = &'a Self>) -> Result<Shape> {
        let default = Self::bucket();
        let first = images.min_by_key(|image| (!image.follows_bucket, image.like.is_some()));
        match first.unwrap_or(&default) {
            Self { most: None, source, transform, .. } => {
                Ok(Shape::of_pictures(source.clone(), transform.viewing.exif))
            }
            _ => Err(Error::usage(
                "the shapes of videos, and of samples with several pictures, are not read from their files",
                "give the buckets a column as shapes",
            )),
        }
    }

    /// Sets the field to read, or alternatives split by `;`.
    pub fn source(self, source: &str) -> Self {
        Self { source: FieldSelector::new(source), ..self }
    }

    /// Sets which part of the picture to keep.
    pub fn crop(self, crop: Crop) -> Self {
        Self { transform: Transform { crop, ..self.transform }, ..self }
    }

    /// Sets the size to scale to before a centre crop, a shift or a letterbox.
    pub fn resize(self, size: impl Into<Size>) -> Self {
        Self { transform: Transform { resize: Some(size.into()), scales: true, ..self.transform }, ..self }
    }

    /// Cuts or pads the picture at its own scale.
    pub fn unscaled(self) -> Self {
        Self { transform: Transform { resize: None, scales: false, ..self.transform }, ..self }
    }

    /// Sets how many pixels are added all round before a shift.
    pub fn padding(self, padding: u32) -> Self {
        Self { transform: Transform { padding, ..self.transform }, ..self }
    }

    /// Sets the colour of padding, by default black. With `like`, it also fills what the other's steps leave empty.
    pub fn fill(self, fill: [u8; 3]) -> Self {
        Self { transform: Transform { fill, ..self.transform }, ..self }
    }

    /// Adds a step from [`augment`](crate::augment) after the crop, the flip and the steps so far.
    ///
    /// ```
    /// use tarfeed::augment::{ColorJitter, RandAugment, RandomApply};
    ///
    /// let jitter = ColorJitter { brightness: (0.6, 1.4), ..ColorJitter::default() };
    /// let image = tarfeed::Image::new(224).augment(RandAugment::default());
    /// let image = image.augment(RandomApply::new([jitter.into()], 0.8));
    /// ```
    pub fn augment(mut self, step: impl Into<Step>) -> Self {
        self.transform.steps.push(step.into());
        self
    }

    /// Makes this many images of each picture, each with its own draws, in a dimension after the batch's.
    pub fn views(self, views: usize) -> Self {
        Self { views: Some(views), ..self }
    }

    /// Takes several pictures of each sample, into a dimension of this size before the image's own. It is padded with
    /// zeros, and a further output `<name>_count` has an `i64` a sample. A sample with more pictures is bad.
    ///
    /// The source may then be a pattern such as `*.jpg`, whose fields are taken in natural order. A field may hold a
    /// list of pictures, or an array `[frames, height, width, channels]`. The frames of an array share one draw.
    pub fn most(self, most: usize) -> Self {
        Self { most: Some(most), ..self }
    }

    /// Sets the bounds of a random crop's share of the area.
    pub fn scale(self, low: f64, high: f64) -> Self {
        Self { transform: Transform { scale: (low, high), ..self.transform }, ..self }
    }

    /// Sets the bounds of a random crop's width over its height.
    pub fn ratio(self, low: f64, high: f64) -> Self {
        Self { transform: Transform { ratio: (low, high), ..self.transform }, ..self }
    }

    /// Mirrors half of the images.
    pub fn flip(self, flip: bool) -> Self {
        Self { transform: Transform { flip, ..self.transform }, ..self }
    }

    /// Takes the crop, the flip, the views and all steps that move pixels from the image output of this name.
    pub fn like(self, output: impl Into<String>) -> Self {
        Self { like: Some(output.into()), ..self }
    }

    /// Sets the filter for resizing.
    pub fn interpolation(self, interpolation: Interpolation) -> Self {
        Self { transform: Transform { interpolation, ..self.transform }, ..self }
    }

    /// Sets what a pixel holds.
    pub fn mode(self, mode: Mode) -> Self {
        Self { transform: Transform { mode, ..self.transform }, ..self }
    }

    /// Sets the order of the dimensions.
    pub fn layout(self, layout: Layout) -> Self {
        Self { transform: Transform { layout, ..self.transform }, ..self }
    }

    /// Sets the type: bytes, or floats that are `(x / 255 - mean) / std`.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { transform: Transform { dtype, ..self.transform }, ..self }
    }

    /// Sets what to subtract from floats: one value, or one for each channel.
    pub fn mean(self, mean: impl Into<Vec<f32>>) -> Self {
        Self { transform: Transform { mean: Some(mean.into()), ..self.transform }, ..self }
    }

    /// Sets what to divide floats by: one value, or one for each channel.
    pub fn std(self, std: impl Into<Vec<f32>>) -> Self {
        Self { transform: Transform { std: Some(std.into()), ..self.transform }, ..self }
    }

    /// Turns pictures upright by their EXIF orientation before cropping, which is the default.
    pub fn exif(self, exif: bool) -> Self {
        Self {
            transform: Transform { viewing: Viewing { exif, ..self.transform.viewing }, ..self.transform },
            ..self
        }
    }

    /// Sets the red, green and blue that transparency is blended on, by default white. `None` drops alpha.
    pub fn background(self, background: Option<[u8; 3]>) -> Self {
        Self {
            transform: Transform {
                viewing: Viewing { background, ..self.transform.viewing },
                ..self.transform
            },
            ..self
        }
    }

    /// Adds an output `<name>_crop` of five `i32` a sample: left, top, width, height and flipped.
    pub fn report_crop(self, report_crop: bool) -> Self {
        Self { report_crop, ..self }
    }

    /// Makes what writes its images, and their arrays. `crops` is how many crops are reported for each view.
    pub(super) fn bind_images(
        &self,
        binding: Binding,
        crops: Option<usize>,
    ) -> (ImageOutput, Vec<ArrayLayout>) {
        let Binding { name, leader, memory_converts, .. } = binding;
        let views = leader.map_or(self.views, |leader| leader.image.views);
        let shape = |count: Option<usize>, of_one| views.into_iter().chain(count).chain(of_one).collect();
        let pixels = ArrayLayout {
            deferred: memory_converts.then(|| self.transform.deferred_conversion()).flatten(),
            views: views.unwrap_or(1) * self.most.unwrap_or(1),
            ..ArrayLayout::new(name, self.transform.dtype, shape(self.most, self.transform.shape()))
        };
        let crop = self
            .report_crop
            .then(|| ArrayLayout::new(format!("{name}_crop"), DType::I32, shape(crops, vec![5])));
        (
            ImageOutput::new(self.clone(), binding, views.unwrap_or(1)),
            [pixels].into_iter().chain(crop).collect(),
        )
    }
}

impl Spec for Image {
    fn selector(&self) -> &FieldSelector {
        &self.source
    }

    fn globs(&self) -> Result<Vec<Pattern>> {
        let names = self.source.names();
        match (names.iter().find(|name| name.contains(['*', '?'])), self.most) {
            (None, _) => Ok(Vec::new()),
            (Some(_), Some(_)) => names.iter().map(|name| names::glob(name)).collect(),
            (Some(name), None) => Err(Error::usage(
                format!("the source {name:?} may match several pictures"),
                "give `most`, the number that a sample may have",
            )),
        }
    }

    fn check_column(&self) -> Result<()> {
        Err(no_column())
    }

    fn check(&self) -> Result<()> {
        let Transform { crop, resize, scales, flip, .. } = self.transform;
        let has_own_geometry = crop != Crop::default() || resize.is_some() || !scales || flip;
        if self.like.is_some() && (has_own_geometry || self.views.is_some() || self.transform.effects().moves)
        {
            let cause = "an image with `like` takes its crop, flip and views from the other output";
            return Err(Error::usage(
                cause,
                "leave out crop, resize, flip, views and steps that move pixels",
            ));
        }
        check_range("views", self.views.unwrap_or(1), MAX_VIEWS)?;
        check_range("most", self.most.unwrap_or(1), MAX_PICTURES)?;
        self.globs().and_then(|_| self.transform.check())
    }

    fn like(&self) -> Option<&str> {
        self.like.as_deref()
    }

    fn picture_use<'a>(&self, output: &'a str) -> Option<PictureUse<'a>> {
        let (viewing, is_mask) = (self.transform.viewing, self.transform.is_mask());
        Some(PictureUse { output, viewing, follows_another: self.like.is_some(), is_mask })
    }

    fn bind(&self, binding: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        let (images, mut arrays) = self.bind_images(binding, self.most);
        if self.most.is_none() {
            return (Box::new(images), arrays);
        }
        arrays.push(ArrayLayout::new(format!("{}_count", binding.name), DType::I64, Vec::new()));
        // The patterns have been checked.
        (Box::new(Pictures::new(Several::new(images), self.globs().unwrap_or_default())), arrays)
    }
}
