//! A run's position as JSON, with a fingerprint of what it is a position in. See docs/formats.md.

use serde_json::{Value, json};

use crate::dataset::{Dataset, Identity};
use crate::order::{Cursor, ENDLESS, Method, Schedule, Shuffle, Windows};
use tarfeed_base::error::{Error, Result, quoted};

/// The version of states whose position counts samples, and that of those with buckets, where it counts batches.
const VERSION: u64 = 1;
const VERSION_WITH_BUCKETS: u64 = 2;
/// The most runs that a state may have: far more than any loader makes. Each takes memory.
const MAX_RUNS: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Fingerprint {
    data: Identity,
    /// The number of samples, or `None` for a stream.
    samples: Option<u64>,
    seed: u64,
    /// The loader's steps in an epoch. It may differ from the state's, and is saved only to tell which epoch the
    /// steps lie in.
    steps_per_epoch: Option<u64>,
    /// A hash of the buckets' batches, and the batch size that they were cut for.
    buckets: Option<(String, u64)>,
}

/// What a position inside a stream's epoch depends on.
#[derive(Clone, Copy)]
pub(super) struct StreamLayout {
    pub(super) shuffles: bool,
    pub(super) world_size: u64,
    pub(super) batch_size: u64,
    /// Whether positions go on counting past the end of the state's epoch.
    pub(super) spans_epochs: bool,
}

impl StreamLayout {
    fn shuffle(self) -> &'static str {
        if self.shuffles { "buffer" } else { "off" }
    }
}

/// A state, less what the [`Fingerprint`] adds.
pub(super) struct Saved(Value);

impl Saved {
    pub(super) fn indexed(method: Method, at: Cursor) -> Self {
        let mut fingerprint = json!({"shuffle": name(method)});
        if let Method::Window(Windows { runs, size }) = method {
            (fingerprint["runs"], fingerprint["window"]) = (runs.into(), size.into());
        }
        Self(json!({"fingerprint": fingerprint, "steps": at.steps, "position": at.position}))
    }

    pub(super) fn streamed(layout: StreamLayout, at: Cursor) -> Self {
        let StreamLayout { world_size, batch_size, spans_epochs, .. } = layout;
        Self(json!({
            "fingerprint": {"shuffle": layout.shuffle()},
            "stream": {"epoch": at.origin, "world_size": world_size, "batch_size": batch_size, "spans_epochs": spans_epochs},
            "steps": at.steps,
            "position": at.position * world_size,
        }))
    }
}

impl Fingerprint {
    pub(super) fn of(data: &Dataset, seed: u64, schedule: &Schedule) -> Self {
        Self {
            data: data.identity(),
            samples: data.len(),
            seed,
            steps_per_epoch: schedule.steps_per_epoch,
            buckets: None,
        }
    }

    pub(super) fn with_buckets(self, hash: u64, batch_size: u64) -> Self {
        Self { buckets: Some((format!("{hash:016x}"), batch_size)), ..self }
    }

