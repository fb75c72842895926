//! Batch memory for arrays that stay on the CPU.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use memmap2::{Advice, MmapMut};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{BatchMemory, Buffer, BufferPool, Conversion};
use tarfeed_base::error::{Error, Result};

/// The smallest buffer that is mapped. Larger buffers are mapped, and reused so that their pages are faulted in
/// only once. Smaller ones come from the heap, since a program may keep more of them than it can have mappings.
const MIN_MAPPED_BYTES: usize = 1 << 20;
/// How long a full pool waits for a buffer before it maps one more. A loop holds two batches only until it has
/// reassigned its variable, and the workers have other batches to make meanwhile.
const WAIT_FOR_SPARE: Duration = Duration::from_millis(20);

pub(crate) struct HostMemory;

impl BatchMemory for HostMemory {
    fn converts(&self) -> bool {
        false
    }

    fn pool(&self, row_bytes: usize, spares: usize) -> Result<Box<dyn BufferPool>> {
        let (returns, spares) = crossbeam_channel::bounded(spares);
        Ok(Box::new(HostPool { row_bytes, spares, returns: Arc::new(returns), mapped: Arc::default() }))
    }
}

#[derive(Clone)]
struct HostPool {
    row_bytes: usize,
    spares: Receiver<MmapMut>,
    returns: Arc<Sender<MmapMut>>,
    /// How many buffers it has mapped.
    mapped: Arc<AtomicUsize>,
}

impl BufferPool for HostPool {
    fn for_rows(&self, _: usize, _: Option<&Conversion>) -> Box<dyn BufferPool> {
        Box::new(self.clone())
    }

    fn take(&self, rows: usize) -> Result<Box<dyn Buffer>> {
        let len = rows.saturating_mul(self.row_bytes);
        if len < MIN_MAPPED_BYTES {
            let lines = Line::new_vec_zeroed(len.div_ceil(size_of::<Line>()));
            return Ok(Box::new(Small(lines.map_err(|_| Error::out_of_memory(len))?)));
        }
        let is_full = self.spares.capacity() == Some(self.mapped.load(Relaxed) + 1);
        let spare = self.spares.recv_timeout(if is_full { WAIT_FOR_SPARE } else { Duration::ZERO });
        let map = match spare.ok().filter(|map| map.len() >= len) {
            Some(map) => map,
            None => {
                let map = MmapMut::map_anon(len).map_err(|_| Error::out_of_memory(len))?;
                _ = map.advise(Advice::HugePage);
                self.mapped.fetch_add(1, Relaxed);
                map
            }
        };
        Ok(Box::new(Large {
            map: Some(map),
            spares: Arc::downgrade(&self.returns),
            generation: tarfeed_base::fork::fork_generation(),
        }))
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

struct Small(Vec<Line>);

impl Buffer for Small {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.as_mut_bytes()
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn on_host(&self) -> Option<&[u8]> {
        Some(self.0.as_bytes())
    }
}

struct Large {
    /// The memory, which is `None` only while being dropped.
    map: Option<MmapMut>,
    spares: Weak<Sender<MmapMut>>,
    /// The fork generation that made it. A forked child's copy of the queue may be stuck halfway through another
    /// thread's turn.
    generation: u32,
}

impl Buffer for Large {
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.map.as_deref_mut().unwrap_or_default()
    }

    fn filled(&mut self, _: usize) -> Result<()> {
        Ok(())
    }

    fn on_host(&self) -> Option<&[u8]> {
        self.map.as_deref()
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        if let (Some(map), Some(spares)) = (self.map.take(), self.spares.upgrade())
            && self.generation == tarfeed_base::fork::fork_generation()
        {
            _ = spares.try_send(map);
        }
    }
}
