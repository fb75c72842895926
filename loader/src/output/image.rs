//! The spec that decodes, crops and resizes pictures.

use zerocopy::IntoBytes;

use super::{ArrayLayout, Binding, Output, Ragged, RowWriter, Spec, Usage};
use crate::dataset::stages::PictureUse;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::RngDomain;
use tarfeed_base::value::array::DType;
use tarfeed_base::value::{FieldSelector, SampleField};
use tarfeed_media::codec::with_picture;
use tarfeed_media::image::{
    Choice, Conversion, Crop, Input, Interpolation, Layout, Mode, Rendered, Size, Transform, Viewing,
};

/// The fields in which an [`Image`] looks by default.
pub const PICTURE_FIELDS: &str = "jpg;jpeg;png;webp";

/// Decodes a picture, and crops and resizes it into an array.
#[derive(Clone, Debug)]
#[must_use]
pub struct Image {
    source: FieldSelector,
    transform: Transform,
    like: Option<String>,
    report_crop: bool,
}

impl Image {
    /// Makes the spec of a centre crop of this size from the field `jpg`, `jpeg`, `png` or `webp`, as RGB bytes in
    /// planes.
    pub fn new(size: impl Into<Size>) -> Self {
        Self {
            source: FieldSelector::new(PICTURE_FIELDS),
            transform: Transform::new(size),
            like: None,
            report_crop: false,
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

    /// Sets the size to scale to before a centre crop.
    pub fn resize(self, size: impl Into<Size>) -> Self {
        Self { transform: Transform { resize: Some(size.into()), ..self.transform }, ..self }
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

    /// Takes the crop and the flip from the image output of this name.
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
}

impl Spec for Image {
    fn selector(&self) -> &FieldSelector {
        &self.source
    }

    fn check(&self) -> Result<()> {
        let Transform { crop, resize, flip, .. } = self.transform;
        if self.like.is_some() && (crop != Crop::default() || resize.is_some() || flip) {
            let cause = "an image with `like` takes its crop and flip from the other output";
            return Err(Error::usage(cause, "leave out crop, resize and flip"));
        }
        self.transform.check()
    }

    fn like(&self) -> Option<&str> {
        self.like.as_deref()
    }

    fn picture_use<'a>(&self, output: &'a str) -> Option<PictureUse<'a>> {
        let (viewing, is_mask) = (self.transform.viewing, self.transform.is_mask());
        Some(PictureUse { output, viewing, follows_another: self.like.is_some(), is_mask })
    }

    fn bind(
        &self,
        Binding { name, number, leader, memory_converts }: Binding,
    ) -> (Box<dyn Output>, Vec<ArrayLayout>) {
        let mut conversion = self.transform.conversion();
        let deferred = conversion.take_if(|_| memory_converts);
        let pixels =
            ArrayLayout { deferred, ..ArrayLayout::new(name, self.transform.dtype, self.transform.shape()) };
        let crop = self.report_crop.then(|| ArrayLayout::new(format!("{name}_crop"), DType::I32, vec![5]));
        let name_hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        let output = ImageOutput { spec: self.clone(), number, leader, conversion, name_hash };
        (Box::new(output), [pixels].into_iter().chain(crop).collect())
    }
}

struct ImageOutput {
    spec: Image,
    /// The output's place among the batch's outputs.
    number: usize,
    /// The output whose crop it takes.
    leader: Option<usize>,
    /// What workers do to its pixels.
    conversion: Option<Conversion>,
    /// The hash that its random draws follow from, so that adding an output changes no other.
    name_hash: u64,
}

impl Output for ImageOutput {
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
        with_picture(field, |input| self.check_mask(input, row).and_then(|()| self.render(input, row)))
            .map(|()| None)
    }
}

impl ImageOutput {
    /// Refuses a mask in the RGB that `decode` may have made of its palette or its 16 bits.
    fn check_mask(&self, input: Input, row: &RowWriter) -> Result<()> {
        let is_rgb = matches!(input, Input::Pixels(array) if matches!(array.shape(), [_, _, 3]));
        if !(self.spec.transform.is_mask() && is_rgb && row.sample.has_lost_values) {
            return Ok(());
        }
        Err(Error::usage(
            "mode \"index\" needs a picture's stored values, and `decode` has made colours of them",
            "use decode(images=None) or decode(images=\"stored\")",
        ))
    }

    fn render(&self, input: Input, row: &mut RowWriter) -> Result<()> {
        let RowWriter { seed, scratch, rows, first_array, .. } = row;
        scratch.plans.resize(scratch.plans.len().max(self.number + 1), None);
        let choice = match self.leader.and_then(|leader| *scratch.plans.get(leader)?) {
            Some(plan) => Choice::Follow(plan),
            None => Choice::Draw(seed.random(RngDomain::Augmentation, self.name_hash)),
        };
        let pixels = rows.row(*first_array);
        let Rendered { plan, used_seek_points, deep_row } =
            scratch.renderer.render(input, &self.spec.transform, choice, self.conversion.as_ref(), pixels)?;
        match deep_row {
            Some(floats) if floats.len() == pixels.len() => pixels.copy_from_slice(&floats),
            Some(floats) => scratch.deep_rows.push((*first_array, floats)),
            None => {}
        }
        scratch.plans[self.number] = Some(plan);
        scratch.usage += Usage { images: 1, from_seek_points: used_seek_points.into(), bytes: 0 };
        if self.spec.report_crop {
            row.array(1).copy_from_slice(plan.geometry.report().as_bytes());
        }
        Ok(())
    }
}
