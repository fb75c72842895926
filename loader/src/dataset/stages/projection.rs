//! Which members have to be read, worked out backwards from what is wanted at the end.

use glob::Pattern;

use super::Stage;
use super::rename::{From, matches};
use tarfeed_base::value::{FieldSelector, KEY};
use tarfeed_media::codec::{Format, may_have_seek_points};
use tarfeed_shards::shard::MemberSelection;

/// The set of members to read. It may take in more than is needed, and never less.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Projection {
    all: bool,
    /// The selected fields. Of each, the first alternative that a sample has is read.
    sources: Vec<FieldSelector>,
    globs: Vec<Pattern>,
    json: bool,
    /// Whether seek points are of use.
    pictures: bool,
    /// How many bytes at the start of each member will do, if not all are needed.
    head_bytes: Option<u64>,
}

impl Projection {
    pub(crate) fn all() -> Self {
        Self { all: true, ..Self::default() }
    }

    pub(crate) fn of(sources: impl IntoIterator<Item = FieldSelector>) -> Self {
        Self { sources: sources.into_iter().collect(), ..Self::default() }
    }

    pub(crate) fn with_globs(self, globs: impl IntoIterator<Item = Pattern>) -> Self {
        Self { globs: globs.into_iter().collect(), ..self }
    }

    pub(crate) fn with_pictures(self, pictures: bool) -> Self {
        Self { pictures, ..self }
    }

    pub(crate) fn with_head_bytes(self, head_bytes: Option<u64>) -> Self {
        Self { head_bytes, ..self }
    }

    /// Returns what must go into `stage` for this to come out.
    pub(super) fn before(mut self, stage: &Stage) -> Self {
        self.pictures |= matches!(stage, Stage::Decode(decode) if !decode.leaves_images);
        match stage {
            _ if stage.sees_all() => return Self::all().with_pictures(self.pictures),
            Stage::Decode(decode) => (self.json, self.head_bytes) = (self.json || decode.expands_json, None),
            Stage::Rename(rename) => {
                let needed: Vec<_> = rename.pairs.iter().filter(|(new, _)| self.may_include(new)).collect();
                // A first choice may be renamed away, after which the second is taken.
                self.sources = self.sources.iter().flat_map(FieldSelector::one_by_one).collect();
                self.sources.retain(|source| !rename.pairs.iter().any(|(new, _)| source.has(new)));
                for (_, from) in needed {
                    match from {
                        From::Names(source) => self.sources.push(source.clone()),
                        From::Glob(glob) => self.globs.push(glob.clone()),
                    }
                }
            }
            Stage::Join(join) if join.on.as_str() != KEY => self.sources.push(FieldSelector::new(&join.on)),
            _ => {}
        }
        self
    }

    fn may_include(&self, name: &str) -> bool {
        self.includes(name, [name].into_iter())
    }
}

impl MemberSelection for Projection {
    fn decodes_pictures(&self) -> bool {
        self.pictures
    }

    fn may_learn(&self, name: &str, size: u64) -> bool {
        may_have_seek_points(name, size) != Some(false)
    }

    fn head_bytes(&self) -> Option<u64> {
        self.head_bytes
    }

    fn includes<'a>(&self, name: &str, names: impl Iterator<Item = &'a str> + Clone) -> bool {
        self.all
            || self.sources.iter().any(|source| source.has(name) && source.pick(names.clone()) == Some(name))
            || self.globs.iter().any(|glob| matches(glob, name))
            || self.json && Format::of(name) == Some(Format::Json)
    }
}
