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

/// A shared flag that tells the threads of a pass that nobody wants their work any more.
#[derive(Clone, Default)]
pub struct CancellationToken(Arc<AtomicBool>, Option<Arc<CancellationToken>>);

impl CancellationToken {
    /// Returns a token that is also cancelled whenever this one is.
    pub fn child(&self) -> Self {
        Self(Arc::default(), Some(Arc::new(self.clone())))
    }

    /// Cancels the work, and that of all children.
    pub fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Returns whether the work has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Relaxed) || self.1.as_ref().is_some_and(|parent| parent.is_cancelled())
    }

    /// Returns a scope in which cancelling the token also ends this thread's waits for servers and for shards to open.
    pub fn enter(&self) -> CancelScope {
        let stop = self.clone();
        cancel_when(move || stop.is_cancelled())
    }

    /// Fails if the work has been cancelled.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::stopped()) } else { Ok(()) }
    }
}

thread_local! {
    static CONDITIONS: RefCell<Vec<Rc<dyn Fn() -> bool>>> = const { RefCell::new(Vec::new()) };
}

/// Returns a scope in which this thread's waits ask `is_cancelled` several times a second.
pub fn cancel_when(is_cancelled: impl Fn() -> bool + 'static) -> CancelScope {
    CONDITIONS.with_borrow_mut(|conditions| conditions.push(Rc::new(is_cancelled)));
    CancelScope(PhantomData)
}

/// A guard that keeps a condition given to [`cancel_when`] in force until it is dropped.
#[must_use]
pub struct CancelScope(PhantomData<Rc<()>>);

impl Drop for CancelScope {
    fn drop(&mut self) {
        CONDITIONS.with_borrow_mut(Vec::pop);
    }
}

/// Fails if [`cancel_when`] says that this thread's work has been cancelled.
pub fn check_cancelled() -> Result<()> {
    // They are called with nothing borrowed, since a signal handler of Python's may come back here.
    let mut conditions =
        (0..).map_while(|at| CONDITIONS.with_borrow(|conditions| conditions.get(at).cloned()));
    if conditions.any(|is_cancelled| is_cancelled()) { Err(Error::stopped()) } else { Ok(()) }
}
