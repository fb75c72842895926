//! Progress bars, which go to standard error, and readable numbers and names.

use std::io::Write;
use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tarfeed::internal::drives_terminal;
pub(crate) use tarfeed::internal::escaped;

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(crate) fn above_bars<T>(write: impl FnOnce() -> T) -> T {
    BARS.suspend(write)
}

/// Returns an error that ends the command as bad usage.
pub(crate) fn usage(cause: String, remedy: &str) -> anyhow::Error {
    tarfeed::Error::new(tarfeed::ErrorKind::Usage, cause, remedy).into()
}

/// Returns a bar that shows only on a terminal, and leaves nothing behind.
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

pub(crate) fn parse_size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).ok().filter(|&bytes| bytes > 0).ok_or("give a size such as 500M or 2G")
}

/// Writes JSON on one line, with more escaped than JSON demands, since it is often read on a terminal.
pub(crate) fn write_json(out: &mut impl Write, value: &serde_json::Value) -> anyhow::Result<()> {
    let mut line = String::new();
    for c in value.to_string().chars() {
        if drives_terminal(c) { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    Ok(writeln!(out, "{line}")?)
}
