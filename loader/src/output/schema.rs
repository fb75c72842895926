//! The outputs of a loader's batches, worked out once: which arrays there are, and how a sample fills its rows.

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{ArrayLayout, Binding, Field, Leader, NamedOutput, Pools, Ragged, RowWriter, Rows, Scratch};
use crate::dataset::stages::{Chunk, PictureUse, Projection, matches};
use crate::output::batch::Column;
use crate::output::memory::DeviceDecoder;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::SampleSeed;
use tarfeed_base::value::array::{Array, DType};
use tarfeed_base::value::{KEY, Sample, SampleField, Value};

const VALID_COLUMN: &str = "__valid__";

/// What a loader's settings decide about its batches, besides the outputs.
#[derive(Clone, Copy, Default)]
pub(crate) struct BatchForm {
    /// Whether every member of a sample is read and handed over.
    pub(crate) keeps_samples: bool,
    /// Whether the last batch is filled with repeats, which a further array marks.
    pub(crate) is_padded: bool,
    /// Whether the batch memory converts images itself.
    pub(crate) memory_converts: bool,
}

/// The outputs of a loader, and the arrays that each of its batches has.
pub(crate) struct BatchSchema {
    outputs: Vec<Arc<NamedOutput>>,
    pub(crate) arrays: Vec<ArrayLayout>,
    /// The array that marks padding.
    pub(crate) valid: Option<usize>,
    /// The outputs in the order in which they are written: those that follow an image come last, images first.
    sequence: Vec<Arc<NamedOutput>>,
    /// Whether every member of a sample is read and handed over.
    pub(crate) keeps_samples: bool,
    /// Whether any sample has turned out good.
    has_made_any: Arc<AtomicBool>,
}

impl BatchSchema {
    /// Returns the schema of each aspect bucket of these `sizes`, or without any the one schema of all batches.
    pub(crate) fn for_buckets(
        fields: &[(String, Field)],
        form: BatchForm,
        sizes: &[(u32, u32)],
    ) -> Result<Vec<Arc<Self>>> {
        let follows = |field: &Field| field.image().is_some_and(|image| image.follows_bucket);
        if sizes.is_empty() {
            if let Some((name, _)) = fields.iter().find(|(_, field)| follows(field)) {
                let cause =
                    format!("output {name:?} takes its size from a bucket, and there are none with sizes");
                return Err(Error::usage(cause, "give the Loader buckets=AspectBuckets(sizes)"));
            }
            return Self::new(fields, form, None).map(|schema| vec![Arc::new(schema)]);
        }
        let mut schemas: Vec<Arc<Self>> = Vec::new();
        for &size in sizes {
            let fields: Vec<_> =
                fields.iter().map(|(name, field)| (name.clone(), field.in_bucket(size))).collect();
            schemas.push(Arc::new(Self::new(&fields, form, schemas.first().map(Arc::as_ref))?));
        }
        Ok(schemas)
    }

