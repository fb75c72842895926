//! The bytes of a field, wherever they are.

use std::sync::Arc;

use super::SeekPoints;
use crate::error::{Error, Result};

/// The bytes of one field of one sample. They may stay in a shard's mapping until they are copied out.
#[derive(Clone)]
pub struct Blob(Storage);

#[derive(Clone)]
enum Storage {
    Owned(Arc<Vec<u8>>),
    Lent(Arc<dyn ByteOwner>),
}

/// Something that lends a [`Blob`] its bytes, and checks them as they are read.
pub trait ByteOwner: Send + Sync {
    /// Returns the number of bytes.
    fn size(&self) -> usize;

    /// Calls `read` once, unless it fails first. After a failure, what `read` saw does not count.
    fn lend(&self, read: &mut dyn FnMut(&[u8])) -> Result<()>;

    /// Returns their seek points, if they may have any.
    fn seek_points(&self) -> Option<&Arc<SeekPoints>>;
}

/// A picture that has been copied out of its shard.
struct WithSeekPoints {
    bytes: Arc<Vec<u8>>,
    seek_points: Arc<SeekPoints>,
}

impl ByteOwner for WithSeekPoints {
    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn lend(&self, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        read(&self.bytes);
        Ok(())
    }

    fn seek_points(&self) -> Option<&Arc<SeekPoints>> {
        Some(&self.seek_points)
    }
}

impl Blob {
    /// Returns bytes that stay with their owner.
    #[doc(hidden)]
    pub fn lent_by(owner: impl ByteOwner + 'static) -> Self {
        Self(Storage::Lent(Arc::new(owner)))
    }

    /// Returns its seek points, if it may have any.
    #[doc(hidden)]
    pub fn seek_points(&self) -> Option<&Arc<SeekPoints>> {
        match &self.0 {
            Storage::Owned(_) => None,
            Storage::Lent(owner) => owner.seek_points(),
        }
    }

    /// Gives it the seek points of `other`, if it has none and is as long. Those of another picture are never used.
    #[doc(hidden)]
    pub fn adopt_seek_points(&mut self, other: &Self) {
        if let (Storage::Owned(bytes), Some(points)) = (&self.0, other.seek_points())
            && bytes.len() == other.len()
        {
            *self = Self::lent_by(WithSeekPoints { bytes: bytes.clone(), seek_points: points.clone() });
        }
    }

    /// Returns the number of bytes.
    pub fn len(&self) -> usize {
        match &self.0 {
            Storage::Owned(bytes) => bytes.len(),
            Storage::Lent(owner) => owner.size(),
        }
    }

    /// Returns whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Lends the bytes to `read`, and fails afterwards if the shard was cut or changed meanwhile.
    pub fn read<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match &self.0 {
            Storage::Owned(bytes) => Ok(read(bytes)),
            Storage::Lent(owner) => {
                let (mut read, mut result) = (Some(read), None);
                owner.lend(&mut |bytes| result = read.take().map(|read| read(bytes)))?;
                result.ok_or_else(|| Error::internal("a field's bytes were not lent"))
            }
        }
    }

    /// Returns a copy of the bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        self.read(crate::room::copy_of)?
    }

    /// Returns the same bytes and seek points, without a hold on any shard.
    pub(super) fn owned(&self) -> Result<Self> {
        if let Storage::Owned(_) = self.0 {
            return Ok(self.clone());
        }
        let mut copy = Self::from(self.to_vec()?);
        copy.adopt_seek_points(self);
        Ok(copy)
    }
}

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Storage::Owned(Arc::new(bytes)))
    }
}

impl std::fmt::Debug for Blob {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Blob({} bytes)", self.len())
    }
}
