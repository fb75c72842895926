//! What the command, the mount and the bindings share with the loader. It is no part of the stable interface.

use std::borrow::Cow;
use std::path::Path;

use crate::codec::{self, Format};
use crate::error::Result;
pub use crate::index::cache_root;
use crate::members::names;
use crate::order::{Permutation, Purpose, Random};
pub use crate::shard::{Archive, Catalog, Member};
pub use crate::source::is_named_shard;
pub use crate::threads::{for_disk as threads_for_disk, generation as fork_generation};
use crate::value::{Blob, Entry, Value};
pub use crate::writer::{END_BYTES, archive_bytes};

/// The last extension of a field's name, not counting `.gz`, in lower case.
pub fn extension(field: &str) -> Cow<'_, str> {
    codec::extension(field)
}

/// Whether `decode` has a native decoder for a field of this name.
pub fn is_decoded(field: &str) -> bool {
    Format::of(field).is_some()
}

/// Whether `decode` takes a field of this name for a picture.
pub fn is_picture(field: &str) -> bool {
    matches!(Format::of(field), Some(Format::Picture(_)))
}

/// What a field holds, by its name's format or else as text.
pub fn decoded(field: &str, stored: &Value) -> Result<Value> {
    Entry::new(field, stored.clone())
        .decoded(|format| format.unwrap_or(Format::Text))
        .map(|value| value.into_owned())
}

/// The bytes that a writer would store for a field.
pub fn encoded(field: &str, value: &Value) -> Result<Blob> {
    codec::encode(field, value)
}

/// Whether a member of this path would be passed over as metadata, or as a file manager's leavings.
pub fn is_litter(path: &Path) -> bool {
    names::is_litter(path.as_os_str().as_encoded_bytes())
}

/// The numbers below `len`, in an order that no loader's shuffle repeats.
pub fn shuffled(len: u64, seed: u64) -> impl Iterator<Item = u64> {
    let permutation = Permutation::new(len, Random::new(Purpose::Packing, &[seed]));
    (0..len).map(move |at| permutation.get(at))
}
