//! Finds the field that a spec or a stage names.

use std::borrow::Cow;

use super::{Sample, SampleField};
use crate::error::{Error, Result};

/// Names of a field, of which the first that a sample has is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldSelector {
    written: String,
    /// The alternatives, each as it was written and then in lower case, which is how a shard's fields are named.
    names: Vec<String>,
}

impl FieldSelector {
    /// Takes a name, or alternatives split by `;`.
    pub fn new(written: &str) -> Self {
        let mut names: Vec<_> = written
            .split(';')
            .map(str::trim)
            .flat_map(|name| [name.to_owned(), name.to_lowercase()])
            .collect();
        names.dedup();
        Self { written: written.into(), names }
    }

    /// Refuses an empty name.
    pub fn check(&self) -> Result<()> {
        if self.names.iter().any(String::is_empty) {
            let cause = format!("the source {:?} has an empty name", self.written);
            return Err(Error::usage(
                cause,
                "name a field such as \"jpg\", or alternatives such as \"jpg;png\"",
            ));
        }
        Ok(())
    }

    /// Returns the text that it was made of.
    pub fn written(&self) -> &str {
        &self.written
    }

    /// Returns the alternatives.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Returns a selector for each of the alternatives.
    pub fn one_by_one(&self) -> Vec<Self> {
        self.names.iter().map(|name| Self { written: name.clone(), names: vec![name.clone()] }).collect()
    }

    /// Returns whether `name` is one of the alternatives.
    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// Returns the first alternative that is among the names `present`.
    pub fn pick<'a>(&self, present: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
        self.names.iter().find_map(|wanted| present.clone().find(|name| name == wanted))
    }

    /// Returns whether a sample has any of the alternatives.
    pub fn is_in(&self, sample: &Sample) -> bool {
        self.names.iter().any(|name| sample.entry(name).is_some() || sample.label(name).is_some())
    }

    /// Returns the first alternative that a sample has, or an error that lists its fields.
    pub fn find<'a>(&self, sample: &'a Sample) -> Result<Cow<'a, SampleField>> {
        let find = |name: &String| {
            sample.entry(name).map(Cow::Borrowed).or_else(|| sample.label(name).map(Cow::Owned))
        };
        self.names.iter().find_map(find).ok_or_else(|| sample.lacks(&self.written))
    }
}
