//! Text that needs no allocation when it is short.

use std::fmt;

use compact_str::CompactString;

/// A `str` that it owns. Names and most of JSON's strings fit in its 24 bytes, and allocating them on one
/// thread to free them on another would cost more than parsing them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Str(CompactString);

impl Str {
    /// Returns the text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::ops::Deref for Str {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Str {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Str {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl PartialEq<str> for Str {
    fn eq(&self, other: &str) -> bool {
        self.0 == other
    }
}

impl fmt::Debug for Str {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
