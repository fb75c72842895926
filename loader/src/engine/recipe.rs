//! The outputs of a batch, worked out once: which arrays there are, and how a sample fills its rows.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use zerocopy::IntoBytes;

use crate::array::DType;
use crate::call_lock::CallLocks;
use crate::error::{Error, Result};
use crate::fields::{Bytes, Field, Json, Pattern, Piece, with_picture};
use crate::image::{Choice, Image, Input, Rendered, Renderer, View};
use crate::memory::{BatchMemory, BufferPool, Conversion};
use crate::order::{Luck, Purpose};
use crate::stages::{Chunk, Needs};
use crate::stats::Usage;
use crate::value::{Blob, Entry, KEY, Sample, Value};

const VALID_COLUMN: &str = "__valid__";

/// One array of every batch.
pub(crate) struct ArraySpec {
    pub(super) name: String,
    pub(super) dtype: DType,
    /// The dimensions of one sample.
    pub(super) shape: Vec<usize>,
    /// What the batch memory has to do to the rows that workers write.
    pub(super) deferred: Option<Conversion>,
}

impl ArraySpec {
    fn new(name: impl Into<String>, dtype: DType, shape: Vec<usize>) -> Self {
        Self { name: name.into(), dtype, shape, deferred: None }
    }

    /// What workers write for each sample.
    pub(super) fn row_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * if self.deferred.is_some() { 1 } else { self.dtype.size() }
    }
}

pub(super) struct Output {
    pub(super) name: String,
    pub(super) field: Field,
    /// The numbers of its arrays.
    pub(super) arrays: std::ops::Range<usize>,
    /// The output whose crop it takes.
    leader: Option<usize>,
    /// What workers do to its pixels.
    conversion: Option<Conversion>,
    /// Its random draws depend on its name, not its place, so adding an output changes no other.
    name_hash: u64,
    /// For an `Array`: what the first batch has shown of it.
    pub(super) pattern: OnceBox<Pattern>,
}

pub(crate) struct Recipe {
    pub(super) outputs: Vec<Output>,
    pub(super) arrays: Vec<ArraySpec>,
    /// The array that marks padding.
    pub(super) valid: Option<usize>,
    /// Numbers of outputs, with each leader before those that follow it.
    pub(super) sequence: Vec<usize>,
    /// Whether every member of a sample is read and handed over.
    pub(crate) keeps_samples: bool,
    /// Whether any sample has turned out good.
    has_made_any: AtomicBool,
}

/// Where a loader's batches get their memory.
pub(crate) struct Pools {
    /// One for each of the recipe's arrays.
    pub(super) fixed: Vec<Box<dyn BufferPool>>,
    /// For each of those that has a deferred conversion, one for a batch that has to be converted on the CPU.
    pub(super) converted: Vec<Option<Box<dyn BufferPool>>>,
    /// One for each output whose shape depends on the batch. Their rows are single bytes.
    pub(super) stacked: Vec<Box<dyn BufferPool>>,
}

/// A sample's part of an output that has no array of a fixed shape.
pub(super) enum Loose {
    Bytes(Blob),
    Value(Value),
    Piece(Piece),
}

/// Where one sample's outputs go.
pub(super) trait Rows {
    fn row(&mut self, array: usize) -> &mut [u8];
}

/// What a worker keeps from one sample to the next.
#[derive(Default)]
pub(super) struct Scratch {
    renderer: Renderer,
    /// The crop of each output of the sample in hand.
    views: Vec<Option<View>>,
    /// The finished rows of its 16-bit pictures, by the number of their array, where that only holds bytes.
    pub(super) deep_rows: Vec<(usize, Vec<u8>)>,
    /// Of the sample in hand.
    pub(super) usage: Usage,
}

