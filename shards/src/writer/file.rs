//! One shard being written. It gets its name only once it is whole and on the disk.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tarfeed_remote::Object;
use tempfile::TempPath;

use crate::compression::{Compression, Compressor};
use crate::source::Location;
use crate::tar::BLOCK;
use tarfeed_base::error::Error;

/// The size of the end-of-archive blocks.
pub const END_BYTES: u64 = 2 * BLOCK;
const MAX_PLAIN_NAME: usize = 100;

/// Returns what a member adds to an archive, given the lengths of its name and its data.
pub fn archive_bytes(name: usize, data: u64) -> u64 {
    let long_name = if name > MAX_PLAIN_NAME { BLOCK + (name as u64 + 1).next_multiple_of(BLOCK) } else { 0 };
    long_name + BLOCK + data.next_multiple_of(BLOCK)
}

/// A shard that is being written.
pub struct ShardFile {
    archive: tar::Builder<Compressor<BufWriter<File>>>,
    target: Target,
}

enum Target {
    /// A local file. The temporary name is hidden, so that no folder or glob lists it if the process is killed.
    File { temporary: TempPath, path: PathBuf },
    /// An object in a bucket. Until it is uploaded, the file has no name.
    Remote(Object),
}

impl ShardFile {
    /// Begins a shard in a temporary file. `location` is absolute.
    pub fn create(location: Location) -> io::Result<Self> {
        let (compression, _) = Compression::of_name(location.name().as_os_str().as_encoded_bytes());
        let (file, target) = match location {
            Location::File(path) => {
                let folder = path.parent().unwrap_or(&path);
                fs::create_dir_all(folder)?;
                let mut builder = tempfile::Builder::new();
                builder.prefix(".tarfeed-").suffix(".partial").permissions(Permissions::from_mode(0o666));
                let (file, temporary) = builder.tempfile_in(folder)?.into_parts();
                (file, Target::File { temporary, path })
            }
            Location::Remote(object) => (tempfile::tempfile()?, Target::Remote(object)),
        };
        let output = Compressor::new(compression, BufWriter::with_capacity(256 << 10, file))?;
        Ok(Self { archive: tar::Builder::new(output), target })
    }

    /// Adds a member. The header holds no time or owner, so the same input gives the same bytes.
    pub fn append(&mut self, name: &Path, data: &[u8]) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(data.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        self.archive.append_data(&mut header, name, data)
    }

    /// Ends the archive and gives it its name. A draft is to be copied to its name, which a bucket does only up to
    /// some size.
    pub fn finish(self, is_draft: bool) -> io::Result<()> {
        let mut output = self.archive.into_inner()?.finish()?;
        output.flush()?;
        // Shards of equal size and names have equal headers, so the old one's index could pass for right.
        match self.target {
            Target::File { temporary, path } => {
                output.get_ref().sync_all()?;
                _ = fs::remove_file(crate::index::path_beside(&path));
                Ok(temporary.persist(&path)?)
            }
            Target::Remote(_) if is_draft && output.get_ref().metadata()?.len() > Object::MAX_COPY => {
                let cause = "it is over 5 GiB, and so cannot be renamed in a bucket to replace an old shard";
                Err(io::Error::other(Error::usage(cause, "lower max_bytes, or delete the old shards first")))
            }
            Target::Remote(object) => (crate::index::object_beside(&object).delete())
                .and_then(|()| object.upload(output.get_ref()))
                .map_err(|error| unsent(&error)),
        }
    }
}

fn unsent(error: &tarfeed_remote::Error) -> io::Error {
    io::Error::other(tarfeed_remote::failed_to("write it", error))
}
