//! Decodes video through `tarfeed._video`. The GIL is taken for one frame at a time, and PyAV frees it while it
//! decodes.

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tarfeed::internal::{Clip, Frame, VideoDecoder, copy_of};
use tarfeed::{Array, DType, Result};

use crate::errors::{for_sample, to_python};
use crate::interpreter;

#[derive(Debug)]
pub(crate) struct PyAv;

/// A generator of frames. It is closed as soon as it is dropped, since it holds a decoder's memory.
struct Frames(Py<PyAny>);

impl Drop for Frames {
    fn drop(&mut self) {
        interpreter::attach(|py| drop(self.0.call_method0(py, "close")));
    }
}

impl PyAv {
    pub(crate) fn new() -> Self {
        interpreter::start();
        Self
    }
}

impl Frames {
    fn next(&self, py: Python<'_>) -> PyResult<Option<Frame>> {
        let Some(item) = self.0.bind(py).try_iter()?.next().transpose()? else { return Ok(None) };
        let (number, height, width, bytes, orientation): (_, _, _, Bound<PyBytes>, _) = item.extract()?;
        let pixels =
            copy_of(bytes.as_bytes()).and_then(|bytes| Array::new(DType::U8, [1, height, width, 3], bytes));
        Ok(Some(Frame { number, pixels: pixels.map_err(to_python)?, orientation }))
    }
}

impl VideoDecoder for PyAv {
    fn decode(&self, file: &[u8], clip: Clip, take: &mut dyn FnMut(Frame) -> Result<()>) -> Result<()> {
        let frames = for_sample("PyAV", |py| {
            let file = PyBytes::new_with(py, file.len(), |bytes| {
                bytes.copy_from_slice(file);
                Ok(())
            })?;
            let frames = py
                .import("tarfeed._video")?
                .call_method1("clip", (file, clip.frames, clip.stride, clip.start))?;
            Ok(Frames(frames.unbind()))
        })?;
        while let Some(frame) = for_sample("PyAV", |py| frames.next(py))? {
            take(frame)?;
        }
        Ok(())
    }
}
