//! What is known of a server from the requests so far.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::error::Error;
use tarfeed_base::sync::Unpoisoned;

const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// How all requests to one server have fared.
#[derive(Debug, Default)]
pub(crate) struct Health(Mutex<Record>);

#[derive(Debug, Default)]
pub(crate) struct Record {
    pub(crate) has_answered: bool,
    pub(crate) last_success: Option<Instant>,
    last_warning: Option<Instant>,
    /// When the server has said that it will take requests again.
    pub(crate) quota_returns: Option<Instant>,
    pub(crate) outage: Option<(Instant, Error)>,
}

impl Record {
    /// Returns whether enough time has passed since the last warning, and if so counts one.
    pub(crate) fn may_warn(&mut self) -> bool {
        let is_due = self.last_warning.is_none_or(|at| at.elapsed() > WARNING_INTERVAL);
        self.last_warning = if is_due { Some(Instant::now()) } else { self.last_warning };
        is_due
    }
}

impl Health {
    pub(crate) fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unpoisoned()
    }

    /// Notes that the server has answered, if only with an error.
    pub(crate) fn note_answer(&self) {
        self.record().has_answered = true;
    }

    pub(crate) fn note_spent_quota(&self, returns_in: Duration) {
        self.record().quota_returns = Some(Instant::now() + returns_in);
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.record().has_answered
    }
}
