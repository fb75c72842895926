//! Writes rows that hold several pictures: those of a sample's fields, or the frames of a video.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use glob::Pattern;
use zerocopy::IntoBytes;

use super::image_output::{ImageOutput, Place};
use super::memory::Overlay;
use super::{Output, Ragged, RowWriter, Scratch, Usage};
use crate::dataset::stages::matches;
use tarfeed_base::error::{Error, ErrorKind, Result};
use tarfeed_base::value::SampleField;
use tarfeed_base::value::array::DType;
use tarfeed_media::codec::with_pictures;
use tarfeed_media::image::{Erasure, Header, Input};

/// The writer of rows `[views, most, ...]`. Their pictures are always decoded on the CPU.
pub(super) struct Several {
    pub(super) images: ImageOutput,
    pub(super) most: usize,
}

impl Several {
    pub(super) fn new(images: ImageOutput) -> Self {
        Self { most: images.spec.most.unwrap_or(1), images }
    }

    /// Writes each view of one picture. A first picture starts the row anew.
    pub(super) fn write(&self, input: Input, place: Place, row: &mut RowWriter) -> Result<()> {
        let images = &self.images;
        images.check_mask(input, row)?;
        let RowWriter { seed, scratch: Scratch { renderer, plans, deferred, usage }, rows, .. } = row;
        if images.leader.is_some_and(|leader| plans[leader].views.len() <= place.number * images.views) {
            return Err(unlike_leader());
        }
        if place.number == 0 {
            deferred.overlays.retain(|(slot, _)| slot.array != images.first_array);
        }
        let header = Header::read(input, &images.spec.transform)?;
        images.plan(&header, *seed, place, plans)?;
        let plans = &plans[images.number].views[place.number * images.views..];
        let used_seek_points = renderer.decode(header, plans.iter(), |mut decoded| {
            let slots = (place.number..).step_by(self.most);
            slots.zip(plans).try_for_each(|image| images.render(&mut decoded, image, *rows, deferred))
        })?;
        *usage += Usage { images: 1, from_seek_points: used_seek_points.into(), ..Usage::default() };
        Ok(())
    }

    /// Ends a row in which `written` places are filled, of which `count` are the sample's own. The others become zeros.
    pub(super) fn finish(&self, written: usize, count: usize, row: &mut RowWriter) -> Result<()> {
        let (images, spec) = (&self.images, &self.images.spec);
        let Scratch { plans, deferred, .. } = &mut *row.scratch;
        if images.leader.is_some_and(|leader| plans[leader].count != count) {
            return Err(unlike_leader());
        }
        plans[images.number].count = count;
        plans[images.number].views.truncate(written * images.views);
        for slot in (0..images.views * self.most).filter(|slot| slot % self.most >= written) {
            images.image(slot, row.rows).fill(0);
            if images.memory_converts && spec.transform.dtype != DType::U8 {
                deferred.overlays.push((images.slot(slot), Overlay::Erase(Erasure::of_all(&spec.transform))));
            }
        }
        deferred.overlays.sort_by_key(|(slot, _)| (slot.array, slot.view));
        if spec.report_crop {
            let (reports, _) =
                row.rows.row(images.first_array + 1).as_chunks_mut::<{ size_of::<[i32; 5]>() }>();
            let each_view = reports.len() / images.views;
            for (at, report) in reports.iter_mut().enumerate() {
                let plan = plans[images.number].views.get(at % each_view * images.views + at / each_view);
                report.copy_from_slice(plan.map_or([0; 5], |plan| plan.report()).as_bytes());
            }
        }
        row.array(1 + usize::from(spec.report_crop)).copy_from_slice((count as i64).as_bytes());
        Ok(())
    }
}

fn unlike_leader() -> Error {
    Error::bad_sample(
        "it has another number of pictures than the output that it is like",
        "correct the sample",
    )
}

/// An [`Image`](super::Image) with `most`, in one loader.
pub(super) struct Pictures {
    several: Several,
    globs: Vec<Pattern>,
    /// Whether any sample has had a field for it.
    has_matched: AtomicBool,
}

impl Pictures {
    pub(super) fn new(several: Several, globs: Vec<Pattern>) -> Self {
        Self { several, has_matched: globs.is_empty().into(), globs }
    }
}

impl Output for Pictures {
    fn write(&self, field: &SampleField, row: &mut RowWriter) -> Result<Option<Ragged>> {
        let is_matched = |entry: &&SampleField| self.globs.iter().any(|glob| matches(glob, &entry.name));
        let mut fields: Vec<_> = match self.globs.is_empty() {
            true => vec![field],
            false => row.sample.entries.iter().filter(is_matched).collect(),
        };
        fields.sort_by_cached_key(|field| natural_key(&field.name));
        self.has_matched.fetch_or(!fields.is_empty(), Relaxed);

        let (mut number, mut draw, most) = (0, 0, self.several.most);
        for field in fields {
            let write = |input: Input| {
                if number == most {
                    let cause = format!("the sample has more than {most} pictures");
                    return Err(Error::bad_sample(cause, "raise `most`, or drop some in `map`"));
                }
                if !matches!(input, Input::Frame { number: 1.., .. }) {
                    draw = number;
                }
                self.several.write(input, Place { number, draw }, row).map(|()| number += 1)
            };
            with_pictures(field, write).map_err(|error| error.in_field(&field.name))?;
        }
        self.several.finish(number, number, row).map(|()| None)
    }

    fn doubt(&self) -> Option<Error> {
        (!self.has_matched.load(Relaxed)).then(|| {
            let patterns = Vec::from_iter(self.globs.iter().map(Pattern::as_str)).join(";");
            Error::new(
                ErrorKind::Batch,
                format!("no field matches {patterns:?}, in this batch or in samples from all over the data"),
                "correct the pattern; if pictures are that rare, give every sample an empty list under such a name",
            )
        })
    }
}

/// Returns what sorts `2.jpg` before `10.jpg`: each run of digits by its value, and each other run as text.
fn natural_key(name: &str) -> (Vec<(usize, &[u8])>, &str) {
    let runs = name.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    let key = runs.map(|run| match run.iter().position(|&byte| byte != b'0') {
        _ if !run[0].is_ascii_digit() => (usize::MAX, run),
        first => (run.len() - first.unwrap_or(run.len()), &run[first.unwrap_or(run.len())..]),
    });
    (key.collect(), name)
}
