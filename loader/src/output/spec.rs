//! The two traits that each kind of output implements, and what they work with.

use std::ffi::OsString;
use std::ops::Range;
use std::sync::Arc;

use glob::Pattern;

use super::image_output::{ImageOutput, Plans};
use super::{Field, Image};
use crate::dataset::stages::PictureUse;
use crate::output::batch::Column;
use crate::output::memory::{BufferPool, DeviceDecoder, ImageSlot, Overlay, StagedPicture};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::SampleSeed;
use tarfeed_base::value::array::{Array, DType};
use tarfeed_base::value::{Blob, FieldSelector, Sample, SampleField, Value};
use tarfeed_media::image::{Conversion, Renderer};

/// How much of a file a first look takes in. A header is longer only with a thumbnail, a cover or a colour profile.
pub(super) const HEAD_BYTES: u64 = 16 << 10;

/// Returns the error of a spec that is too large for a column, or depends on a draw.
pub(super) fn no_column() -> Error {
    Error::usage(
        "images, boxes, audio and video are no columns",
        "give them to a Loader, or use Shape or Duration for their size",
    )
}

/// The settings of an output, as the user gives them.
pub(super) trait Spec {
    /// Returns the field that it reads. No other member is fetched for it.
    fn selector(&self) -> &FieldSelector;

    /// Returns the patterns of its fields, if it reads all that match. It is then given a null in place of a field.
    fn globs(&self) -> Result<Vec<Pattern>> {
        Ok(Vec::new())
    }

    /// Refuses settings that make no sense.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Refuses to make a column, if it cannot.
    fn check_column(&self) -> Result<()> {
        Ok(())
    }

    /// Returns whether its columns are small enough to be cached.
    fn is_small(&self) -> bool {
        false
    }

    /// Returns the spec that reads only the start of each file, if that can be enough.
    fn of_heads(&self) -> Option<Field> {
        None
    }

    /// Returns what stands for a missing value. If it has that, a sample without its field is given to it as null.
    fn default(&self) -> Option<&Value> {
        None
    }

    /// Returns how many bytes at the start of its field will do, if not all are needed.
    fn head_bytes(&self) -> Option<u64> {
        None
    }

    /// Returns the name of the output whose crop it takes, which is then written first.
    fn like(&self) -> Option<&str> {
        None
    }

    /// Returns how it wants pictures, if it decodes any.
    fn picture_use<'a>(&self, _output: &'a str) -> Option<PictureUse<'a>> {
        None
    }

    /// Returns whether a Python object is handed over as it is, and so need not be converted.
    fn takes_foreign(&self) -> bool {
        false
    }

    /// Makes the output for one loader, with the arrays that it writes a row of. Unless one has its own name, it
    /// also gives [`Ragged`] values.
    fn bind(&self, binding: Binding) -> (Box<dyn Output>, Vec<ArrayLayout>);
}

/// An output's place in one loader.
#[derive(Clone, Copy)]
pub(super) struct Binding<'a> {
    pub(super) name: &'a str,
    /// The output's place among the outputs.
    pub(super) number: usize,
    /// The number of its first array.
    pub(super) first_array: usize,
    /// The number of the output that it is like.
    pub(super) like: Option<usize>,
    /// The output at the end of its chain of `like`.
    pub(super) leader: Option<Leader<'a>>,
    /// Whether the batch memory applies a [`Conversion`] itself.
    pub(super) memory_converts: bool,
}

impl Binding<'_> {
    /// Returns the hash that the output's random draws follow from, so that adding an output changes no other.
    pub(super) fn name_hash(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.name.as_bytes())
    }
}

/// An image output that draws its own geometry, and that another follows.
#[derive(Clone, Copy)]
pub(super) struct Leader<'a> {
    pub(super) number: usize,
    pub(super) image: &'a Image,
}

/// One of a loader's outputs.
pub(super) struct NamedOutput {
    pub(super) name: String,
    pub(super) field: Field,
    pub(super) globs: Vec<Pattern>,
    pub(super) output: Box<dyn Output>,
    /// The numbers of its arrays.
    pub(super) arrays: Range<usize>,
    pub(super) is_ragged: bool,
}

/// What makes one output of one loader's batches.
pub(super) trait Output: Send + Sync {
    /// Writes one sample's rows, or returns its part of a column whose shape depends on the batch.
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>>;

