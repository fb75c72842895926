//! The user's renaming and selection of members, which come before grouping.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};

use crate::{braces, names};
use tarfeed_base::call_lock::CallLocks;
use tarfeed_base::error::{Error, Result};

type OfName<T> = Arc<dyn Fn(&OsStr) -> Result<T> + Send + Sync>;

/// What decides which members are kept.
#[derive(Clone)]
pub enum Selector {
    /// Those whose names match any of these.
    Globs(Vec<Pattern>),
    /// Those that the user's function accepts.
    Function(OfName<bool>),
}

impl Selector {
    /// Expands the braces in some globs, and refuses one that can match no member.
    pub fn globs(globs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let texts: Vec<_> =
            globs.into_iter().map(|glob| braces::expand(glob.as_ref())).collect::<Result<_>>()?;
        if let Some(bare) = texts
            .iter()
            .flatten()
            .find(|text| !text.contains(['*', '?', '[']) && names::split(text.as_bytes()).is_none())
        {
            let remedy = format!("to select by extension, use \"*.{}\"", bare.trim_start_matches('.'));
            return Err(Error::usage(
                format!("select_files has {bare:?}, which no member can match"),
                remedy,
            ));
        }
        let globs: Vec<_> = texts.iter().flatten().map(|text| names::glob(text)).collect::<Result<_>>()?;
        if globs.is_empty() {
            return Err(Error::usage(
                "select_files has no globs",
                "give one such as \"*.jpg\", or leave it out",
            ));
        }
        Ok(Self::Globs(globs))
    }
}

/// The user's renaming and selection of members.
#[derive(Clone, Default)]
pub struct Filter {
    pub rename: Option<OfName<OsString>>,
    pub select: Option<Selector>,
    /// The locks that calls of those two take.
    pub locks: CallLocks,
}

impl Filter {
    /// Returns text that is equal for filters that do the same and empty for one that does nothing, or `None` if there
    /// is no telling.
    pub(crate) fn identity(&self) -> Option<String> {
        match (&self.rename, &self.select) {
            (None, None) => Some(String::new()),
            (None, Some(Selector::Globs(globs))) => {
                Some(globs.iter().map(|glob| format!("\0{glob}")).collect())
            }
            _ => None,
        }
    }

    /// Returns whether every member stays, under its own name.
    pub fn keeps_all(&self) -> bool {
        self.identity().is_some_and(|variant| variant.is_empty())
    }

    /// Runs `work`, which calls [`Filter::name`] once or many times.
    pub(crate) fn applying<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let has_function = self.rename.is_some() || matches!(self.select, Some(Selector::Function(_)));
        if has_function { self.locks.during(None, &|| true, work)? } else { work() }
    }

    /// Returns the name that a member is grouped by, or `None` if it is no part of a sample.
    pub(crate) fn name<'a>(&self, path: &'a [u8]) -> Result<Option<Cow<'a, [u8]>>> {
        let mut name = Cow::Borrowed(names::without_dot_slash(path));
        if let Some(rename) = self.rename.as_ref().filter(|_| !names::is_system_file(&name)) {
            name = rename(OsStr::from_bytes(&name))?.into_vec().into();
        }
        // Fields are in lower case whatever their members' names, so `*.jpg` is to take `a.JPG` too.
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let is_selected = match &self.select {
            _ if names::split(&name).is_none() => false,
            None => true,
            Some(Selector::Function(select)) => select(OsStr::from_bytes(&name))?,
            Some(Selector::Globs(globs)) => {
                let name = String::from_utf8_lossy(&name);
                globs.iter().any(|glob| glob.matches_with(&name, any_case))
            }
        };
        Ok(is_selected.then_some(name))
    }
}
