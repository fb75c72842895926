//! What is done about samples that cannot be made, and how the user is told.

use std::time::{Duration, Instant};

use tarfeed_base::error::Error;

const FIRST_WARNINGS: u64 = 10;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// What happens to a sample that lacks a field or cannot be decoded. It never moves a step's boundary.
///
/// A failure to read is always an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnError {
    /// The sample's step fails.
    #[default]
    Raise,
    /// The sample is left out, so its batch is shorter, perhaps empty.
    Skip,
    /// A good sample from nearby takes its place. The step fails if 100 in a row are bad.
    Replace,
}

/// Warns of the first few bad samples, then of one now and then, and gives a total at the end.
#[derive(Default)]
pub(crate) struct Warnings {
    warned: u64,
    last_warning: Option<Instant>,
    since_total: u64,
}

impl Warnings {
    pub(crate) fn note(&mut self, error: &Error, policy: OnError) {
        self.since_total += 1;
        if self.warned >= FIRST_WARNINGS
            && self.last_warning.is_some_and(|last| last.elapsed() < WARNING_INTERVAL)
        {
            return;
        }
        (self.warned, self.last_warning) = (self.warned + 1, Some(Instant::now()));
        let rest =
            if self.warned >= FIRST_WARNINGS { " (more are only counted, for the next 30 s)" } else { "" };
        tracing::warn!("{} a bad sample: {error}{rest}", verb(policy));
    }

    /// Warns of the count since the last total. `period` completes "3 bad samples ...".
    pub(crate) fn total(&mut self, policy: OnError, period: &str) {
        match std::mem::take(&mut self.since_total) {
            0 => {}
            1 => tracing::warn!("{} 1 bad sample {period}", verb(policy)),
            count => tracing::warn!("{} {count} bad samples {period}", verb(policy)),
        }
    }
}

fn verb(policy: OnError) -> &'static str {
    if policy == OnError::Replace { "replaced" } else { "skipped" }
}