impl Recipe {
    pub(crate) fn new(
        fields: &[(String, Field)],
        keeps_samples: bool,
        padded: bool,
        memory_converts: bool,
    ) -> Result<Self> {
        let (mut outputs, mut arrays) = (Vec::new(), Vec::new());
        for (name, field) in fields {
            field.check()?;
            let (first, mut conversion) = (arrays.len(), None);
            match field {
                Field::Image(image) => {
                    conversion = image.conversion();
                    let deferred = conversion.take_if(|_| memory_converts);
                    arrays.push(ArraySpec { deferred, ..ArraySpec::new(name, image.dtype, image.shape()) });
                    if image.report_crop {
                        arrays.push(ArraySpec::new(format!("{name}_crop"), DType::I32, vec![5]));
                    }
                }
                Field::Int(_) => arrays.push(ArraySpec::new(name, DType::I64, Vec::new())),
                Field::Float(_) => arrays.push(ArraySpec::new(name, DType::F32, Vec::new())),
                Field::Text(_) | Field::Bytes(_) | Field::Json(_) | Field::Array(_) => {}
            }
            outputs.push(Output {
                name: name.clone(),
                field: field.clone(),
                arrays: first..arrays.len(),
                leader: leader(name, field, fields)?,
                conversion,
                name_hash: xxhash_rust::xxh3::xxh3_64(name.as_bytes()),
                pattern: OnceBox::new(),
            });
        }
        let lists = outputs.iter().filter(|output| output.arrays.is_empty()).map(|output| &output.name);
        let mut taken = HashSet::from([KEY, VALID_COLUMN]);
        if let Some(name) =
            arrays.iter().map(|array| &array.name).chain(lists).find(|name| !taken.insert(name))
        {
            return Err(Error::usage(
                format!("the output name {name:?} is taken"),
                "give each output a name of its own",
            ));
        }
        let valid = padded.then(|| {
            arrays.push(ArraySpec::new(VALID_COLUMN, DType::Bool, Vec::new()));
            arrays.len() - 1
        });
        let mut sequence: Vec<usize> = (0..outputs.len()).collect();
        sequence.sort_by_key(|&output| outputs[output].leader.is_some());
        Ok(Self { outputs, arrays, valid, sequence, keeps_samples, has_made_any: AtomicBool::new(false) })
    }

