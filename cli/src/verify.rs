//! `verify`: decodes everything, and lists all that a training run would trip over.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde_json::{Value, json};
use tarfeed::internal::{extension, is_decoded, is_picture, is_sound};
use tarfeed::{Dataset, Decode, Error, Sample, Shard};

use crate::source::SourceArguments;
use crate::terminal::{above_bars, count, escaped, progress_bar, write_json};

struct Report<'a, W> {
    out: &'a mut W,
    /// The problems so far, which `--json` keeps for the end.
    kept: Option<Vec<Value>>,
    counts: BTreeMap<&'static str, u64>,
}

impl<W: Write> Report<'_, W> {
    fn add(
        &mut self,
        kind: &'static str,
        shard: Option<&Path>,
        [key, field]: [Option<&str>; 2],
        cause: &str,
    ) -> Result<()> {
        *self.counts.entry(kind).or_default() += 1;
        let shard = shard.map(Path::to_string_lossy);
        if let Some(kept) = &mut self.kept {
            kept.push(json!({"kind": kind, "shard": shard, "key": key, "field": field, "cause": cause}));
            return Ok(());
        }
        let columns =
            [shard.as_deref(), key, field, Some(cause)].map(|text| escaped(text.unwrap_or("-").as_bytes()));
        // A closed pipe alone would end the command as a success.
        above_bars(|| writeln!(self.out, "{}", columns.join("\t")).and_then(|()| self.out.flush()))
            .map_err(|error| anyhow!("the data has problems, which could not all be listed: {error}"))
    }

    fn add_error(&mut self, kind: &'static str, error: &Error) -> Result<()> {
        self.add(kind, error.shard(), [error.key(), error.field()], error.cause())
    }

    /// Reports a shard's damage. An empty shard counts only beside others that have samples.
    fn add_damage(&mut self, shard: &Shard, others_have_samples: bool) -> Result<()> {
        shard.faults().iter().try_for_each(|fault| self.add_error("damage", fault))?;
        let cause = if shard.lacks_end_blocks() {
            "it has no end-of-archive blocks, so it may have been cut short"
        } else if shard.samples() == 0 && shard.faults().is_empty() && others_have_samples {
            "it holds no samples"
        } else {
            return Ok(());
        };
        self.add("damage", Some(shard.path()), [None; 2], cause)
    }

    /// Reports a text that holds zero bytes. Zeros are valid UTF-8, so a hole within a text would decode.
    fn add_zeroed_text(&mut self, sample: &Sample) -> Result<()> {
        let is_zeroed = |value: &tarfeed::Value| matches!(value, tarfeed::Value::Text(text) if text.contains("\0\0") || text.ends_with('\0'));
        sample.fields().find(|(_, value)| is_zeroed(value)).map_or(Ok(()), |(field, _)| {
            let cause = "its text holds zero bytes, as when a download is unfinished or it is UTF-16";
            self.add("bad", sample.url(), [Some(&sample.key().to_string_lossy()), Some(field)], cause)
        })
    }
}

pub(crate) fn run(source: &SourceArguments, json: bool, out: &mut impl Write) -> Result<()> {
    let data = source.open_with(|options| options.skip_damage(true))?;
    let mut report = Report { out, kept: json.then(Vec::new), counts: BTreeMap::new() };
    data.shards()?.try_for_each(|shard| report.add_damage(shard, data.len() != Some(0)))?;

    let samples = data.len().unwrap_or(0);
    let bar = progress_bar("decoding", samples);
    // A picture of floats or of many bands is sound too, though it has no colours.
    let decode = Decode::new().stored_values(true);
    #[cfg(feature = "audio")]
    let decode = tarfeed::internal::checking_audio(decode);
    for sample in data.decode(decode).iter()? {
        match sample {
            Ok(sample) => report.add_zeroed_text(&sample)?,
            Err(error) => report.add_error("bad", &error)?,
        }
        bar.inc(1);
    }
    drop(bar);
    let unchecked = report_missing(&data, &mut report)?;

    let Report { out, kept, counts } = report;
    let [damage, bad, missing] =
        ["damage", "bad", "missing"].map(|kind| counts.get(kind).copied().unwrap_or(0));
    let shards = data.sources().len() as u64;
    let scope = format!("{} samples in {} shards", count(samples), count(shards));
    if !json && !unchecked.is_empty() {
        tracing::warn!("fields that end in {unchecked:?} have no decoder here, and were not checked");
    }
    let written = kept.map(|problems| {
        write_json(
            out,
            &json!({"shards": shards, "samples": samples, "problems": problems, "not_decoded": unchecked}),
        )
    });
    if samples == 0 && damage == 0 {
        bail!("the shards hold no samples; name members like 0001.jpg and 0001.cls");
    }
    if !counts.is_empty() {
        bail!(
            "of {scope}: {bad} cannot be decoded, {missing} fields are missing, and {damage} parts of shards are damaged"
        );
    }
    written.unwrap_or_else(|| Ok(writeln!(out, "all {scope} are sound")?))
}

/// Returns the name under which a field is counted. A picture or a sound is as good in one format as in another, and a
/// sample may have any number of pictures, and of fields like `3.txt`.
fn role(field: &str) -> String {
    let (stem, ending) = field.split_at(field.rfind('.').map_or(0, |dot| dot + 1));
    let unnumbered = stem.replace(|c: char| c.is_ascii_digit(), "");
    match is_picture(field) {
        true => unnumbered + "<picture>",
        false if is_sound(field) => unnumbered + "<sound>",
        false if unnumbered == "." => unnumbered + ending,
        false => field.into(),
    }
}

/// Reports each sample that lacks a field which most have. Returns the extensions that have no decoder.
fn report_missing(data: &Dataset, report: &mut Report<impl Write>) -> Result<BTreeSet<String>> {
    // For each role, its first name and how many samples have it.
    let (mut roles, mut unchecked) = (BTreeMap::<String, (&str, u64)>::new(), BTreeSet::new());
    for (_, fields) in data.shards()?.flat_map(Shard::listing) {
        let own: BTreeMap<_, _> = fields.clone().map(|(name, _)| (role(name), name)).collect();
        own.into_iter().for_each(|(role, name)| roles.entry(role).or_insert((name, 0)).1 += 1);
        unchecked.extend(
            fields.filter(|(name, _)| !is_decoded(name)).map(|(name, _)| extension(name).into_owned()),
        );
    }
    let samples = data.len().unwrap_or(0);
    roles.retain(|_, (_, having)| (samples / 2 + 1..samples).contains(having));
    for shard in data.shards()? {
        for (key, fields) in shard.listing() {
            for (_, (name, having)) in
                roles.iter().filter(|(wanted, _)| !fields.clone().any(|(name, _)| role(name) == **wanted))
            {
                let cause =
                    format!("it is missing, and {} of {} samples have it", count(*having), count(samples));
                report.add(
                    "missing",
                    Some(shard.path()),
                    [Some(&key.to_string_lossy()), Some(name)],
                    &cause,
                )?;
            }
        }
    }
    Ok(unchecked)
}