    pub(super) fn save(&self, Saved(state): &Saved) -> String {
        let mut state = state.clone();
        state["version"] = if self.buckets.is_some() { VERSION_WITH_BUCKETS } else { VERSION }.into();
        if let Some(steps) = self.steps_per_epoch {
            state["steps_per_epoch"] = steps.into();
        }
        let entries = [
            ("shards", Some(self.data.shards.into())),
            ("samples", self.samples.map(Value::from)),
            ("shard_names", Some(self.data.names.as_str().into())),
            ("shard_samples", Some(self.data.counts.as_str().into())),
            ("stages", self.data.stages.as_deref().map(Value::from)),
            ("buckets", self.buckets.as_ref().map(|(hash, _)| hash.as_str().into())),
            ("batch_size", self.buckets.as_ref().map(|&(_, size)| size.into())),
            // As text, because many JSON readers round numbers this large.
            ("seed", Some(self.seed.to_string().into())),
        ];
        for (key, value) in entries.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            state["fingerprint"][key] = value;
        }
        state.to_string()
    }

    /// Returns the state's position, and the method that it was shuffled by. `asked` is the loader's setting.
    pub(super) fn load_indexed(&self, state: &str, own: Method, asked: Shuffle) -> Result<(Method, Cursor)> {
        let state = self.parse(state)?;
        let saved = &state["fingerprint"];
        let method = match text(saved, "shuffle")? {
            "off" => Method::Off,
            "full" => Method::Full,
            "window" => Method::Window(Windows {
                runs: Some(number(saved, "runs", 1)?)
                    .filter(|&runs| runs <= MAX_RUNS)
                    .ok_or_else(|| malformed("has too many \"runs\""))?,
                size: number(saved, "window", 1)?,
            }),
            other => return Err(malformed(&format!("has the unknown shuffle {}", quoted(other.as_bytes())))),
        };
        let takes_any_shuffle = asked == Shuffle::Auto && method != Method::Off;
        self.compare(
            saved,
            [contrast("shuffle is", name(method), name(own)).filter(|_| !takes_any_shuffle)],
        )?;
        let (position, steps) = (number(&state, "position", 0)?, self.steps(&state)?);
        Ok((method, Cursor { position, steps, ..Cursor::default() }))
    }

    pub(super) fn load_streamed(&self, state: &str, own: StreamLayout) -> Result<Cursor> {
        let state = self.parse(state)?;
        let (saved, stream, position) =
            (&state["fingerprint"], &state["stream"], number(&state, "position", 0)?);
        let within_epoch = [
            contrast("the stream's world size is", number(stream, "world_size", 1)?, own.world_size),
            contrast("the stream's batch size is", number(stream, "batch_size", 1)?, own.batch_size),
            (stream["spans_epochs"] == true && !own.spans_epochs)
                .then(|| "epochs, steps or steps_per_epoch was set there and is not here".into()),
        ];
        let shuffle = contrast("shuffle is", text(saved, "shuffle")?, own.shuffle());
        self.compare(saved, within_epoch.into_iter().filter(|_| position > 0).chain([shuffle]))?;
        Ok(Cursor::in_stream(number(stream, "epoch", 0)?, position / own.world_size, self.steps(&state)?))
    }

    /// Returns the steps that have been made. If epochs have another length now, the run stays as far through its
    /// epoch.
    fn steps(&self, state: &Value) -> Result<u64> {
        let steps = number(state, "steps", 0)?;
        let Some(here) = self.steps_per_epoch.filter(|_| state.get("steps_per_epoch").is_some()) else {
            return Ok(steps);
        };
        let rescaled =
            u128::from(steps) * u128::from(here) / u128::from(number(state, "steps_per_epoch", 1)?);
        let rescaled = u64::try_from(rescaled).ok().filter(|&steps| steps < ENDLESS);
        rescaled.ok_or_else(|| malformed("has too many \"steps\""))
    }

    fn parse(&self, state: &str) -> Result<Value> {
        let state: Value =
            serde_json::from_str(state).map_err(|error| malformed(&format!("is not JSON ({error})")))?;
        let version = number(&state, "version", 1)?;
        if version > VERSION_WITH_BUCKETS {
            let cause = format!(
                "the state has format version {version}, and this tarfeed reads up to {VERSION_WITH_BUCKETS}"
            );
            return Err(Error::usage(cause, "upgrade tarfeed"));
        }
        let kind = |is_stream| if is_stream { "a stream" } else { "indexed" };
        refuse([contrast("the data is", kind(state.get("stream").is_some()), kind(self.samples.is_none()))])?;
        Ok(state)
    }

    fn compare(&self, saved: &Value, others: impl IntoIterator<Item = Option<String>>) -> Result<()> {
        let shards = contrast("the shards number", number(saved, "shards", 0)?, self.data.shards);
        let samples =
            self.samples.map(|here| Ok(contrast("the samples number", number(saved, "samples", 1)?, here)));
        let samples = samples.transpose()?.flatten();
        let names = shards.is_none() && text(saved, "shard_names")? != self.data.names;
        let counts =
            shards.is_none() && samples.is_none() && text(saved, "shard_samples")? != self.data.counts;
        let stages = saved["stages"].as_str() != self.data.stages.as_deref();
        let buckets = match (saved["buckets"].as_str(), &self.buckets) {
            (None, None) => None,
            (Some(there), Some((here, size))) => {
                contrast("the buckets' batch size is", number(saved, "batch_size", 1)?, *size).or_else(|| {
                    (there != here)
                        .then(|| "the buckets differ in their sizes, lengths, budget or drop_last".into())
                })
            }
            (there, _) => {
                Some(format!("there are buckets only {}", if there.is_some() { "there" } else { "here" }))
            }
        };
        let own = [
            buckets,
            shards,
            samples,
            names.then(|| "the shards have other names, or come in another order".into()),
            counts.then(|| "the samples are spread over the shards differently".into()),
            stages.then(|| "the stages that choose, mix or shuffle samples differ".into()),
            contrast("the seed is", text(saved, "seed")?, &self.seed.to_string()),
        ];
        refuse(own.into_iter().chain(others))
    }
}

fn contrast<T: PartialEq + std::fmt::Display>(what: &str, there: T, here: T) -> Option<String> {
    (there != here).then(|| format!("{what} {there} there and {here} here"))
}

fn refuse(differences: impl IntoIterator<Item = Option<String>>) -> Result<()> {
    let differences: Vec<String> = differences.into_iter().flatten().collect();
    if differences.is_empty() {
        return Ok(());
    }
    let cause = format!("the state is of another run: {}", differences.join(", and "));
    Err(Error::usage(cause, "use the shards and settings that it was saved with, or start without it"))
}

fn name(method: Method) -> &'static str {
    match method {
        Method::Off => "off",
        Method::Full => "full",
        Method::Window(_) => "window",
    }
}

fn number(object: &Value, key: &str, least: u64) -> Result<u64> {
    let value = object[key].as_u64().filter(|value| (least..ENDLESS).contains(value));
    value.ok_or_else(|| malformed(&format!("has no sound number {key:?}")))
}

fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str> {
    object[key].as_str().ok_or_else(|| malformed(&format!("has no text {key:?}")))
}

fn malformed(fault: &str) -> Error {
    Error::usage(format!("the state {fault}"), "pass exactly what a tarfeed loader saved")
}
