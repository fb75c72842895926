//! Stops the threads of a pass.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result};

/// Tells the threads of a pass that nobody wants their work any more.
#[derive(Clone, Default)]
pub(crate) struct Stop(Arc<AtomicBool>, Option<Arc<Stop>>);

impl Stop {
    /// One that is also raised whenever this is.
    pub(crate) fn child(&self) -> Self {
        Self(Arc::default(), Some(Arc::new(self.clone())))
    }

    pub(crate) fn raise(&self) {
        self.0.store(true, Relaxed);
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.0.load(Relaxed) || self.1.as_ref().is_some_and(|parent| parent.is_raised())
    }

    /// While the result lives, raising it also ends this thread's waits for servers and for shards to open.
    pub(crate) fn watch(&self) -> tarfeed_remote::Watch {
        let stop = self.clone();
        tarfeed_remote::stop_when(move || stop.is_raised())
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_raised() { Err(Error::stopped()) } else { Ok(()) }
    }
}
