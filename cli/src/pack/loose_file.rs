//! A file in a folder that is being packed, and what its name says of it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::ValueEnum;
use tarfeed::internal::{extension, is_picture, is_system_file};

const SOUNDS: [&str; 12] =
    ["aac", "aif", "aiff", "au", "flac", "m4a", "mp3", "oga", "ogg", "opus", "wav", "wma"];
const VIDEOS: [&str; 10] = ["avi", "flv", "m4v", "mkv", "mov", "mp4", "mpeg", "mpg", "webm", "wmv"];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Layout {
    /// A folder for each class, as torchvision's ImageFolder reads. Each picture, sound or video gets a cls
    Classes,
    /// Files that are the same up to the first dot make a sample: a.jpg, a.seg.png
    FirstDot,
    /// Files that are the same up to the last dot make a sample: cat.7.jpg, cat.7.txt
    LastDot,
}

/// What samples are made around.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Medium {
    Pictures,
    Sounds,
    Videos,
}

impl Medium {
    pub(super) fn of(field: &str) -> Option<Self> {
        match &*extension(field) {
            _ if is_picture(field) => Some(Self::Pictures),
            ending if SOUNDS.contains(&ending) => Some(Self::Sounds),
            ending => VIDEOS.contains(&ending).then_some(Self::Videos),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pictures => "pictures",
            Self::Sounds => "sounds",
            Self::Videos => "videos",
        }
    }
}

pub(super) struct LooseFile {
    /// The file's path below the folder.
    pub(super) path: Vec<u8>,
    pub(super) size: u64,
    /// Where it lies in the archive, if that stands for the folder.
    pub(super) offset: Option<u64>,
}

impl LooseFile {
    pub(super) fn as_path(&self) -> &Path {
        OsStr::from_bytes(&self.path).as_ref()
    }

    /// Returns the key and the field, unless the name has no extension.
    pub(super) fn split(&self, layout: Layout) -> Option<(Vec<u8>, String)> {
        let base = self.path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let mut dots = (base..self.path.len().saturating_sub(1)).filter(|&at| self.path[at] == b'.');
        let dot = if layout == Layout::FirstDot { dots.next() } else { dots.next_back() }?;
        Some((self.path[..dot].to_vec(), String::from_utf8_lossy(&self.path[dot + 1..]).to_lowercase()))
    }

    pub(super) fn has_extension(&self, extensions: &[&str]) -> bool {
        self.split(Layout::FirstDot)
            .is_some_and(|(_, field)| field.split('.').any(|part| extensions.contains(&part)))
    }

    pub(super) fn medium(&self) -> Option<Medium> {
        Medium::of(&self.split(Layout::LastDot)?.1)
    }

    pub(super) fn top_folder(&self) -> Option<&[u8]> {
        Some(&self.path[..self.path.iter().position(|&byte| byte == b'/')?])
    }
}

/// Returns whether a name is that of a dot-file, or of what file managers leave behind. A class may be named like
/// metadata, as `__background__` is.
pub(super) fn is_passed_over(name: &OsStr) -> bool {
    is_system_file(&Path::new("any").join(name)) || name == "__MACOSX"
}
