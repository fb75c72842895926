//! Writes a sample's images. The first output of a picture writes all the others of it too, from one decode.

use zerocopy::IntoBytes;

use super::memory::{ImageSlot, Overlay, StagedPicture};
use super::{Binding, Deferred, Image, Output, Ragged, RowWriter, Rows, Scratch, Usage};
use tarfeed_base::error::{Error, Result};
use tarfeed_base::random::{SampleSeed, hash};
use tarfeed_base::value::SampleField;
use tarfeed_media::codec::with_picture;
use tarfeed_media::image::{Choice, Conversion, Decoded, Header, Input, PicturePlan};

/// An [`Image`] in one loader.
pub(super) struct ImageOutput {
    pub(super) spec: Image,
    /// The output's place among the batch's outputs.
    pub(super) number: usize,
    pub(super) first_array: usize,
    /// The output whose geometry it takes.
    pub(super) leader: Option<usize>,
    pub(super) views: usize,
    /// What workers do to its pixels.
    conversion: Option<Conversion>,
    /// Whether the batch memory converts and erases, so that workers write only bytes.
    pub(super) memory_converts: bool,
    pub(super) name_hash: u64,
}

/// The plans of one output, for the sample in hand.
#[derive(Default)]
pub(super) struct Plans {
    /// A plan for each view, of one picture after the other.
    pub(super) views: Vec<PicturePlan>,
    /// How many pictures there are, if there may be several.
    pub(super) count: usize,
    /// Where a video's clip starts, as [`Clip::start`](super::Clip::start) has it.
    pub(super) start: u64,
    /// The output from whose decode it is written, once that is known.
    pub(super) decoded_by: Option<usize>,
}

/// One of a sample's pictures.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// Its place among them.
    pub(super) number: usize,
    /// Which draw it takes. The frames of a clip all take one.
    pub(super) draw: usize,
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
    pub(super) fn new(spec: Image, binding: Binding, views: usize) -> Self {
        let Binding { number, first_array, leader, memory_converts, .. } = binding;
        let name_hash = binding.name_hash();
        let (leader, conversion) =
            (leader.map(|it| it.number), spec.transform.conversion().filter(|_| !memory_converts));
        Self { spec, number, first_array, leader, views, conversion, memory_converts, name_hash }
    }

    /// Writes every output that shows this field as this one does.
    fn write_all(&self, input: Input, field: &str, row: &mut RowWriter) -> Result<()> {
        self.check_mask(input, row)?;
        let RowWriter { sample, seed, scratch, rows, later, device, .. } = row;
        let Scratch { renderer, plans, deferred, usage } = scratch;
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
                other.plan(&header, *seed, Place::default(), plans)?;
                plans[other.number].decoded_by = own;
            }
        }
        let members = candidates.filter(|other| plans[other.number].decoded_by == own);
        let images = members.clone().flat_map(|member| {
            plans[member.number].views.iter().enumerate().map(move |(view, plan)| (member, view, plan))
        });
        members.clone().for_each(|member| member.report_crops(&plans[member.number].views, *rows));

        let specs = images.clone().map(|(member, _, plan)| (plan, &member.spec.transform));
        let staged = device.map(|device| renderer.offer(&header, specs, |picture| device.stage(picture)));
        if let Some((record, used_seek_points)) = staged.transpose()?.flatten() {
            images.clone().for_each(|(member, view, plan)| member.defer_erasing(view, plan, deferred));
            let slots = images.map(|(member, view, _)| member.slot(view)).collect();
            deferred.pictures.push(StagedPicture { record, slots });
            *usage += Usage { images: 1, from_seek_points: used_seek_points.into(), on_device: 1, bytes: 0 };
            return Ok(());
        }
        let used_seek_points =
            renderer.decode(header, images.clone().map(|(.., plan)| plan), |mut decoded| {
                images.into_iter().try_for_each(|(member, view, plan)| {
                    member.render(&mut decoded, (view, plan), *rows, deferred)
                })
            })?;
        *usage += Usage { images: 1, from_seek_points: used_seek_points.into(), ..Usage::default() };
        Ok(())
    }

    /// Refuses a mask in the RGB that `decode` may have made of its palette or its 16 bits.
    pub(super) fn check_mask(&self, input: Input, row: &RowWriter) -> Result<()> {
        let is_rgb = matches!(input, Input::Pixels(array) if matches!(array.shape(), [_, _, 3]));
        if !(self.spec.transform.is_mask() && is_rgb && row.sample.has_lost_values) {
            return Ok(());
        }
        Err(Error::usage(
            "mode \"index\" needs a picture's stored values, and `decode` has made colours of them",
            "use decode(images=None) or decode(images=\"stored\")",
        ))
    }

    /// Draws the plan of each view of one picture.
    pub(super) fn plan(
        &self,
        header: &Header,
        seed: SampleSeed,
        place: Place,
        plans: &mut [Plans],
    ) -> Result<()> {
        let (mut all, first) = (std::mem::take(&mut plans[self.number].views), place.number * self.views);
        all.resize_with(first + self.views, PicturePlan::default);
        for (view, plan) in all[first..].iter_mut().enumerate() {
            // The first view of the first picture is the image that the output would give of that alone.
            let which = (place.draw << 32 | view) as u64;
            let subject = if which == 0 { self.name_hash } else { hash(self.name_hash, which) };
            let leader = self.leader.map(|leader| &plans[leader].views[first + view]);
            header.plan(&self.spec.transform, Choice { seed, subject, leader }, plan)?;
        }
        plans[self.number].views = all;
        Ok(())
    }

    pub(super) fn slot(&self, view: usize) -> ImageSlot {
        ImageSlot { array: self.first_array, view }
    }

    /// Returns the bytes of one of the images in a row.
    pub(super) fn image<'a>(&self, view: usize, rows: &'a mut dyn Rows) -> &'a mut [u8] {
        let row = rows.row(self.first_array);
        let len = row.len() / (self.views * self.spec.most.unwrap_or(1));
        &mut row[view * len..][..len]
    }

    pub(super) fn render(
        &self,
        decoded: &mut Decoded,
        (view, plan): (usize, &PicturePlan),
        rows: &mut dyn Rows,
        deferred: &mut Deferred,
    ) -> Result<()> {
        let (image, spec) = (self.image(view, rows), &self.spec.transform);
        match (decoded.render(plan, spec, self.conversion.as_ref(), image)?, self.memory_converts) {
            (None, false) => plan.erase(spec, image),
            (None, true) => self.defer_erasing(view, plan, deferred),
            (Some(floats), false) => image.copy_from_slice(&floats),
            (Some(floats), true) => deferred.overlays.push((self.slot(view), Overlay::Finished(floats))),
        }
        Ok(())
    }

    fn defer_erasing(&self, view: usize, plan: &PicturePlan, deferred: &mut Deferred) {
        let erasures = plan.erasures(&self.spec.transform);
        deferred.overlays.extend(erasures.map(|erasure| (self.slot(view), Overlay::Erase(erasure))));
    }

    fn report_crops(&self, plans: &[PicturePlan], rows: &mut dyn Rows) {
        if self.spec.report_crop {
            let reports = rows.row(self.first_array + 1).chunks_exact_mut(size_of::<[i32; 5]>());
            plans
                .iter()
                .zip(reports)
                .for_each(|(plan, report)| report.copy_from_slice(plan.report().as_bytes()));
        }
    }
}