    /// Returns itself if it is an image, which may then share a decode with others.
    fn as_image(&self) -> Option<&ImageOutput> {
        None
    }

    /// Notes what some good samples show of the output, and returns whether nothing is left to find out.
    fn learn(&self, _parts: &mut dyn Iterator<Item = &Ragged>) -> bool {
        true
    }

    /// Returns the mistake in its settings that all samples so far point to, if there is one.
    fn doubt(&self) -> Option<Error> {
        None
    }

    /// Makes the column of what [`Output::write`] returned for the samples with these keys.
    fn collate(&self, parts: Vec<Ragged>, _keys: &[OsString], _memory: &dyn BufferPool) -> Result<Column> {
        let value = |part| if let Ragged::Value(value) = part { Some(value) } else { None };
        Ok(Column::Values(parts.into_iter().filter_map(value).collect()))
    }
}

/// The type and the shape of one array of every batch.
#[derive(Clone)]
pub(crate) struct ArrayLayout {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    /// The dimensions of one sample.
    pub(crate) shape: Vec<usize>,
    /// What the batch memory has to do to the rows that workers write.
    pub(crate) deferred: Option<Conversion>,
    /// The images in a row.
    pub(crate) views: usize,
}

impl ArrayLayout {
    pub(super) fn new(name: impl Into<String>, dtype: DType, shape: Vec<usize>) -> Self {
        Self { name: name.into(), dtype, shape, deferred: None, views: 1 }
    }

    /// Returns how many bytes workers write for each sample.
    pub(crate) fn row_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * if self.deferred.is_some() { 1 } else { self.dtype.size() }
    }
}

/// A sample's part of an output that has no array of a fixed shape.
pub(crate) enum Ragged {
    Bytes(Blob),
    Value(Value),
    Array(SampleArray),
    Shape(Vec<usize>),
}

/// One sample's array, before it is stacked with the others.
pub(crate) struct SampleArray {
    pub(super) array: Arc<Array>,
    /// Whether it was a list, whose type was a guess that other samples may overrule.
    pub(super) is_guessed: bool,
    /// Whether it is the spec's default, which says nothing of the data.
    pub(super) is_default: bool,
}

/// The rows that one sample has in the arrays of a batch.
pub(crate) trait Rows {
    fn row(&mut self, array: usize) -> &mut [u8];
}

/// What an output is given for writing one sample.
pub(super) struct RowWriter<'a> {
    pub(super) sample: &'a Sample,
    pub(super) seed: SampleSeed,
    pub(super) scratch: &'a mut Scratch,
    pub(super) rows: &'a mut dyn Rows,
    /// The device that pictures may be left to.
    pub(super) device: Option<&'a dyn DeviceDecoder>,
    /// The outputs that are written after this one.
    pub(super) later: &'a [Arc<NamedOutput>],
    /// The number of the output's first array.
    pub(super) first_array: usize,
}

impl RowWriter<'_> {
    /// Returns the sample's row in one of the output's own arrays.
    pub(super) fn array(&mut self, number: usize) -> &mut [u8] {
        self.rows.row(self.first_array + number)
    }
}

/// What a worker keeps from one sample to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(super) renderer: Renderer,
    /// The plans of each output, by its number.
    pub(super) plans: Vec<Plans>,
    /// What the sample in hand leaves to a device.
    pub(crate) deferred: Deferred,
    /// What the sample in hand has taken.
    pub(crate) usage: Usage,
}

/// What a sample leaves to a device.
#[derive(Default)]
pub(crate) struct Deferred {
    pub(crate) pictures: Vec<StagedPicture>,
    pub(crate) overlays: Vec<(ImageSlot, Overlay)>,
}

impl Deferred {
    /// Returns whether the device makes the sample's row of this array.
    pub(crate) fn makes(&self, array: usize) -> bool {
        self.pictures.iter().flat_map(|picture| &picture.slots).any(|slot| slot.array == array)
    }
}

/// What making some samples took, for the statistics.
#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub(crate) bytes: u64,
    pub(crate) images: u64,
    pub(crate) from_seek_points: u64,
    pub(crate) on_device: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.images += other.images;
        self.from_seek_points += other.from_seek_points;
        self.on_device += other.on_device;
    }
}
