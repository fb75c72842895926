//! How work is cancelled. A thread enters a scope that says when to give up, and all its long waits ask that scope.
//!
//! The condition is usually a token that threads share. Python's signals and the mount's callers give their own.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Error, Result};

/// Tells the threads of a pass that nobody wants their work any more.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>, Option<Arc<Stop>>);

impl Stop {
    /// One that is also raised whenever this is.
    pub fn child(&self) -> Self {
        Self(Arc::default(), Some(Arc::new(self.clone())))
    }

    /// Cancels the work, and that of all children.
    pub fn raise(&self) {
        self.0.store(true, Relaxed);
    }

    /// Returns whether the work has been cancelled.
    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed) || self.1.as_ref().is_some_and(|parent| parent.is_raised())
    }

    /// While the result lives, raising it also ends this thread's waits for servers and for shards to open.
    pub fn watch(&self) -> Watch {
        let stop = self.clone();
        stop_when(move || stop.is_raised())
    }

    /// Fails if the work has been cancelled.
    pub fn check(&self) -> Result<()> {
        if self.is_raised() { Err(Error::stopped()) } else { Ok(()) }
    }
}

thread_local! {
    static STOPS: RefCell<Vec<Rc<dyn Fn() -> bool>>> = const { RefCell::new(Vec::new()) };
}

/// While the result lives, this thread's waits ask `should_stop` several times a second.
pub fn stop_when(should_stop: impl Fn() -> bool + 'static) -> Watch {
    STOPS.with_borrow_mut(|stops| stops.push(Rc::new(should_stop)));
    Watch(PhantomData)
}

/// From [`stop_when`].
#[must_use]
pub struct Watch(PhantomData<Rc<()>>);

impl Drop for Watch {
    fn drop(&mut self) {
        STOPS.with_borrow_mut(Vec::pop);
    }
}

/// Fails if [`stop_when`] says that this thread should stop waiting.
pub fn check_stop() -> Result<()> {
    // They are called with nothing borrowed, since a signal handler of Python's may come back here.
    let mut conditions = (0..).map_while(|at| STOPS.with_borrow(|stops| stops.get(at).cloned()));
    if conditions.any(|should_stop| should_stop()) { Err(Error::stopped()) } else { Ok(()) }
}
