//! Writes a sample's images. The first output of a picture writes all the others of it too, from one decode.

use zerocopy::IntoBytes;

use super::{Binding, Image, Output, Ragged, RowWriter, Rows, Scratch, Usage};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::{SampleSeed, hash};
use tarfeed_base::value::SampleField;
use tarfeed_media::codec::with_picture;
use tarfeed_media::image::{Choice, Conversion, Decoded, Header, Input, PicturePlan};

/// An [`Image`] in one loader.
pub(super) struct ImageOutput {
    spec: Image,
    /// The output's place among the batch's outputs.
    number: usize,
    first_array: usize,
    /// The output whose geometry it takes.
    leader: Option<usize>,
    views: usize,
    /// What workers do to its pixels.
    conversion: Option<Conversion>,
    /// The hash that its random draws follow from, so that adding an output changes no other.
    name_hash: u64,
}

/// The plans of one output, for the sample in hand.
#[derive(Default)]
pub(super) struct Plans {
    /// A plan for each view.
    pub(super) views: Vec<PicturePlan>,
    /// The output from whose decode it is written, once that is known.
    pub(super) decoded_by: Option<usize>,
}

impl Output for ImageOutput {
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
        if row.scratch.plans[self.number].decoded_by.is_none() {
            with_picture(field, |input| self.write_all(input, &field.name, row))?;
        }
        Ok(None)
    }

    fn as_image(&self) -> Option<&ImageOutput> {
        Some(self)
    }
}

impl ImageOutput {
    pub(super) fn new(spec: Image, binding: Binding, views: usize, conversion: Option<Conversion>) -> Self {
        let Binding { name, number, first_array, leader, .. } = binding;
        let name_hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        Self { spec, number, first_array, leader: leader.map(|it| it.number), views, conversion, name_hash }
    }

    /// Writes every output that shows this field as this one does.
    fn write_all(&self, input: Input, field: &str, row: &mut RowWriter) -> Result<()> {
        self.check_mask(input, row)?;
        let RowWriter { sample, seed, scratch, rows, later, .. } = row;
        let Scratch { renderer, plans, deep_rows, usage } = scratch;
        let (header, own) = (Header::read(input, &self.spec.transform)?, Some(self.number));
        let candidates = [self].into_iter().chain(later.iter().filter_map(|named| named.output.as_image()));
        for other in candidates.clone() {
            // A follower may be turned as its leader is, so it shares a decode only with that or with its fellows.
            let is_turned_alike = other.leader == self.leader
                || other.leader.is_some_and(|leader| plans[leader].decoded_by == own);
            let is_same_field = || other.spec.source.pick(sample.names()) == Some(field);
            if other.number == self.number
                || is_turned_alike && is_same_field() && header.serves(&other.spec.transform)
            {
                other.plan(&header, *seed, plans)?;
                plans[other.number].decoded_by = own;
            }
        }
        let members = candidates.filter(|other| plans[other.number].decoded_by == own);
        let all_plans = members.clone().flat_map(|member| &plans[member.number].views);
        let used_seek_points = renderer.decode(header, all_plans, |mut decoded| {
            members.into_iter().try_for_each(|member| {
                member.render(&mut decoded, &plans[member.number].views, *rows, deep_rows)
            })
        })?;
        *usage += Usage { images: 1, from_seek_points: used_seek_points.into(), bytes: 0 };
        Ok(())
    }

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

    fn plan(&self, header: &Header, seed: SampleSeed, plans: &mut [Plans]) -> Result<()> {
        let mut views = std::mem::take(&mut plans[self.number].views);
        views.resize_with(self.views, PicturePlan::default);
        for (view, plan) in views.iter_mut().enumerate() {
            // The first view is the image that the output would give without views.
            let subject = if view == 0 { self.name_hash } else { hash(self.name_hash, view as u64) };
            let leader = self.leader.map(|leader| &plans[leader].views[view]);
            header.plan(&self.spec.transform, Choice { seed, subject, leader }, plan)?;
        }
        plans[self.number].views = views;
        Ok(())
    }

    fn render(
        &self,
        decoded: &mut Decoded,
        plans: &[PicturePlan],
        rows: &mut dyn Rows,
        deep_rows: &mut Vec<(usize, Vec<u8>)>,
    ) -> Result<()> {
        let (row, mut floats) = (rows.row(self.first_array), Vec::new());
        for (plan, image) in plans.iter().zip(row.chunks_exact_mut(row.len() / self.views)) {
            match decoded.render(plan, &self.spec.transform, self.conversion.as_ref(), image)? {
                Some(deep) if deep.len() == image.len() => image.copy_from_slice(&deep),
                Some(deep) => floats.extend(deep),
                None => {}
            }
        }
        if !floats.is_empty() {
            deep_rows.push((self.first_array, floats));
        }
        if self.spec.report_crop {
            let reports = rows.row(self.first_array + 1).chunks_exact_mut(size_of::<[i32; 5]>());
            plans
                .iter()
                .zip(reports)
                .for_each(|(plan, report)| report.copy_from_slice(plan.report().as_bytes()));
        }
        Ok(())
    }
}
