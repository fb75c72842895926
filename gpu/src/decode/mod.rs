//! Decodes, resizes and augments a batch's JPEGs on the device.
//!
//! - `records` has the structs that the kernels read, and `encode` lays a picture out in them.
//! - `arena` has the pinned memory that workers write records to.
//! - `wave` launches the kernels on as many pictures as the scratch space holds.

mod arena;
mod encode;
mod records;
mod wave;

use std::any::Any;
use std::sync::{Arc, Mutex};

use arena::{Arena, CHUNK_BYTES, Piece};
use encode::{Draft, Summary};
use records::{ImageJob, PictureJob};
use tarfeed::internal::Unpoisoned;
use tarfeed::memory::plan::DevicePicture;
use tarfeed::memory::{Buffer, DeviceDecoder, DeviceRow};
use tarfeed::{Error, Result};
pub(crate) use wave::Kernels;
use wave::Wave;
use zerocopy::{FromBytes, IntoBytes};

use crate::context::MAX_GRID_HEIGHT;
use crate::heap::{Event, Heap, Mirror, with_room};
use crate::staging::Staged;

/// The most scratch space. A batch that needs more goes through the kernels in waves.
const MAX_SCRATCH: usize = 256 << 20;

/// One picture, ready to be copied to the device.
struct Record {
    piece: Piece,
    summary: Summary,
}

/// The decoder of one loader.
pub(crate) struct Decoder {
    heap: Arc<Heap>,
    kernels: Kernels,
    arena: Arena,
    state: Mutex<State>,
}

/// What is reused from batch to batch.
#[derive(Default)]
struct State {
    /// The address and the length of the scratch space.
    scratch: (u64, usize),
    /// A batch's picture jobs, and then its image jobs.
    jobs: Option<Mirror>,
    /// The end of the last batch's work, and the records that it reads. A cancelled wait leaves them here.
    done: Option<Event>,
    in_use: Vec<Piece>,
}

impl Decoder {
    pub(crate) fn new(heap: Arc<Heap>, kernels: Kernels) -> Self {
        Self { arena: Arena::new(heap.clone()), heap, kernels, state: Mutex::default() }
    }

    /// Gives the scratch space room for the largest picture, and for at least half of all that it may hold.
    fn grow(&self, scratch: &mut (u64, usize), needs: impl Iterator<Item = usize> + Clone) -> Result<()> {
        let (largest, all) = (needs.clone().max().unwrap_or(0), needs.sum::<usize>());
        if scratch.1 < largest.max(all.min(MAX_SCRATCH) / 2) {
            let len = (all + all / 4).max(2 * scratch.1).min(MAX_SCRATCH);
            *scratch = (self.heap.allocate(len)?, len);
        }
        Ok(())
    }
}

impl DeviceDecoder for Decoder {
    fn stage(&self, picture: &DevicePicture) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let fits =
            |draft: &Draft| draft.len() <= CHUNK_BYTES && draft.summary.images.len() <= MAX_GRID_HEIGHT;
        let Some(draft) = Draft::new(picture).filter(fits) else { return Ok(None) };
        let piece = self.arena.write(draft.len(), |bytes| draft.write(bytes))?;
        Ok(Some(Box::new(Record { piece, summary: draft.summary })))
    }

    fn decode(&self, rows: &[DeviceRow], buffers: &mut [Box<dyn Buffer>]) -> Result<Vec<usize>> {
        let mut arrays =
            buffers.iter_mut().map(|buffer| Staged::of(&mut **buffer)).collect::<Result<Vec<_>>>()?;
        arrays.iter_mut().for_each(|array| array.made_on_device.clear());
        let mut pictures = Vec::with_capacity(rows.len());
        for (row, picture) in
            rows.iter().enumerate().flat_map(|(row, all)| all.iter().map(move |it| (row, it)))
        {
            let record = picture.record.downcast_ref::<Record>();
            pictures.push((
                row,
                record.ok_or_else(|| Error::internal("a record is another decoder's"))?,
                &picture.slots,
            ));
        }
        if pictures.is_empty() {
            return Ok(Vec::new());
        }

        let mut state = self.state.lock().unpoisoned();
        let State { scratch, jobs, done, in_use } = &mut *state;
        let done = match done {
            Some(done) => done.wait().map(|()| done)?,
            None => done.insert(self.heap.event()?),
        };
        self.grow(scratch, pictures.iter().map(|(_, record, _)| record.summary.scratch))?;
        let (mut waves, mut picture_jobs, mut image_jobs) = (Vec::<Wave>::new(), Vec::new(), Vec::new());
        for &(row, Record { piece, summary }, slots) in &pictures {
            let mut wave = waves.pop_if(|wave| wave.has_room_for(summary, scratch.1)).unwrap_or_default();
            let (picture, scratch) = (piece.address(), scratch.0 + wave.add(summary) as u64);
            waves.push(wave);
            picture_jobs.push(PictureJob { picture, scratch, is_doubted: 0 });
            for (image, slot) in summary.images.iter().zip(slots) {
                let array = &mut arrays[slot.array];
                array.made_on_device.extend((slot.view == 0).then_some(row));
                let result = array.row_address(row) + (slot.view * image.bytes) as u64;
                image_jobs.push(ImageJob { image: picture + image.offset as u64, scratch, result });
            }
        }

        let (table, picture_bytes) =
            ([picture_jobs.as_bytes(), image_jobs.as_bytes()].concat(), picture_jobs.as_bytes().len());
        let jobs = with_room(jobs, &self.heap, table.len())?;
        jobs.bytes_mut()[..table.len()].copy_from_slice(&table);
        *in_use = Piece::joined(pictures.iter().map(|(_, record, _)| &record.piece));
        // SAFETY: the records and the jobs stay as they are until `done`. They lead only to the scratch space and to
        // rows of the staging buffers, which nothing but this stream uses between their deliveries.
        self.heap.run("decode on the GPU", |driver, stream| unsafe {
            in_use.iter().try_for_each(|piece| piece.upload(driver, stream))?;
            jobs.upload(driver, 0..table.len(), stream)?;
            arrays.iter().try_for_each(|array| array.await_last_delivery(driver, stream))?;
            let mut next_jobs = [jobs.address, jobs.address + picture_bytes as u64];
            waves.iter().try_for_each(|wave| wave.launch(driver, &self.kernels, &mut next_jobs, stream))?;
            jobs.download(driver, picture_bytes, stream)?;
            done.record(driver, stream)
        })?;
        done.wait()?;
        in_use.clear();

        let jobs = <[PictureJob]>::ref_from_bytes(&jobs.bytes_mut()[..picture_bytes]);
        let jobs = jobs.map_err(|_| Error::internal("pinned memory is not aligned"))?.iter().zip(&pictures);
        let mut doubted: Vec<_> =
            jobs.filter(|(job, _)| job.is_doubted != 0).map(|(_, &(row, ..))| row).collect();
        doubted.dedup();
        Ok(doubted)
    }
}
