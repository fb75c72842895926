//! Global or shared memory, which checks each access for bounds, alignment, unwritten bytes and races.

use std::ops::Range;

use crate::Fault;
use crate::races::{Clock, Stamp};

/// The addresses left free after each allocation, so that a stray access meets no other.
const GAP: u64 = 1 << 20;

/// The bytes of an allocation.
pub(crate) enum Bytes {
    Owned(Vec<u8>),
    /// The memory of a tensor that a test passes off as a device's.
    Lent(&'static mut [u8]),
}

struct Allocation {
    start: u64,
    bytes: Bytes,
    /// Each byte's last write and last reads, as packed stamps.
    stamps: Vec<[u64; 2]>,
}

impl Allocation {
    fn parts(&mut self, range: Range<usize>) -> (&mut [u8], &mut [[u64; 2]]) {
        let bytes = match &mut self.bytes {
            Bytes::Owned(bytes) => &mut bytes[..],
            Bytes::Lent(bytes) => bytes,
        };
        (&mut bytes[range.clone()], &mut self.stamps[range])
    }
}

/// One address space.
#[derive(Default)]
pub(crate) struct Memory {
    /// The allocations, by ascending address.
    allocations: Vec<Allocation>,
    /// The last address given out. None is given out twice, so a use after a free is always noticed.
    end: u64,
}

impl Memory {
    /// Returns a space whose own addresses are all above `start`.
    pub(crate) fn from(start: u64) -> Self {
        Self { allocations: Vec::new(), end: start }
    }

    pub(crate) fn allocate(&mut self, len: usize) -> u64 {
        let start = (self.end + GAP).next_multiple_of(GAP);
        self.end = start + len as u64;
        self.insert(start, len, Bytes::Owned(vec![0; len]));
        start
    }

    pub(crate) fn insert(&mut self, start: u64, len: usize, bytes: Bytes) {
        let place = self.allocations.partition_point(|other| other.start < start);
        self.allocations.insert(place, Allocation { start, bytes, stamps: vec![[0; 2]; len] });
    }

    /// Returns whether an allocation began at that address.
    pub(crate) fn free(&mut self, start: u64) -> bool {
        let place = self.allocations.iter().position(|allocation| allocation.start == start);
        place.map(|place| self.allocations.remove(place)).is_some()
    }

    pub(crate) fn bytes_in_use(&self) -> u64 {
        let owned = self.allocations.iter().filter(|allocation| matches!(allocation.bytes, Bytes::Owned(_)));
        owned.map(|allocation| allocation.stamps.len() as u64).sum()
    }

    /// Makes every byte unwritten, as shared memory is when a block begins.
    pub(crate) fn forget(&mut self) {
        self.allocations.iter_mut().for_each(|allocation| allocation.stamps.fill([0; 2]));
    }

    #[inline]
    fn find(&mut self, address: u64, len: usize) -> Result<(&mut [u8], &mut [[u64; 2]]), Fault> {
        let before = self.allocations.partition_point(|allocation| allocation.start <= address);
        match self.allocations[..before].last_mut() {
            Some(found)
                if (address - found.start).saturating_add(len as u64) <= found.stamps.len() as u64 =>
            {
                let offset = (address - found.start) as usize;
                Ok(found.parts(offset..offset + len))
            }
            _ => Err(format!("out of bounds: no allocation holds {len} bytes at {address:#x}")),
        }
    }

    /// Returns bytes for a copy to read.
    pub(crate) fn copy_out(&mut self, address: u64, len: usize) -> Result<&[u8], Fault> {
        let (bytes, stamps) = self.find(address, len)?;
        match stamps.iter().position(|&[write, _]| write == 0) {
            Some(offset) => Err(unwritten(address + offset as u64)),
            None => Ok(bytes),
        }
    }

    pub(crate) fn copy_in(&mut self, address: u64, source: &[u8]) -> Result<(), Fault> {
        let (bytes, stamps) = self.find(address, source.len())?;
        bytes.copy_from_slice(source);
        stamps.fill([Stamp::COPY.packed(), 0]);
        Ok(())
    }

    /// Returns bytes for a thread to read, to write, or to change atomically.
    #[inline]
    pub(crate) fn access(
        &mut self,
        (address, len): (u64, usize),
        writes: bool,
        own: Stamp,
        clock: &Clock,
    ) -> Result<&mut [u8], Fault> {
        if address & (len as u64 - 1) != 0 {
            return Err(format!("misaligned: {len} bytes at {address:#x}"));
        }
        let (bytes, stamps) = self.find(address, len)?;
        // Neighbouring bytes mostly have the same past, which is then judged once.
        let mut judged = ([u64::MAX; 2], [0; 2]);
        for stamps in stamps {
            if *stamps != judged.0 {
                let [write, reads] = stamps.map(Stamp::unpacked);
                if write == Stamp::default() && (!writes || own.is_atomic) {
                    return Err(unwritten(address));
                }
                let follows_write = clock.orders(write, own) || write.is_atomic && own.is_atomic;
                if !follows_write || writes && !clock.orders(reads, own) {
                    return Err(format!("race: another thread has used {address:#x}, with no barrier since"));
                }
                let after = match (writes, own.is_atomic) {
                    (false, _) => [write, clock.joined(reads, own)],
                    (true, false) => [own, reads],
                    (true, true) => [clock.joined(write, own), reads],
                };
                judged = (*stamps, after.map(Stamp::packed));
            }
            *stamps = judged.1;
        }
        Ok(bytes)
    }
}

fn unwritten(address: u64) -> Fault {
    format!("unwritten: nothing has been stored at {address:#x}")
}
