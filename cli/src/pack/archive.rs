//! Lists a plain tar file as loose files. An archive inside it counts as a folder, as in ImageNet's original.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::loose_file::{LooseFile, Medium, is_passed_over};

const BLOCK: u64 = 512;
/// The most bytes from one member to the next header: the padding of an archive that another was joined to, and a long
/// name.
const MAX_GAP: u64 = 16 << 10;

/// A folder, or a file with the place of its bytes.
type Entry = (PathBuf, Option<Range<u64>>);

/// Returns the files in order, and the folders at the top. The folders that hold all pictures, sounds and videos do not
/// count.
pub(super) fn list(path: &Path) -> Result<(Vec<LooseFile>, Vec<OsString>)> {
    let (file, mut found) = (File::open(path)?, Vec::new());
    let listed = list_part(&file, 0..file.metadata()?.len(), None, &mut found);
    listed.with_context(|| {
        format!("cannot list {path:?} as a plain tar file; unpack it, and pack that folder")
    })?;
    found.sort_by(|(one, _), (other, _)| one.cmp(other));
    let is_a_folder_too = |pair: &&[Entry]| pair[0].1.is_some() && pair[1].0.starts_with(&pair[0].0);
    if let Some([(name, _), _]) = found.windows(2).find(is_a_folder_too) {
        bail!("{path:?} has more than one member at {name:?}; unpack it, and pack that folder");
    }
    let is_medium = |(path, bytes): &&Entry| bytes.is_some() && Medium::of(&path.to_string_lossy()).is_some();
    let shared: PathBuf = match (found.iter().find(is_medium), found.iter().rfind(is_medium)) {
        (Some((first, _)), Some((last, _))) => {
            let folders = first.parent().into_iter().flatten().zip(last.parent().into_iter().flatten());
            folders.take_while(|(one, other)| one == other).map(|(one, _)| one).collect()
        }
        _ => PathBuf::new(),
    };
    let top_folder = |(path, bytes): &Entry| {
        let folder = if bytes.is_some() { path.parent()? } else { path };
        folder.strip_prefix(&shared).ok()?.iter().next().map(OsString::from)
    };
    let folders = BTreeSet::from_iter(found.iter().filter_map(top_folder));
    let loose = |(path, bytes): &Entry| {
        let path = path.strip_prefix(&shared).unwrap_or(path).as_os_str().as_encoded_bytes().into();
        bytes.as_ref().map(|bytes| LooseFile {
            path,
            size: bytes.end - bytes.start,
            offset: Some(bytes.start),
        })
    };
    Ok((found.iter().filter_map(loose).collect(), folders.into_iter().collect()))
}

/// Lists the archive in `part` of the file. One that is inside another has the `folder` that it stands for.
fn list_part(mut file: &File, part: Range<u64>, folder: Option<&Path>, found: &mut Vec<Entry>) -> Result<()> {
    let (mut archives, mut end) = (Vec::new(), part.start);
    file.seek(SeekFrom::Start(part.start))?;
    let mut archive = tar::Archive::new(Part { file, range: part.clone() });
    // Archives that were joined have end blocks in between.
    archive.set_ignore_zeros(true);
    for entry in archive.entries_with_seek()? {
        let entry = entry?;
        let start = part.start + entry.raw_file_position();
        let gap = (part.start + entry.raw_header_position()).saturating_sub(end);
        ensure!(gap <= MAX_GAP, "it has {gap} bytes of zeros, as an unfinished download does");
        end = start.saturating_add(entry.size());
        let (name, kind) = (entry.path()?, entry.header().entry_type());
        // Neither a cut member nor missing end blocks are an error to the crate.
        ensure!(end.saturating_add(BLOCK) <= part.end, "it is cut short, at {name:?}");
        let plain = name.components().filter(|it| matches!(it, Component::Normal(_)));
        let path = folder.unwrap_or(Path::new("")).join(PathBuf::from_iter(plain));
        match kind {
            _ if kind.is_pax_global_extensions() || path.iter().any(is_passed_over) => {}
            _ if kind.is_dir() => found.push((path, None)),
            _ if path.file_name().is_none() => bail!("{name:?} is no name for a file"),
            _ if !kind.is_file() => bail!("{name:?} is a link or a special file"),
            _ if folder.is_none() && path.extension().is_some_and(|it| it == "tar") => {
                archives.push((path.with_extension(""), start..end));
                found.push((path.with_extension(""), None));
            }
            _ => found.push((path, Some(start..end))),
        }
    }
    ensure!(end.next_multiple_of(BLOCK) + BLOCK <= part.end, "it is cut short");
    ensure!(
        part.end - end <= MAX_GAP,
        "it ends in {} bytes of zeros, as an unfinished download does",
        part.end - end
    );
    archives.into_iter().try_for_each(|(folder, part)| list_part(file, part, Some(&folder), found))
}

/// A stretch of a file, as a file of its own.
struct Part<'a> {
    file: &'a File,
    range: Range<u64>,
}

impl Read for Part<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let left = self.range.end.saturating_sub(self.file.stream_position()?);
        self.file.take(left).read(buffer)
    }
}

impl Seek for Part<'_> {
    fn seek(&mut self, to: SeekFrom) -> std::io::Result<u64> {
        let to = if let SeekFrom::Start(at) = to { SeekFrom::Start(self.range.start + at) } else { to };
        self.file.seek(to).map(|at| at.saturating_sub(self.range.start))
    }
}
