//! The outputs of a batch, worked out once: which arrays there are, and how a sample fills its rows.

use std::collections::HashSet;

use zerocopy::IntoBytes;

use crate::array::DType;
use crate::error::{Error, Result};
use crate::fields::Field;
use crate::image::{Choice, Geometry, Renderer};
use crate::memory::Conversion;
use crate::order::{Order, Purpose};
use crate::shard::Blob;

const KEY_COLUMN: &str = "__key__";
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
}

pub(crate) struct Recipe {
    pub(super) outputs: Vec<Output>,
    pub(super) arrays: Vec<ArraySpec>,
    /// The array that marks padding.
    pub(super) valid: Option<usize>,
    /// Numbers of outputs, with each leader before those that follow it.
    pub(super) sequence: Vec<usize>,
    /// Whether every member of a sample is read and handed over.
    pub(super) keeps_samples: bool,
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
    geometries: Vec<Option<Geometry>>,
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
                Field::Bytes(_) => {}
            }
            outputs.push(Output {
                name: name.clone(),
                field: field.clone(),
                arrays: first..arrays.len(),
                leader: leader(name, field, fields)?,
                conversion,
                name_hash: xxhash_rust::xxh3::xxh3_64(name.as_bytes()),
            });
        }
        let lists = outputs.iter().filter(|output| output.arrays.is_empty()).map(|output| &output.name);
        let mut taken = HashSet::from([KEY_COLUMN, VALID_COLUMN]);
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
        Ok(Self { outputs, arrays, valid, sequence, keeps_samples })
    }

    /// Bytes of batch memory for each sample.
    pub(crate) fn sample_bytes(&self) -> usize {
        self.arrays.iter().map(ArraySpec::row_bytes).sum()
    }

    /// Makes one output of the sample at `position` from its field. Outputs must come in `sequence`.
    pub(super) fn fill(
        &self,
        number: usize,
        (field, blob): (&str, &Blob),
        (order, position): (&Order, u64),
        scratch: &mut Scratch,
        rows: &mut impl Rows,
    ) -> Result<()> {
        let output = &self.outputs[number];
        let read = |fill: &mut dyn FnMut(&[u8]) -> Result<()>| blob.excerpt.with(blob.extent, fill);
        match &output.field {
            Field::Image(image) => read(&mut |data| {
                scratch.geometries.resize(self.outputs.len(), None);
                let choice = match output.leader.and_then(|leader| scratch.geometries[leader]) {
                    Some(geometry) => Choice::Follow(geometry),
                    None => Choice::Draw(order.random(Purpose::Augmentation, position, output.name_hash)),
                };
                let row = rows.row(output.arrays.start);
                let geometry = scratch.renderer.render(data, image, choice, output.conversion.as_ref(), row);
                scratch.renderer.trim();
                let geometry = *scratch.geometries[number].insert(geometry?);
                if image.report_crop {
                    rows.row(output.arrays.start + 1).copy_from_slice(geometry.report().as_bytes());
                }
                Ok(())
            }),
            Field::Int(int) => read(&mut |data| {
                rows.row(output.arrays.start).copy_from_slice(int.parse(field, data)?.as_bytes());
                Ok(())
            }),
            Field::Bytes(_) => read(&mut |_| Ok(())),
        }
    }
}

/// The output at the end of a chain of `like`.
fn leader(name: &str, field: &Field, fields: &[(String, Field)]) -> Result<Option<usize>> {
    let (mut field, mut leader) = (field, None);
    for _ in 0..=fields.len() {
        let Field::Image(crate::Image { like: Some(like), .. }) = field else { return Ok(leader) };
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