    /// Makes a schema. It shares what is learned of the samples with that of the `first` bucket.
    pub(crate) fn new(fields: &[(String, Field)], form: BatchForm, first: Option<&Self>) -> Result<Self> {
        let (mut outputs, mut arrays) = (Vec::new(), Vec::<ArrayLayout>::new());
        for (number, (name, field)) in fields.iter().enumerate() {
            field.check()?;
            let (first_array, leader) = (arrays.len(), leader(name, field, fields)?);
            let like = fields.iter().position(|(name, _)| field.spec().like() == Some(name));
            let memory_converts = form.memory_converts;
            let (output, own) =
                field.spec().bind(Binding { name, number, first_array, like, leader, memory_converts });
            let is_ragged = own.iter().all(|array| array.name != *name);
            arrays.extend(own);
            outputs.push(match first.filter(|_| is_ragged) {
                Some(first) => first.outputs[number].clone(),
                None => {
                    let (globs, arrays) = (field.spec().globs()?, first_array..arrays.len());
                    Arc::new(NamedOutput {
                        name: name.clone(),
                        field: field.clone(),
                        globs,
                        output,
                        arrays,
                        is_ragged,
                    })
                }
            });
        }
        let ragged = outputs.iter().filter(|output| output.is_ragged).map(|output| &output.name);
        let mut taken = HashSet::from([KEY, VALID_COLUMN]);
        if let Some(name) =
            arrays.iter().map(|array| &array.name).chain(ragged).find(|name| !taken.insert(name))
        {
            return Err(Error::usage(
                format!("the output name {name:?} is taken"),
                "give each output a name of its own",
            ));
        }
        let valid = form.is_padded.then(|| {
            arrays.push(ArrayLayout::new(VALID_COLUMN, DType::Bool, Vec::new()));
            arrays.len() - 1
        });
        let mut sequence = outputs.clone();
        sequence.sort_by_key(|named| named.field.spec().like().map(|_| named.output.as_image().is_none()));
        Ok(Self {
            outputs,
            arrays,
            valid,
            sequence,
            keeps_samples: form.keeps_samples,
            has_made_any: first.map_or_else(Arc::default, |first| first.has_made_any.clone()),
        })
    }

    /// Returns the bytes of batch memory that each sample takes.
    pub(crate) fn sample_bytes(&self) -> usize {
        self.arrays.iter().map(ArrayLayout::row_bytes).sum()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|output| output.name.as_str())
    }

    pub(crate) fn picture_uses(&self) -> impl Iterator<Item = PictureUse<'_>> {
        self.outputs.iter().filter_map(|output| output.field.spec().picture_use(&output.name))
    }

    pub(super) fn ragged_outputs(&self) -> impl Iterator<Item = &Arc<NamedOutput>> {
        self.outputs.iter().filter(|output| output.is_ragged)
    }

    pub(crate) fn projection(&self) -> Projection {
        let selectors = self.outputs.iter().map(|output| output.field.spec().selector().clone());
        let heads: Option<Vec<_>> =
            self.outputs.iter().map(|output| output.field.spec().head_bytes()).collect();
        let globs = self.outputs.iter().flat_map(|output| output.globs.clone());
        if self.keeps_samples { Projection::all() } else { Projection::of(selectors).with_globs(globs) }
            .with_pictures(self.picture_uses().next().is_some())
            .with_head_bytes(heads.and_then(|heads| heads.into_iter().max()).filter(|_| !self.keeps_samples))
    }

    pub(crate) fn has_made_any(&self) -> bool {
        self.has_made_any.load(Relaxed)
    }

    /// Notes what these good samples show, given their ragged values. Returns whether nothing is left to find out.
    pub(crate) fn learn<'a>(&self, samples: impl Iterator<Item = &'a [Ragged]> + Clone) -> bool {
        self.has_made_any.fetch_or(samples.clone().next().is_some(), Relaxed);
        let knows_rest = self.has_made_any() && self.doubt().is_none();
        self.ragged_outputs().enumerate().fold(knows_rest, |knows_all, (place, named)| {
            named.output.learn(&mut samples.clone().filter_map(|parts| parts.get(place))) && knows_all
        })
    }

    /// Returns the mistake in an output's settings that all samples so far point to, if there is one.
    pub(crate) fn doubt(&self) -> Option<Error> {
        self.outputs.iter().find_map(|named| named.output.doubt())
    }

    /// Turns the foreign values that specs have to look into into native ones.
    pub(crate) fn make_native(&self, chunk: &mut Chunk) {
        let reads = |NamedOutput { field, globs, .. }: &NamedOutput, name: &str| {
            !field.spec().takes_foreign() && field.spec().selector().has(name)
                || globs.iter().any(|glob| matches(glob, name))
        };
        chunk.make_native(|name| self.outputs.iter().any(|output| reads(output, name)));
    }

    /// Writes a sample's rows, and returns its ragged values.
    pub(crate) fn fill(
        &self,
        sample: &Sample,
        seed: SampleSeed,
        scratch: &mut Scratch,
        rows: &mut dyn Rows,
        device: Option<&dyn DeviceDecoder>,
    ) -> Result<Vec<Ragged>> {
        scratch.plans.resize_with(self.outputs.len(), Default::default);
        scratch.plans.iter_mut().for_each(|plans| plans.decoded_by = None);
        let (mut row, mut ragged) =
            (RowWriter { sample, seed, scratch, rows, device, later: &[], first_array: 0 }, Vec::new());
        for (at, named) in self.sequence.iter().enumerate() {
            let NamedOutput { field, globs, output, arrays, .. } = &**named;
            (row.first_array, row.later) = (arrays.start, &self.sequence[at + 1..]);
            let selector = field.spec().selector();
            let is_null = !globs.is_empty() || field.spec().default().is_some() && !selector.is_in(sample);
            ragged.extend(if is_null {
                output.write(&SampleField::new("", Value::Null), &mut row)?
            } else {
                let entry = selector.find(sample)?;
                output.write(&entry, &mut row).map_err(|error| error.in_field(&entry.name))?
            });
        }
        Ok(ragged)
    }

    /// Makes a batch's columns of its finished `arrays`, and of each sample's ragged values.
    pub(crate) fn columns(
        &self,
        arrays: Vec<Array>,
        ragged: Vec<Vec<Ragged>>,
        keys: &[OsString],
        pools: &Pools,
    ) -> Result<Vec<(String, Column)>> {
        let mut arrays =
            self.arrays.iter().zip(arrays).map(|(layout, array)| (layout.name.clone(), Column::Array(array)));
        let mut ragged: Vec<_> = ragged.into_iter().map(Vec::into_iter).collect();
        let (mut columns, mut pools) = (Vec::new(), pools.ragged.iter());
        for NamedOutput { name, field, output, arrays: own, is_ragged, .. } in
            self.outputs.iter().map(Arc::as_ref)
        {
            if let Some(pool) = is_ragged.then(|| pools.next()).flatten() {
                let column =
                    output.collate(ragged.iter_mut().filter_map(Iterator::next).collect(), keys, &**pool);
                let source = field.spec().selector().written();
                columns.push((name.clone(), column.map_err(|error| error.in_field(source))?));
            }
            columns.extend(arrays.by_ref().take(own.len()));
        }
        columns.extend(arrays);
        Ok(columns)
    }
}

