//! Gives fields new names.

use glob::Pattern;

use tarfeed_base::error::{Error, Result};
use tarfeed_base::value::{FieldSelector, Sample, SampleField, Str};
use tarfeed_shards::names;

pub(super) enum From {
    Names(FieldSelector),
    Glob(Pattern),
}

pub(crate) struct Rename {
    pub(super) pairs: Vec<(Str, From)>,
    keeps_others: bool,
    /// Text that is equal for stages that do the same.
    pub(super) recipe: String,
}

/// Returns whether a glob matches a field's name. `*.jpg` takes the field `jpg` too, as it would that field's member.
pub(crate) fn matches(glob: &Pattern, name: &str) -> bool {
    glob.matches(name) || glob.matches(&format!(".{name}"))
}

impl Rename {
    pub(crate) fn new(pairs: &[(String, String)], keeps_others: bool) -> Result<Self> {
        let pair = |(new, old): &(String, String)| {
            if new.is_empty() || Sample::is_label(new) {
                return Err(Error::usage(
                    format!("a field cannot be renamed to {new:?}"),
                    "use `map` to change a key",
                ));
            }
            let from = if old.contains(['*', '?', '[']) {
                From::Glob(names::glob(old)?)
            } else {
                let source = FieldSelector::new(old);
                source.check().map(|()| From::Names(source))?
            };
            Ok((new.as_str().into(), from))
        };
        let recipe = format!("rename{:?}", (pairs, keeps_others));
        Ok(Self { pairs: pairs.iter().map(pair).collect::<Result<_>>()?, keeps_others, recipe })
    }

    pub(super) fn apply(&self, sample: &mut Sample) -> Result<()> {
        let (mut renamed, mut used) = (Vec::with_capacity(self.pairs.len()), Vec::new());
        for (new, from) in &self.pairs {
            let SampleField { name, stored_as, value, progress, stored } = match from {
                From::Names(source) => source.find(sample)?.into_owned(),
                From::Glob(glob) => only_match(glob, sample)?.clone(),
            };
            let stored_as = stored_as.or_else(|| Some(name.clone()));
            renamed.push(SampleField { name: new.clone(), stored_as, value, progress, stored });
            used.push(name);
        }
        sample.entries.retain(|entry| self.keeps_others && !used.contains(&entry.name));
        renamed.into_iter().for_each(|entry| sample.put(entry));
        Ok(())
    }
}

fn only_match<'a>(glob: &Pattern, sample: &'a Sample) -> Result<&'a SampleField> {
    let mut found = sample.entries.iter().filter(|entry| matches(glob, &entry.name));
    match (found.next(), found.next()) {
        (Some(only), None) => Ok(only),
        (Some(first), Some(second)) => {
            let cause =
                format!("both {:?} and {:?} match, and only one can be renamed", first.name, second.name);
            Err(Error::bad_sample(cause, "narrow the glob").in_field(glob.as_str()))
        }
        (None, _) => Err(sample.lacks(glob.as_str())),
    }
}