    /// Bytes of batch memory for each sample.
    pub(crate) fn sample_bytes(&self) -> usize {
        self.arrays.iter().map(ArraySpec::row_bytes).sum()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|output| output.name.as_str())
    }

    pub(crate) fn needs(&self) -> Needs {
        let sources = self.outputs.iter().map(|output| output.field.source().clone());
        let has_images = self.outputs.iter().any(|output| matches!(output.field, Field::Image(_)));
        if self.keeps_samples { Needs::all() } else { Needs::of(sources) }.with_pictures(has_images)
    }

    pub(crate) fn pools(&self, memory: &dyn BatchMemory, spares: usize) -> Result<Pools> {
        let fixed =
            self.arrays.iter().map(|array| memory.pool(array.row_bytes(), array.deferred.as_ref(), spares));
        let stacked = self.outputs.iter().filter(|output| matches!(output.field, Field::Array(_)));
        let converted = self.arrays.iter().map(|array| {
            array
                .deferred
                .as_ref()
                .map(|it| memory.pool(array.row_bytes() * it.element_size, None, spares))
                .transpose()
        });
        Ok(Pools {
            fixed: fixed.collect::<Result<_>>()?,
            converted: converted.collect::<Result<_>>()?,
            stacked: stacked.map(|_| memory.pool(1, None, spares)).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn has_made_any(&self) -> bool {
        self.has_made_any.load(Relaxed)
    }

    /// Notes what these good samples show, given their loose outputs. Says whether nothing is left to find out.
    pub(super) fn learn<'a>(&self, samples: impl Iterator<Item = &'a [Loose]> + Clone) -> bool {
        self.has_made_any.fetch_or(samples.clone().next().is_some(), Relaxed);
        let (mut knows_all, loose) =
            (self.has_made_any(), self.outputs.iter().filter(|it| it.arrays.is_empty()));
        for (place, output) in loose.enumerate().filter(|(_, output)| output.pattern.get().is_none()) {
            let Field::Array(spec) = &output.field else { continue };
            let piece = |loose: &'a [Loose]| {
                if let Some(Loose::Piece(it)) = loose.get(place) { Some(it) } else { None }
            };
            match spec.pattern(&samples.clone().filter_map(piece).collect::<Vec<_>>()) {
                Some(pattern) => _ = output.pattern.set(Box::new(pattern)),
                None => knows_all = false,
            }
        }
        knows_all
    }

    /// Turns the foreign values that specs have to look into into native ones.
    pub(super) fn make_native(&self, chunk: &mut Chunk) {
        let is_due = |entry: &Entry| {
            let looks_into =
                |field: &Field| !matches!(field, Field::Json(_)) && field.source().has(&entry.name);
            matches!(entry.value, Value::Foreign(_))
                && self.outputs.iter().any(|output| looks_into(&output.field))
        };
        chunk.each_calling(
            &CallLocks::default(),
            |sample| sample.entries.iter().any(is_due),
            |sample, _, _| {
                for entry in sample.entries.iter_mut().filter(|entry| is_due(entry)) {
                    if let Value::Foreign(object) = &entry.value {
                        entry.value = object.to_native().map_err(|error| error.in_field(&entry.name))?;
                    }
                }
                Ok(())
            },
        );
    }

    /// Writes a sample's rows, and returns its other outputs.
    pub(super) fn fill(
        &self,
        sample: &Sample,
        luck: Luck,
        scratch: &mut Scratch,
        rows: &mut impl Rows,
    ) -> Result<Vec<Loose>> {
        let mut loose = Vec::new();
        for &number in &self.sequence {
            let output = &self.outputs[number];
            let entry = output.field.source().find(sample)?;
            let mut write = |bytes: &[u8]| rows.row(output.arrays.start).copy_from_slice(bytes);
            let filled = match &output.field {
                Field::Int(int) => int.take(&entry).map(|number| write(number.as_bytes())),
                Field::Float(float) => float.take(&entry).map(|number| write(number.as_bytes())),
                Field::Text(text) => text.take(&entry).map(|text| loose.push(Loose::Value(text))),
                Field::Json(_) => Json::take(&entry).map(|value| loose.push(Loose::Value(value))),
                Field::Bytes(_) => Bytes::take(&entry).map(|blob| loose.push(Loose::Bytes(blob))),
                Field::Array(array) => array.take(&entry).map(|piece| loose.push(Loose::Piece(piece))),
                Field::Image(image) => with_picture(&entry, |input| {
                    check_mask(image, input, sample)?;
                    self.render(number, image, input, luck, scratch, rows)
                }),
            };
            filled.map_err(|error| error.in_field(&entry.name))?;
        }
        Ok(loose)
    }

    fn render(
        &self,
        number: usize,
        image: &Image,
        input: Input,
        luck: Luck,
        scratch: &mut Scratch,
        rows: &mut impl Rows,
    ) -> Result<()> {
        let output = &self.outputs[number];
        scratch.views.resize(self.outputs.len(), None);
        let choice = match output.leader.and_then(|leader| scratch.views[leader]) {
            Some(view) => Choice::Follow(view),
            None => Choice::Draw(luck.random(Purpose::Augmentation, output.name_hash)),
        };
        let row = rows.row(output.arrays.start);
        let rendered = scratch.renderer.render(input, image, choice, output.conversion.as_ref(), row);
        scratch.renderer.trim();
        let Rendered { view, used_seek_points, deep_row } = rendered?;
        match deep_row {
            Some(floats) if floats.len() == row.len() => row.copy_from_slice(&floats),
            Some(floats) => scratch.deep_rows.push((output.arrays.start, floats)),
            None => {}
        }
        scratch.views[number] = Some(view);
        scratch.usage += Usage { images: 1, from_seek_points: used_seek_points.into(), bytes: 0 };
        if image.report_crop {
            rows.row(output.arrays.start + 1).copy_from_slice(view.geometry.report().as_bytes());
        }
        Ok(())
    }
}

/// Refuses a mask in the RGB that `decode` may have made of its palette or its 16 bits.
fn check_mask(image: &Image, input: Input, sample: &Sample) -> Result<()> {
    let is_rgb = matches!(input, Input::Pixels(array) if matches!(array.shape(), [_, _, 3]));
    if !(image.is_mask() && is_rgb && sample.has_lost_values) {
        return Ok(());
    }
    Err(Error::usage(
        "mode \"index\" needs a picture's stored values, and `decode` has made colours of them",
        "use decode(images=None) or decode(images=\"stored\")",
    ))
}

/// The output at the end of a chain of `like`.
fn leader(name: &str, field: &Field, fields: &[(String, Field)]) -> Result<Option<usize>> {
    let (mut field, mut leader) = (field, None);
    for _ in 0..=fields.len() {
        let Field::Image(Image { like: Some(like), .. }) = field else { return Ok(leader) };
        let number = fields.iter().position(|(name, field)| name == like && matches!(field, Field::Image(_)));
        let number = number.ok_or_else(|| {
            let cause = format!("output {name:?} is to be like {like:?}, and there is no image of that name");
            Error::usage(cause, "give the name of an image output, not of a field in the shard")
        })?;
        (field, leader) = (&fields[number].1, Some(number));
    }
    Err(Error::usage(
        format!("the `like` of output {name:?} leads round in a circle"),
        "let one output draw the crop",
    ))
}
