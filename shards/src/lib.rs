//! Gets from what a user names to the bytes of samples, and writes shards. It knows nothing of order or decoding.
//!
//! - [`source`] turns paths, URLs, patterns and manifests into a list of shards, with `braces` for brace expansion.
//! - [`tar`], [`lines`] and `compression` are the formats, and [`names`] and [`members`] the rules that make samples
//!   of them.
//! - [`index`] maps each sample to its byte ranges, and [`shard`] reads those from a disk, a server or a cache,
//!   through [`io`].
//! - [`coalesce`] is the rule by which neighbouring ranges become one read or request.
//! - [`cache_folder`] bounds what is kept about shards in the user's cache.
//! - [`stream`] reads shards from front to back instead, and [`writer`] writes sets of them.
//!
//! Invariant: a sample's bytes are those that its shard had when it was opened, or reading them is an error.

mod braces;
pub mod cache_folder;
pub mod coalesce;
mod compression;
pub mod index;
pub mod io;
pub mod lines;
pub mod members;
pub mod names;
pub mod shard;
pub mod source;
pub mod stream;
pub mod tar;
pub mod writer;
