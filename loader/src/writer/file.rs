//! One shard being written. It gets its name only once it is whole and on the disk.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::compression::{Compression, Compressor};
use crate::tar::BLOCK;

/// The end-of-archive blocks.
pub const END_BYTES: u64 = 2 * BLOCK;
const LONGEST_PLAIN_NAME: usize = 100;

/// What a member adds to an archive, given the lengths of its name and its data.
pub fn archive_bytes(name: usize, data: u64) -> u64 {
    let long_name =
        if name > LONGEST_PLAIN_NAME { BLOCK + (name as u64 + 1).next_multiple_of(BLOCK) } else { 0 };
    long_name + BLOCK + data.next_multiple_of(BLOCK)
}

pub(super) struct ShardFile {
    archive: tar::Builder<Compressor<BufWriter<File>>>,
    /// Hidden, so that no folder or glob lists it if the process is killed.
    temporary: TempPath,
    path: PathBuf,
}

impl ShardFile {
    /// `path` is absolute.
    pub(super) fn create(path: PathBuf) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(".tarfeed-").suffix(".partial").permissions(Permissions::from_mode(0o666));
        let (file, temporary) = builder.tempfile_in(folder)?.into_parts();
        let (compression, _) = Compression::of_name(path.as_os_str().as_encoded_bytes());
        let output = Compressor::new(compression, BufWriter::with_capacity(256 << 10, file))?;
        Ok(Self { archive: tar::Builder::new(output), temporary, path })
    }

    /// The header holds no time or owner, so the same input gives the same bytes.
    pub(super) fn append(&mut self, name: &Path, data: &[u8]) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(data.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        self.archive.append_data(&mut header, name, data)
    }

    pub(super) fn finish(self) -> io::Result<()> {
        let mut output = self.archive.into_inner()?.finish()?;
        output.flush()?;
        output.get_ref().sync_all()?;
        // Shards of equal size and names have equal headers, so the old one's index could pass for right.
        _ = fs::remove_file(crate::index::path_beside(&self.path));
        Ok(self.temporary.persist(&self.path)?)
    }
}
