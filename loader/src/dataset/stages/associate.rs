//! Adds the fields that are found for a sample's key, unless another sample has that key too.

use std::ffi::OsStr;
use std::sync::Arc;

use super::KeyOwners;
use tarfeed_base::call_lock::Function;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::{Sample, SampleField, Str, Value};

pub(crate) type KeyLookup = Function<dyn Fn(&OsStr) -> Result<Vec<(Str, Value)>> + Send + Sync>;

pub(crate) struct Associate {
    pub(crate) look_up: Arc<KeyLookup>,
    pub(crate) owners: KeyOwners,
}

impl Associate {
    /// Adds the fields found for the sample's key. `origin` is the identity of its chain's origin.
    pub(super) fn apply(&self, sample: &mut Sample, origin: u64) -> Result<()> {
        if self.owners.is_ambiguous(sample, origin) {
            return Err(Error::usage(
                "a sample from another shard or source has this key too, so `associate` cannot tell whose row it finds",
                "associate each source with a table of its own before `concat`, or set a unique __key__ in `map` first",
            ));
        }
        let found = (self.look_up.call)(&sample.key)?;
        found.into_iter().for_each(|(name, value)| sample.put(SampleField::new(name, value)));
        Ok(())
    }
}
