//! `--where`: chooses samples by a number or a text in their metadata.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use anyhow::Result;
use tarfeed::{Column, Dataset, Field, Json, OnError, Sample, Text, Value, internal};

use crate::terminal::{progress_bar, usage};

/// The field in which a name that is no field is looked for.
const METADATA: &str = "json";
/// Each operator, with whether it accepts a value that is less than, equal to and greater than its own.
const OPERATORS: [(&str, [bool; 3]); 7] = [
    ("<=", [true, true, false]),
    (">=", [false, true, true]),
    ("!=", [true, false, true]),
    ("==", [false, true, false]),
    ("=", [false, true, false]),
    ("<", [true, false, false]),
    (">", [false, false, true]),
];

#[derive(clap::Args, Clone)]
pub(crate) struct Filter {
    /// Keep only samples for which this holds, such as 'score>=0.5', 'meta.json.lang=en' or 'cls!=3'. It may be repeated
    #[arg(long = "where", value_name = "CONDITION", value_parser = Condition::parse)]
    conditions: Vec<Condition>,
}

#[derive(Clone)]
struct Condition {
    /// A field, a place inside one, or a place inside the metadata.
    name: String,
    accepts: [bool; 3],
    text: String,
    /// The text as a number, unless it is none or was in quotes.
    number: Option<Number>,
    /// Whether any sample has had a value that it can compare.
    is_found: bool,
}

/// A number, and its exact value if it is whole, since a float would take long identifiers to be equal.
#[derive(Clone, Copy)]
struct Number(f64, Option<i128>);

impl Number {
    fn parse(text: &str) -> Option<Self> {
        text.trim()
            .parse()
            .ok()
            .filter(|real: &f64| real.is_finite())
            .map(|real| Self(real, text.trim().parse().ok()))
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        self.1.zip(other.1).map_or_else(|| self.0.partial_cmp(&other.0), |(own, other)| Some(own.cmp(&other)))
    }
}

impl Condition {
    fn parse(written: &str) -> Result<Self, &'static str> {
        const FORM: &str =
            "write a name, one of = != < <= > >=, and a value, all in quotes, as in 'score>=0.5'";
        let (name, rest) =
            written.split_at(written.find(['<', '>', '=', '!']).filter(|&at| at > 0).ok_or(FORM)?);
        let (value, accepts) = OPERATORS
            .iter()
            .find_map(|(sign, accepts)| Some((rest.strip_prefix(sign)?.trim(), *accepts)))
            .ok_or(FORM)?;
        let quoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        if quoted.is_none() && (value.is_empty() || value.contains(['<', '>', '='])) {
            return Err(
                "give one value, and another --where for each further condition; put text with < > = in quotes",
            );
        }
        let (text, number) = (quoted.unwrap_or(value).into(), Number::parse(value));
        Ok(Self { name: name.trim().into(), accepts, text, number, is_found: false })
    }

    /// Returns the spec of its values, in which a missing one is null or empty.
    fn spec(&self, fields: &BTreeSet<String>) -> Field {
        let cuts = self.name.rmatch_indices('.').map(|(at, _)| (&self.name[..at], &self.name[at + 1..]));
        let is_field = |name: &str| fields.contains(name) || fields.contains(&name.to_lowercase());
        if is_field(&self.name) && internal::extension(&self.name) != METADATA || Sample::is_label(&self.name)
        {
            return Text::new(&self.name).default("").into();
        }
        let (field, path) =
            cuts.into_iter().find(|(field, _)| is_field(field)).unwrap_or((METADATA, &self.name));
        Json::new(field).path(path).default(Value::Null).into()
    }

    /// Returns whether it holds, or `None` for a value that cannot be compared with its own.
    fn holds(&self, value: &Value) -> Option<bool> {
        let as_number = |own: Option<Number>| own?.compare(self.number?);
        let order = match (value, self.number) {
            (Value::Text(text), None) => Some(text.trim().cmp(&self.text)),
            (Value::Text(text), Some(_)) => match Number::parse(text) {
                // Other text is neither less nor greater than a number, but it is unequal.
                None if self.accepts[0] == self.accepts[2] => Some(Ordering::Less),
                number => as_number(number),
            },
            (Value::BigInt(digits), _) => as_number(Number::parse(digits)),
            (&Value::Int(whole), _) => as_number(Some(Number(whole as f64, Some(whole.into())))),
            (&Value::Float(real), _) => as_number(Some(Number(real, None))),
            (&Value::Bool(flag), None) => {
                self.text.to_lowercase().parse().ok().map(|own: bool| flag.cmp(&own))
            }
            (&Value::Bool(flag), Some(_)) => as_number(Some(Number(f64::from(flag), None))),
            _ => None,
        };
        order.map(|order| self.accepts[(order as isize + 1) as usize])
    }
}

impl Filter {
    /// Returns the numbers of the samples that are kept, or `None` if there is no condition.
    pub(crate) fn numbers(&mut self, data: &Dataset) -> Result<Option<Vec<u64>>> {
        let Some(len @ 1..) = data.len().filter(|_| !self.conditions.is_empty()) else { return Ok(None) };
        let mut fields: BTreeSet<_> =
            data.shards()?.flat_map(|shard| shard.index.field_names()).map(String::from).collect();
        if fields.is_empty() {
            fields.extend(data.get(0)?.names().map(String::from));
        }
        let mut kept = vec![true; len as usize];
        for condition in &mut self.conditions {
            let (bar, spec) = (progress_bar("filtering", len), condition.spec(&fields));
            let (column, _) =
                data.column_with_gaps(&spec, OnError::Raise, &|done, _| bar.set_position(done))?;
            let Column::Values(values) = column else { continue };
            for (is_kept, value) in kept.iter_mut().zip(&values) {
                let is_missing = match value {
                    Value::Text(text) => text.is_empty() && matches!(spec, Field::Text(_)),
                    other => matches!(other, Value::Null | Value::List(_) | Value::Map(_)),
                };
                let holds = condition.holds(value).filter(|_| !is_missing);
                condition.is_found |= holds.is_some();
                *is_kept &= holds == Some(true);
            }
        }
        Ok(Some((0..len).filter(|&number| kept[number as usize]).collect()))
    }

    /// Refuses a condition that no sample could be compared with, which is most likely mistyped.
    pub(crate) fn check_found(&self) -> Result<()> {
        self.conditions.iter().find(|condition| !condition.is_found).map_or(
            Ok(()),
            |Condition { name, text, .. }| {
                let remedy = "check both against what `tarfeed cat SOURCE KEY.json` shows";
                Err(usage(format!("no sample has a value at {name:?} that compares with {text:?}"), remedy))
            },
        )
    }
}
