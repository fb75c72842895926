//! What is known of a server from the requests so far.

use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use crate::error::Error;
use tarfeed_base::sync::Unpoisoned;

/// How all requests to one server have fared.
#[derive(Debug, Default)]
pub(crate) struct Health(Mutex<Record>);

#[derive(Debug, Default)]
pub(crate) struct Record {
    pub(crate) has_answered: bool,
    pub(crate) last_success: Option<Instant>,
    pub(crate) last_warning: Option<Instant>,
    pub(crate) outage: Option<(Instant, Error)>,
}

impl Health {
    pub(crate) fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unpoisoned()
    }

    /// Notes that the server has answered, if only with an error.
    pub(crate) fn note_answer(&self) {
        self.record().has_answered = true;
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.record().has_answered
    }
}
