//! Gets bytes from disks: mappings, plain reads and io_uring.

mod files;
mod lock;
mod mapping;
mod open_files;
pub mod private;
mod ring;
mod sigbus;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use files::{free_space, open_regular, read_range};
pub use files::{replace, will_need};
pub(crate) use lock::{Lock, Sharing};
pub use mapping::Mapping;
pub(crate) use mapping::is_local;
pub(crate) use open_files::OpenFiles;
pub use ring::{Request, Ring};
pub use sigbus::arm as arm_sigbus_guard;

/// The size of the smallest file that is mapped. Below it, a copy costs less than a mapping, of which a process may
/// have only so many.
const MIN_MAPPED_BYTES: u64 = 64 << 10;
/// The most bytes in one request to read ahead. The kernel reads only so much, and drops the rest without a word.
const MAX_ADVICE_BYTES: u64 = 512 << 10;

/// A function that is told how many more bytes have been worked through.
pub(crate) type ProgressFn<'a> = &'a dyn Fn(u64);

/// Shared bytes of a file, mapped or copied.
#[derive(Clone)]
pub enum Storage {
    /// All of the file, mapped.
    Mapped(Arc<Mapping>),
    /// A copy of a range.
    Owned(Arc<Vec<u8>>),
}

impl Storage {
    /// Returns the first `len` bytes of a file.
    pub(crate) fn read(file: &File, len: u64, maps_small: bool) -> std::io::Result<Self> {
        match (maps_small || len >= MIN_MAPPED_BYTES).then(|| Mapping::new(file, len)).flatten() {
            Some(mapping) => Ok(Self::Mapped(Arc::new(mapping))),
            None => Ok(read_range(file, 0..len)?.into()),
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapping) => mapping.bytes(),
            Self::Owned(bytes) => bytes,
        }
    }

    /// Returns what [`Mapping::is_intact`] does, or true for a copy.
    pub(crate) fn is_intact(&self) -> bool {
        match self {
            Self::Mapped(mapping) => mapping.is_intact(),
            Self::Owned(_) => true,
        }
    }
}

impl From<Vec<u8>> for Storage {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Owned(Arc::new(bytes))
    }
}

fn pieces(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    range
        .clone()
        .step_by(MAX_ADVICE_BYTES as usize)
        .map(move |start| start..range.end.min(start + MAX_ADVICE_BYTES))
}
