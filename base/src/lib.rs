//! What every part of tarfeed builds on. It knows no file format.
//!
//! - [`error`] names a fault's place, cause and remedy, with [`escape`] and [`redact`] making it fit to show.
//! - [`value`] has samples, and the bytes, arrays and other values in their fields.
//! - [`random`] is the generator behind every seeded choice.
//! - [`cancel`], [`fork`], [`threads`], [`launcher`] and [`call_lock`] are how threads start, share and stop.
//! - [`sync`] lets locks go on working after a panic.
//! - [`text`] has what all files of text have in common, and [`home`] expands `~`.
//! - [`budget`], [`room`] and [`bounded_read`] keep the process within its limits.
//!
//! Invariant: nothing here waits without being cancellable, and nothing that a fork copies is used in the child.

pub mod bounded_read;
pub mod budget;
pub mod call_lock;
pub mod cancel;
pub mod error;
pub mod escape;
pub mod fork;
pub mod home;
pub mod launcher;
pub mod random;
pub mod redact;
pub mod room;
pub mod sync;
pub mod text;
pub mod threads;
pub mod value;
