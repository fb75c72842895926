//! How to get at the content of a compressed shard.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use zerocopy::IntoBytes;

use super::cache::Cache;
use super::{ProgressFn, ShardLocation, changed, open_file};
use crate::compression::{Compression, Decompressor};
use crate::index::FileVersion;
use tarfeed_base::error::Result;

/// What it takes to unpack one compressed shard into the cache.
pub(super) struct Compressed {
    pub(super) cache: Arc<Cache>,
    pub(super) kind: Compression,
    pub(super) file_version: FileVersion,
    /// Whether a cut ends the data instead of failing. Other damage may have spoilt any byte.
    pub(super) keeps_cut_data: bool,
}

impl Compressed {
    fn name_in_cache(&self, stored_at: &ShardLocation) -> u128 {
        let name = match stored_at {
            ShardLocation::File(path) => path.canonicalize().unwrap_or_else(|_| path.clone()),
            ShardLocation::Remote(remote) => remote.object.identity().into(),
        };
        let identity = [
            name.as_os_str().as_encoded_bytes(),
            self.file_version.as_bytes(),
            self.keeps_cut_data.as_bytes(),
        ];
        xxhash_rust::xxh3::xxh3_128(&identity.concat())
    }

    pub(super) fn existing_copy(&self, stored_at: &ShardLocation) -> Option<File> {
        self.cache.existing(self.name_in_cache(stored_at))
    }

    pub(super) fn unpack(&self, stored_at: &ShardLocation, progress: ProgressFn) -> Result<File> {
        let source = || {
            let stored: Box<dyn Read> = match stored_at {
                ShardLocation::File(path) => match open_file(path)? {
                    (file, metadata) if FileVersion::of(&metadata).has_content_of(self.file_version) => {
                        Box::new(file)
                    }
                    _ => return Err(changed()),
                },
                ShardLocation::Remote(remote) => Box::new(remote.download()),
            };
            let reader = Decompressor::new(self.kind, BufReader::with_capacity(256 << 10, stored))?;
            Ok(UpToCut { reader, is_lenient: self.keeps_cut_data })
        };
        self.cache.copy(self.name_in_cache(stored_at), source, progress)
    }
}

struct UpToCut<R> {
    reader: R,
    is_lenient: bool,
}

impl<R: Read> Read for UpToCut<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.reader.read(buffer) {
            Err(error) if self.is_lenient && error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            other => other,
        }
    }
}
