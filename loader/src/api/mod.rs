//! What programs call: opening data, building and driving a loader, and writing shards.
//!
//! - `open` makes a dataset of shards, and `samples` reads one without a loader.
//! - `column` reads one value of each sample, and `grouping` has the joins, packed rows and buckets that need those.
//! - `builder` has a loader's settings, and `loader` hands over its batches.
//! - `writer` writes shards.
//! - `internal` is what the command and the bindings use besides.

pub(crate) mod builder;
mod column;
pub(crate) mod grouping;
pub mod internal;
pub(crate) mod loader;
pub(crate) mod open;
pub(crate) mod samples;
pub(crate) mod writer;
