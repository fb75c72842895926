//! Writes sets of shards, so that readers see the old set, the new set or a refusal. The caller encodes the members.

mod claim;
mod file;
mod pattern;
mod set;

pub use claim::Claim;
pub use file::{END_BYTES, ShardFile, archive_bytes};
pub use set::ShardSet;
