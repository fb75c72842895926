//! A run's position as JSON, with a fingerprint of what it is a position in. See docs/formats.md.

use serde_json::{Value, json};
use xxhash_rust::xxh3::Xxh3Default;

use crate::dataset::Dataset;
use crate::error::{Error, Result, quoted};
use crate::order::{Cursor, Method, Order, Shuffle, Windows};

const VERSION: u64 = 1;
/// Far more than any loader makes. Each takes memory.
const MOST_RUNS: u64 = 1 << 20;

/// What identifies data wherever it has been moved to.
#[derive(Clone)]
pub(crate) struct Fingerprint {
    shards: usize,
    samples: u64,
    names: String,
    counts: String,
}

impl Fingerprint {
    pub(crate) fn of(data: &Dataset) -> Self {
        let (mut names, mut counts) = (Xxh3Default::new(), Xxh3Default::new());
        for shard in data.shards() {
            names.update(shard.path().file_name().unwrap_or_default().as_encoded_bytes());
            names.update(b"\0");
            counts.update(&shard.samples().to_le_bytes());
        }
        let [names, counts] = [names, counts].map(|hash| format!("{:016x}", hash.digest()));
        Self { shards: data.shards().len(), samples: data.len(), names, counts }
    }

    pub(crate) fn save(&self, order: &Order, cursor: Cursor) -> String {
        let mut fingerprint = json!({
            "shards": self.shards,
            "samples": self.samples,
            "shard_names": self.names,
            "shard_samples": self.counts,
            // As text, because many JSON readers round numbers this large.
            "seed": order.seed.to_string(),
            "shuffle": name(order.method),
        });
        if let Method::Window(Windows { runs, size }) = order.method {
            (fingerprint["runs"], fingerprint["window"]) = (runs.into(), size.into());
        }
        json!({"version": VERSION, "fingerprint": fingerprint, "steps": cursor.steps, "position": cursor.position})
            .to_string()
    }

    /// The state's position, and the method that it was shuffled by. `asked` is the loader's setting.
    pub(crate) fn load(&self, state: &str, order: &Order, asked: Shuffle) -> Result<(Method, Cursor)> {
        let state: Value =
            serde_json::from_str(state).map_err(|error| malformed(&format!("is not JSON ({error})")))?;
        let version = number(&state, "version", 1)?;
        if version > VERSION {
            let cause =
                format!("the state has format version {version}, and this tarfeed reads up to {VERSION}");
            return Err(Error::usage(cause, "upgrade tarfeed"));
        }
        let saved = &state["fingerprint"];
        let method = match text(saved, "shuffle")? {
            "off" => Method::Off,
            "full" => Method::Full,
            "window" => Method::Window(Windows {
                runs: Some(number(saved, "runs", 1)?)
                    .filter(|&runs| runs <= MOST_RUNS)
                    .ok_or_else(|| malformed("has too many \"runs\""))?,
                size: number(saved, "window", 1)?,
            }),
            other => return Err(malformed(&format!("has the unknown shuffle {}", quoted(other.as_bytes())))),
        };

        let contrast = |what: &str, there: &str, here: &str| {
            (there != here).then(|| format!("{what} {there} there and {here} here"))
        };
        let shards =
            contrast("the shards number", &number(saved, "shards", 1)?.to_string(), &self.shards.to_string());
        let samples = contrast(
            "the samples number",
            &number(saved, "samples", 1)?.to_string(),
            &self.samples.to_string(),
        );
        let names = shards.is_none() && text(saved, "shard_names")? != self.names;
        let counts = shards.is_none() && samples.is_none() && text(saved, "shard_samples")? != self.counts;
        let takes_any_shuffle = asked == Shuffle::Auto && method != Method::Off;
        let differences = [
            shards,
            samples,
            names.then(|| "the shards have other names, or come in another order".into()),
            counts.then(|| "the samples are spread over the shards differently".into()),
            contrast("the seed is", text(saved, "seed")?, &order.seed.to_string()),
            contrast("shuffle is", name(method), name(order.method)).filter(|_| !takes_any_shuffle),
        ];
        let differences: Vec<String> = differences.into_iter().flatten().collect();
        if !differences.is_empty() {
            let cause = format!("the state is of another run: {}", differences.join(", and "));
            return Err(Error::usage(
                cause,
                "use the shards and settings that it was saved with, or start without it",
            ));
        }
        Ok((method, Cursor { position: number(&state, "position", 0)?, steps: number(&state, "steps", 0)? }))
    }
}

fn name(method: Method) -> &'static str {
    match method {
        Method::Off => "off",
        Method::Full => "full",
        Method::Window(_) => "window",
    }
}

fn number(object: &Value, key: &str, least: u64) -> Result<u64> {
    let value = object[key].as_u64().filter(|value| (least..1 << 62).contains(value));
    value.ok_or_else(|| malformed(&format!("has no sound number {key:?}")))
}

fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str> {
    object[key].as_str().ok_or_else(|| malformed(&format!("has no text {key:?}")))
}

fn malformed(fault: &str) -> Error {
    Error::usage(format!("the state {fault}"), "pass exactly what a tarfeed loader saved")
}
