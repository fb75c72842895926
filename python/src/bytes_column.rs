//! A batch's stored bytes as Python `bytes`. One thread's copying would be the limit, so a few share it.

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tarfeed::Blob;
use tarfeed::internal::threads;

use crate::errors::to_python;
use crate::values;

/// The least that is worth starting a thread for.
const BYTES_FOR_A_THREAD: usize = 2 << 20;
/// A few threads use up the memory's bandwidth.
const MAX_THREADS: usize = 4;

/// The inside of a new `bytes` object, which nothing else has seen.
struct Unfilled(*mut u8);

// SAFETY: each is written by one thread only.
unsafe impl Sync for Unfilled {}

pub(crate) fn to_bytes<'py>(
    py: Python<'py>,
    blobs: &[Blob],
    threads: usize,
) -> PyResult<Vec<Bound<'py, PyBytes>>> {
    let threads =
        threads.min(MAX_THREADS).min(blobs.iter().map(Blob::len).sum::<usize>() / BYTES_FOR_A_THREAD);
    if threads < 2 {
        return blobs.iter().map(|blob| values::bytes(py, blob)).collect();
    }
    let (mut objects, mut insides) = (Vec::with_capacity(blobs.len()), Vec::with_capacity(blobs.len()));
    for blob in blobs {
        // SAFETY: the thread is attached. Without a source, Python makes a `bytes` of this length to be filled in.
        unsafe {
            let new = ffi::PyBytes_FromStringAndSize(std::ptr::null(), blob.len() as ffi::Py_ssize_t);
            objects.push(Bound::from_owned_ptr_or_err(py, new)?.cast_into_unchecked());
            insides.push(Unfilled(ffi::PyBytes_AsString(new).cast()));
        }
    }
    let fill = |_: &mut (), at: usize| {
        let (blob, Unfilled(inside)) = (&blobs[at], &insides[at]);
        blob.read(|bytes| {
            // SAFETY: `objects` keeps the object alive, it has room for the blob, and each number comes once.
            unsafe { inside.copy_from_nonoverlapping(bytes[..blob.len()].as_ptr(), blob.len()) }
        })
    };
    threads::map(blobs.len(), threads, fill).map_err(to_python)?;
    Ok(objects)
}
