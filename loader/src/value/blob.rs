//! The bytes of a field, wherever they are.

use std::sync::Arc;

use crate::error::Result;
use crate::shard::{Excerpt, Shard};
use crate::tar::Extent;

/// The bytes of one field of one sample. They may stay in a shard's mapping until they are copied out.
#[derive(Clone)]
pub struct Blob(Place);

#[derive(Clone)]
enum Place {
    Owned(Arc<Vec<u8>>),
    Member(Arc<Member>),
}

struct Member {
    shard: Arc<Shard>,
    sample: usize,
    extent: Extent,
    excerpt: Excerpt,
    seek_points: Option<Vec<u8>>,
}

impl Blob {
    pub(crate) fn member(
        shard: &Arc<Shard>,
        sample: usize,
        (extent, excerpt): (Extent, Excerpt),
        seek_points: Option<Vec<u8>>,
    ) -> Self {
        Self(Place::Member(Arc::new(Member { shard: shard.clone(), sample, extent, excerpt, seek_points })))
    }

    /// What its shard's index has for it, unchecked.
    pub(crate) fn seek_points(&self) -> Option<&[u8]> {
        match &self.0 {
            Place::Owned(_) => None,
            Place::Member(member) => member.seek_points.as_deref(),
        }
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        match &self.0 {
            Place::Owned(bytes) => bytes.len(),
            Place::Member(member) => member.extent.size as usize,
        }
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Lends the bytes to `read`, and fails afterwards if the shard was cut or changed meanwhile.
    pub fn read<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match &self.0 {
            Place::Owned(bytes) => Ok(read(bytes)),
            Place::Member(member) => member.excerpt.with(member.extent, read).map_err(|error| {
                let Member { shard, sample, extent, .. } = &**member;
                let field = shard.index.members(*sample).find(|(_, other)| other == extent);
                shard.locate(error, *sample, field.map(|(name, _)| name))
            }),
        }
    }

    /// A copy of the bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        self.read(crate::room::copy_of)?
    }

    pub(super) fn owned(&self) -> Result<Self> {
        match self.0 {
            Place::Owned(_) => Ok(self.clone()),
            Place::Member(_) => self.to_vec().map(Self::from),
        }
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Place::Owned(Arc::new(bytes)))
    }
}

impl std::fmt::Debug for Blob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Blob({} bytes)", self.len())
    }
}