/// Returns the output at the end of a chain of `like`.
fn leader<'a>(name: &str, field: &'a Field, fields: &'a [(String, Field)]) -> Result<Option<Leader<'a>>> {
    let most = field.image().and_then(|image| image.most);
    let (mut field, mut leader) = (field, None);
    for _ in 0..=fields.len() {
        let Some(like) = field.spec().like() else { return Ok(leader) };
        let found = fields.iter().position(|(name, _)| name == like);
        let found = found.and_then(|number| Some(Leader { number, image: fields[number].1.image()? }));
        let found = found.ok_or_else(|| {
            let cause = format!("output {name:?} is to be like {like:?}, and there is no image of that name");
            Error::usage(cause, "give the name of an image output, not of a field in the shard")
        })?;
        if found.image.most != most {
            return Err(Error::usage(
                format!("output {name:?} is to be like {like:?}, which has another number of pictures"),
                "give both the same `most` or `frames`",
            ));
        }
        if found.image.transform.effects().moves_unseen {
            return Err(Error::usage(
                format!(
                    "output {name:?} is to be like {like:?}, whose function may move pixels where it cannot follow"
                ),
                "if it only changes colours, give it as augment.Function(fn, moves_pixels=False)",
            ));
        }
        (field, leader) = (&fields[found.number].1, Some(found));
    }
    Err(Error::usage(
        format!("the `like` of output {name:?} leads round in a circle"),
        "let one output draw the crop",
    ))
}
