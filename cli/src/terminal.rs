//! Logs, progress bars and readable numbers. Logs and bars go to standard error.

use std::io::Write;
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes above the progress bars instead of through them.
struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        above_bars(|| std::io::stderr().write(line))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(crate) fn above_bars<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

/// An error that ends the command as bad usage.
pub(crate) fn usage(cause: String, remedy: &str) -> anyhow::Error {
    tarfeed::Error::new(tarfeed::ErrorKind::Usage, cause, remedy).into()
}

pub(crate) fn start_logging(verbose: bool) {
    let level = if verbose { tracing::Level::INFO } else { tracing::Level::WARN };
    _ = tracing_subscriber::fmt()
        .with_writer(|| Log)
        .with_max_level(level)
        .without_time()
        .with_target(false)
        .try_init();
}

/// A bar that shows only on a terminal, and leaves nothing behind.
pub(crate) fn progress_bar(doing: impl Into<String>, len: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} [{bar:30}] {percent:>3}% {msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
    BARS.add(
        ProgressBar::new(len)
            .with_style(style)
            .with_prefix(doing.into())
            .with_finish(ProgressFinish::AndClear),
    )
}

pub(crate) fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub(crate) fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

/// Names come from files, and must not be able to drive the terminal or break a line.
pub(crate) fn escaped(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}
