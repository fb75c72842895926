//! What a batch holds: the specs that turn a sample's fields into outputs.

mod int;

pub use int::Int;

use crate::error::{Error, Result};
use crate::image::Image;
use crate::tar::Extent;

/// How one output of a batch is made.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Field {
    Image(Image),
    Int(Int),
    Bytes(Bytes),
}

impl Field {
    /// Refuses settings that make no sense. Building a loader does this too.
    pub fn check(&self) -> Result<()> {
        self.source().check()?;
        match self {
            Self::Image(image) => image.check(),
            Self::Int(_) | Self::Bytes(_) => Ok(()),
        }
    }

    pub(crate) fn source(&self) -> &Source {
        match self {
            Self::Image(image) => &image.source,
            Self::Int(int) => &int.source,
            Self::Bytes(bytes) => &bytes.0,
        }
    }
}

impl From<Image> for Field {
    fn from(image: Image) -> Self {
        Self::Image(image)
    }
}

impl From<Int> for Field {
    fn from(int: Int) -> Self {
        Self::Int(int)
    }
}

impl From<Bytes> for Field {
    fn from(bytes: Bytes) -> Self {
        Self::Bytes(bytes)
    }
}

/// A field as it is stored.
#[derive(Clone, Debug)]
pub struct Bytes(Source);

impl Bytes {
    /// `source` names a field, or alternatives split by `;`.
    pub fn new(source: &str) -> Self {
        Self(Source::new(source))
    }
}

/// Names of a field, of which the first that a sample has is used.
#[derive(Clone, Debug)]
pub(crate) struct Source(Vec<String>);

impl Source {
    pub(crate) fn new(names: &str) -> Self {
        Self(names.split(';').map(|name| name.trim().to_lowercase()).collect())
    }

    fn check(&self) -> Result<()> {
        if self.0.iter().any(String::is_empty) {
            let cause = format!("the source {:?} has an empty name", self.0.join(";"));
            return Err(Error::usage(
                cause,
                "name a field such as \"jpg\", or alternatives such as \"jpg;png\"",
            ));
        }
        Ok(())
    }

    pub(crate) fn find<'a>(
        &self,
        members: impl Iterator<Item = (&'a str, Extent)> + Clone,
    ) -> Option<(&'a str, Extent)> {
        self.0.iter().find_map(|wanted| members.clone().find(|(name, _)| name == wanted))
    }

    /// The error for a sample that has only these fields.
    pub(crate) fn missing<'a>(&self, present: impl Iterator<Item = &'a str>) -> Error {
        const MOST_LISTED: usize = 20;
        let cause =
            format!("the sample has no such field, only {:?}", present.take(MOST_LISTED).collect::<Vec<_>>());
        Error::bad_sample(cause, "name one of those as the source, or remove the sample")
            .in_field(&self.0.join(";"))
    }
}
