//! Indexed shards laid end to end, with their samples numbered from zero.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::error::Result;
use crate::io::OpenFiles;
use crate::shard::{Excerpt, Shard};
use crate::tar::Extent;

/// The samples of some shards, in their order. Clones are cheap, and share the indexes.
#[derive(Clone)]
pub struct Dataset(Arc<Shards>);

struct Shards {
    list: Vec<Arc<Shard>>,
    /// The number of each shard's first sample, and then the total.
    starts: Arc<[u64]>,
    files: OpenFiles,
}

/// Which sample of which shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) shard: usize,
    pub(crate) sample: usize,
}

impl Dataset {
    pub(crate) fn new(shards: Vec<Shard>) -> Self {
        let mut starts = vec![0];
        for shard in &shards {
            starts.push(starts[starts.len() - 1] + shard.samples());
        }
        let files = OpenFiles::new(shards.len());
        Self(Arc::new(Shards {
            list: shards.into_iter().map(Arc::new).collect(),
            starts: starts.into(),
            files,
        }))
    }

    /// The number of samples.
    pub fn len(&self) -> u64 {
        self.0.starts[self.0.list.len()]
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The shards, in order.
    pub fn shards(&self) -> impl ExactSizeIterator<Item = &Shard> {
        self.0.list.iter().map(|shard| &**shard)
    }

    /// The sample with this number. Nothing is read until its bytes are asked for.
    pub fn get(&self, number: u64) -> Option<Sample<'_>> {
        (number < self.len()).then(|| Sample { data: self, place: self.place(number) })
    }

    /// Every sample, in order.
    pub fn iter(&self) -> impl Iterator<Item = Sample<'_>> {
        (0..self.len()).filter_map(|number| self.get(number))
    }

    /// `number` must be below the length.
    pub(crate) fn place(&self, number: u64) -> Place {
        let shard = self.0.starts.partition_point(|&start| start <= number) - 1;
        Place { shard, sample: (number - self.0.starts[shard]) as usize }
    }

    pub(crate) fn starts(&self) -> Arc<[u64]> {
        self.0.starts.clone()
    }

    pub(crate) fn shard(&self, shard: usize) -> &Arc<Shard> {
        &self.0.list[shard]
    }

    pub(crate) fn file(&self, shard: usize) -> Result<Arc<File>> {
        self.0.files.get(shard, || self.0.list[shard].reopen())
    }
}

impl std::fmt::Debug for Dataset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Dataset({} samples in {} shards)", self.len(), self.0.list.len())
    }
}

/// The members of a shard that share a key.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    data: &'a Dataset,
    place: Place,
}

impl<'a> Sample<'a> {
    fn shard(&self) -> &'a Shard {
        self.data.shard(self.place.shard)
    }

    /// The members' path, up to the first dot of its last part.
    pub fn key(&self) -> &'a OsStr {
        OsStr::from_bytes(self.shard().index.key(self.place.sample))
    }

    /// The path of the shard that holds it.
    pub fn url(&self) -> &'a Path {
        self.shard().path()
    }

    /// Each field's name and size in bytes.
    pub fn fields(&self) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
        self.shard().index.members(self.place.sample).map(|(name, extent)| (name, extent.size))
    }

    /// Reads every field.
    pub fn read(&self) -> Result<Vec<(&'a str, Vec<u8>)>> {
        let read = |extent: Extent| {
            let file = self.data.file(self.place.shard)?;
            Excerpt::read(&file, &extent.with_header())?.with(extent, |bytes| Ok(bytes.to_vec()))
        };
        let shard = self.shard();
        let fields = shard.index.members(self.place.sample).map(|(name, extent)| match read(extent) {
            Ok(bytes) => Ok((name, bytes)),
            Err(error) => Err(shard.locate(error, self.place.sample, Some(name))),
        });
        let fields = fields.collect();
        shard.check_index()?;
        fields
    }
}
