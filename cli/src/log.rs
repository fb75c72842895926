//! The log, which goes to standard error.

use std::io::{self, Write};
use std::sync::{OnceLock, mpsc};

use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

use crate::terminal::above_bars;

/// The queue of log lines, once `queued` has started it. An empty line ends it.
static QUEUE: OnceLock<mpsc::Sender<Vec<u8>>> = OnceLock::new();

/// The log's writer, which writes above the progress bars instead of through them.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match QUEUE.get().map(|queue| queue.send(line.to_vec())) {
            Some(Ok(())) => Ok(line.len()),
            _ => above_bars(|| io::stderr().write(line)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn start(verbose: bool) {
    let level = if verbose { tracing::Level::INFO } else { tracing::Level::WARN };
    _ = tracing_subscriber::fmt()
        .with_writer(|| Log)
        .with_max_level(level)
        .without_time()
        .with_target(false)
        .finish()
        .with(filter_fn(tarfeed::internal::is_own_event))
        .try_init();
}

/// Runs `work` with a log that never waits for its reader, who may itself be waiting for `work`.
#[cfg(feature = "mount")]
pub(crate) fn queued<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    const MAX_FLUSH: std::time::Duration = std::time::Duration::from_secs(2);
    let ((queue, lines), (writing, written)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel::<()>());
    std::thread::Builder::new().name("tarfeed-log".into()).spawn(move || {
        lines.iter().take_while(|line| !line.is_empty()).for_each(|line| _ = io::stderr().write_all(&line));
        drop(writing);
    })?;
    _ = QUEUE.set(queue.clone());
    let result = work();
    _ = queue.send(Vec::new());
    _ = written.recv_timeout(MAX_FLUSH);
    result
}
