//! State that a forked child makes anew.

use once_cell::race::OnceBox;

/// A value for each process. A child never touches its parent's, whose threads are gone and whose locks may be
/// held for ever.
pub struct PerProcess<T>(OnceBox<(u32, T, PerProcess<T>)>);

impl<T> PerProcess<T> {
    /// With no value yet.
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    /// This process's value. Threads that race may each call `make`, and all get the same one.
    pub fn get(&self, make: impl Fn() -> T) -> &T {
        let (process, mut link) = (std::process::id(), self);
        loop {
            let (owner, value, next) = link.0.get_or_init(|| Box::new((process, make(), Self::new())));
            if *owner == process {
                return value;
            }
            link = next;
        }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.0.get().is_some_and(|(owner, ..)| *owner != std::process::id()) {
            std::mem::forget(std::mem::take(&mut self.0));
        }
    }
}
