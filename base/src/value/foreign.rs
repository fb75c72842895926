//! What the bindings of another language need. It is no part of the stable interface.

use std::any::Any;
use std::sync::OnceLock;

use crate::error::{Error, ErrorKind, Result};
use crate::value::Value;

/// A value of the other language, which is carried along as it is unless a spec has to look inside.
pub trait Object: Any + Send + Sync {
    /// Returns the same as a native value, with only such parts left foreign as have no native form.
    fn to_native(&self) -> Result<Value>;

    /// Returns a copy that can be changed without changing this one.
    fn duplicate(&self) -> Result<Value>;

    /// Returns a few words for a message.
    fn describe(&self) -> String;
}

/// A function that calls its argument while holding the language's lock, or not at all if the language has shut down.
pub type Enter = fn(&mut dyn FnMut());

static ENTER: OnceLock<Enter> = OnceLock::new();

/// Sets the function that takes the language's lock. Taking Python's lock can mean a wait of 5 ms, so threads make
/// many calls for each `enter`.
pub fn set_runtime(enter: Enter) {
    _ = ENTER.set(enter);
}

/// Runs `work`, which calls the user's functions or touches foreign objects.
pub fn within<T>(work: impl FnOnce() -> T) -> Result<T> {
    let Some(enter) = ENTER.get() else { return Ok(work()) };
    let (mut work, mut result) = (Some(work), None);
    enter(&mut || result = work.take().map(|work| work()));
    result.ok_or_else(shut_down)
}

/// Returns the error for work that needs the language after it has shut down.
pub fn shut_down() -> Error {
    Error::new(ErrorKind::Interrupted, "the program is ending", "read before it ends")
}
