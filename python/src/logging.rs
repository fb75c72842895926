//! Passes the loader's log to Python's `logging`. Its threads must not wait for the GIL, so messages stay in
//! a queue for the next call from Python.

use std::io::Write;
use std::sync::Once;

use crossbeam_queue::SegQueue;
use pyo3::prelude::*;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

const PYTHON_INFO: u8 = 20;
const PYTHON_WARNING: u8 = 30;

static MESSAGES: SegQueue<(u8, String)> = SegQueue::new();

/// Writes whole messages at one of Python's levels.
struct Queue(u8);

impl MakeWriter<'_> for Queue {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        Self(if *event.level() <= Level::WARN { PYTHON_WARNING } else { PYTHON_INFO })
    }
}

impl Write for Queue {
    fn write(&mut self, message: &[u8]) -> std::io::Result<usize> {
        MESSAGES.push((self.0, String::from_utf8_lossy(message).trim().to_owned()));
        Ok(message.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Starts the log. This is not done on import, because the command logs in its own way.
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let format = tracing_subscriber::fmt().without_time().with_target(false).with_level(false);
        let subscriber = format.with_writer(Queue(PYTHON_INFO)).with_max_level(Level::INFO).finish();
        _ = subscriber.with(filter_fn(tarfeed::internal::is_own_event)).try_init();
    });
}

pub(crate) fn flush(py: Python<'_>) -> PyResult<()> {
    while let Some(record) = MESSAGES.pop() {
        py.import("logging")?.call_method1("getLogger", ("tarfeed",))?.call_method1("log", record)?;
    }
    Ok(())
}
