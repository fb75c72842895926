//! Turns what a user writes (paths, URLs, braces, globs, folders, manifests) into a list of shards.

mod command;
mod listing;
mod location;
mod manifest;
mod own_manifest;
mod stored;

use std::path::{Path, PathBuf};

pub use command::Command;
pub(crate) use listing::UNFINISHED_SUFFIX;
pub use listing::is_named_shard;
pub use location::storage;
pub(crate) use location::{Download, Location};
pub use own_manifest::{Counted, write_manifest};
pub(crate) use own_manifest::{Describing, manifests_describing};
pub(crate) use stored::in_new_folder;
use tarfeed_base::redact::redacted;
use tarfeed_remote::{Storage, is_url};

use crate::braces;
use tarfeed_base::error::{Error, Result};
use tarfeed_base::home::in_home;

const STDIN: &str = "-";
pub(crate) const PIPE: &str = "pipe:";
/// The most URLs of a pattern that are each checked for being a folder. A longer run is taken to be of files.
const MAX_FOLDERS: usize = 16;

/// One shard. What a glob, a folder or a manifest lists is never a command, whatever its name.
pub enum Named {
    /// A file or an object.
    Stored(Listed),
    /// Standard input.
    Stdin,
    /// The output of a command.
    Command(Command),
}

/// A stored shard, as a source lists it.
pub struct Listed {
    /// Where it is.
    pub location: Location,
    /// The number of samples that a manifest gives.
    pub samples: Option<u64>,
}

impl Named {
    /// Returns its name without credentials, and so fit to show.
    pub(crate) fn name(&self) -> PathBuf {
        match self {
            Self::Stored(listed) => listed.location.name(),
            Self::Stdin => STDIN.into(),
            Self::Command(command) => command.name(),
        }
    }

    fn into_stored(self) -> Result<Listed> {
        let Self::Stored(listed) = self else {
            let cause = "standard input and pipe: sources cannot be indexed";
            return Err(Error::usage(cause, "read them with `stream`, or save them to files"));
        };
        Ok(listed)
    }
}

/// What turns sources into shards.
#[derive(Default)]
pub struct Resolver {
    /// The settings for servers.
    pub storage: Storage,
    /// Each shard's count, if the sources are the secret names of shards that were listed before.
    pub counts: Option<Vec<Option<u64>>>,
}

impl Resolver {
    /// Returns the shards of some sources, and refuses any that is not stored, since indexing takes nothing else.
    pub fn stored(&self, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Listed>> {
        self.expand(sources)?.into_iter().map(Named::into_stored).collect()
    }

    /// Returns the shards of some sources, in order.
    pub fn expand(&self, sources: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<Named>> {
        let mut shards = Vec::new();
        for (number, source) in sources.into_iter().enumerate() {
            let source = source.as_ref();
            match (&self.counts, source.to_str()) {
                (Some(counts), _) => {
                    shards.push(self.literal(source, number, counts.get(number).copied().flatten())?)
                }
                // A name that exists is taken as it is, whatever characters it holds.
                (None, Some(text)) if text == STDIN || is_url(text) || !source.exists() => {
                    parts(text).try_for_each(|part| self.add_part(part, &mut shards))?;
                }
                _ => self.add(Location::File(source.into()), None, true, &mut shards)?,
            }
        }
        if shards.is_empty() {
            return Err(Error::usage("the list of shards is empty", "name at least one shard"));
        }
        Ok(shards)
    }

    fn literal(&self, name: &Path, number: usize, samples: Option<u64>) -> Result<Named> {
        Ok(match name.to_str() {
            Some(STDIN) => Named::Stdin,
            Some(text) if text.starts_with(PIPE) => {
                Named::Command(Command { text: text[PIPE.len()..].into(), number })
            }
            _ => Named::Stored(Listed { location: Location::of(name, &self.storage)?, samples }),
        })
    }

    fn add_part(&self, part: &str, shards: &mut Vec<Named>) -> Result<()> {
        if let Some(command) = part.strip_prefix(PIPE) {
            let numbered = command::expand(command)?.into_iter().zip(shards.len()..);
            shards.extend(numbered.map(|(text, number)| Named::Command(Command { text, number })));
        } else if part == STDIN {
            shards.push(Named::Stdin);
        } else if part.is_empty() || part == "file://" {
            return Err(Error::usage("a source is an empty string", "name a shard, a pattern or a folder"));
        } else {
            let names = braces::expand(part)?;
            for name in &names {
                let (name, split) = manifest::name_and_split(name);
                let location = match Location::of(name.as_ref(), &self.storage)? {
                    Location::File(path) => Location::File(in_home(path)),
                    remote => remote,
                };
                self.add(location, split, names.len() <= MAX_FOLDERS, shards)?;
            }
        }
        Ok(())
    }

    fn add(
        &self,
        location: Location,
        split: Option<&str>,
        may_be_folder: bool,
        shards: &mut Vec<Named>,
    ) -> Result<()> {
        let found = match &location {
            Location::File(path) => listing::files(path)?.into_iter().map(Location::File).collect(),
            Location::Remote(object) => {
                listing::objects(object, may_be_folder && !manifest::is_named_so(&location))?
            }
        };
        shards.extend(manifest::shards_of(found, split, &self.storage)?.into_iter().map(Named::Stored));
        Ok(())
    }
}

/// Returns a source as the user wrote it, but without credentials, and with each command as its program alone.
pub fn shown(source: &str) -> String {
    let part =
        |part: &str| part.strip_prefix(PIPE).map_or_else(|| redacted(part).into_owned(), command::shown);
    let mut shown: Vec<String> = Vec::new();
    for text in parts(source) {
        // Anything else that follows a `::` may be the rest of a password.
        let is_safe =
            text.starts_with(PIPE) || is_url(text) || !source.contains("://") && !source.contains(PIPE);
        shown.push(if is_safe || shown.is_empty() { part(text) } else { "...".into() });
    }
    shown.join("::")
}

/// Splits at each `::` that is not in an IPv6 address, or in a command's quotes.
fn parts(source: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(source);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let text = Some(text.trim_start()).filter(|text| text.starts_with(PIPE)).unwrap_or(text);
        let separates = |at: usize| {
            let before = text[..at].trim_end_matches(|c: char| c.is_ascii_hexdigit() || c == ':');
            !(before.ends_with("://[") || before.ends_with("@["))
        };
        let end = match text.starts_with(PIPE) {
            true => command::end(text, |at| separates(at) && begins_with_source(&text[at + 2..])),
            false => text.match_indices("::").map(|(at, _)| at).find(|&at| separates(at)),
        };
        rest = end.map(|end| &text[end + 2..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// Returns whether what follows a `::` in a command is another source. If not, it may be the rest of a password.
fn begins_with_source(text: &str) -> bool {
    let first = text.split("::").next().unwrap_or(text);
    let is_file = is_named_shard(first.as_ref()) || first.ends_with(manifest::SUFFIX);
    [first == STDIN, first.starts_with(PIPE), is_url(first), Path::new(first).exists()].contains(&true)
        || is_file && !first.contains(char::is_whitespace)
}
