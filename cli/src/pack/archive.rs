//! Lists a plain tar file as loose files. An archive inside it counts as a folder, as in ImageNet's original.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tarfeed::internal::is_system_file;

use super::loose_file::LooseFile;

const BLOCK: u64 = 512;

/// Returns the files, in order and without the folders that all of them lie in.
pub(super) fn list(path: &Path) -> Result<Vec<LooseFile>> {
    let (file, mut found) = (File::open(path)?, Vec::new());
    let listed = list_part(&file, 0..file.metadata()?.len(), None, &mut found);
    listed.with_context(|| {
        format!("cannot list {path:?} as a plain tar file; unpack it, and pack that folder")
    })?;
    found.sort_by(|(one, _), (other, _)| one.cmp(other));
    let shared = found.first().zip(found.last()).map_or(0, |((first, _), (last, _))| {
        let folders = first.parent().into_iter().flatten().zip(last.parent().into_iter().flatten());
        folders.take_while(|(one, other)| one == other).count()
    });
    let loose = |(path, bytes): (PathBuf, Range<u64>)| LooseFile {
        path: PathBuf::from_iter(path.iter().skip(shared)).into_os_string().into_vec(),
        size: bytes.end - bytes.start,
        offset: Some(bytes.start),
    };
    Ok(found.into_iter().map(loose).collect())
}

/// Lists the archive in `part` of the file. One that is inside another has the `folder` that it stands for.
fn list_part(
    mut file: &File,
    part: Range<u64>,
    folder: Option<&Path>,
    found: &mut Vec<(PathBuf, Range<u64>)>,
) -> Result<()> {
    let (mut archives, mut end) = (Vec::new(), part.start);
    file.seek(SeekFrom::Start(part.start))?;
    for entry in tar::Archive::new(Part { file, start: part.start }).entries_with_seek()? {
        let entry = entry?;
        let start = part.start + entry.raw_file_position();
        end = start.saturating_add(entry.size());
        let (name, kind) = (entry.path()?, entry.header().entry_type());
        // Neither a cut member nor missing end blocks are an error to the crate.
        ensure!(end.saturating_add(BLOCK) <= part.end, "it is cut short, at {name:?}");
        let plain = name.components().filter(|it| matches!(it, Component::Normal(_)));
        let path = folder.unwrap_or(Path::new("")).join(PathBuf::from_iter(plain));
        match kind {
            _ if kind.is_dir() || kind.is_pax_global_extensions() || is_system_file(&path) => {}
            _ if !kind.is_file() => bail!("{name:?} is a link or a special file"),
            _ if folder.is_none() && path.extension().is_some_and(|it| it == "tar") => {
                archives.push((path.with_extension(""), start..end))
            }
            _ => found.push((path, start..end)),
        }
    }
    ensure!(end.next_multiple_of(BLOCK) + BLOCK <= part.end, "it is cut short");
    archives.into_iter().try_for_each(|(folder, part)| list_part(file, part, Some(&folder), found))
}

/// A file as if it began further on.
struct Part<'a> {
    file: &'a File,
    start: u64,
}

impl std::io::Read for Part<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Seek for Part<'_> {
    fn seek(&mut self, to: SeekFrom) -> std::io::Result<u64> {
        let to = if let SeekFrom::Start(at) = to { SeekFrom::Start(self.start + at) } else { to };
        self.file.seek(to).map(|at| at.saturating_sub(self.start))
    }
}
