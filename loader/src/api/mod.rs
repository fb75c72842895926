//! What programs call: opening data, building and driving a loader, and writing shards.

pub(crate) mod builder;
mod column;
pub(crate) mod grouping;
pub mod internal;
pub(crate) mod loader;
pub(crate) mod open;
pub(crate) mod samples;
pub(crate) mod writer;
