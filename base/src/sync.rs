//! Locks that go on working after a thread has panicked while holding them.
//!
//! A panic is reported where it happens, and what tarfeed keeps under locks is whole between any two statements.
//! `parking_lot` has no poisoning either, but its table for the whole process is not safe across a fork.

use std::sync::{LockResult, PoisonError};

/// A way to take the guard out of the result of a lock or a wait.
pub trait Unpoisoned<T> {
    /// Returns the guard, whether or not an earlier holder has panicked.
    fn unpoisoned(self) -> T;
}

impl<T> Unpoisoned<T> for LockResult<T> {
    fn unpoisoned(self) -> T {
        self.unwrap_or_else(PoisonError::into_inner)
    }
}
