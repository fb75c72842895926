//! A benchmark's figures, as a table with advice or as JSON.

use std::io::{Result, Write};
use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Value, json};
use tarfeed::{Bottleneck, Dataset, StageTimes};

use super::measure::Run;
use super::{Decode, Options};
use crate::terminal::{count, size};

pub(super) struct Report<'a> {
    pub(super) options: &'a Options,
    pub(super) data: &'a Dataset,
    pub(super) bytes: u64,
    pub(super) opening: Duration,
    /// The GPU's model, and the bytes a second that reach it.
    pub(super) gpu: Option<(String, f64)>,
    pub(super) runs: Vec<Run>,
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

fn seconds(times: StageTimes) -> [f64; 3] {
    [times.working, times.starved, times.blocked].map(|time| time.as_secs_f64())
}

/// Returns the time spent working, starved and blocked, as parts of 1.
fn shares(times: StageTimes) -> [f64; 3] {
    let all = seconds(times);
    all.map(|time| time / all.iter().sum::<f64>().max(f64::MIN_POSITIVE))
}

impl Report<'_> {
    fn workload(&self) -> String {
        self.options.workload.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    fn device(&self) -> &str {
        self.gpu.as_ref().map_or("cpu", |(name, _)| name)
    }

    pub(super) fn json(&self) -> Value {
        let stage = |times| {
            let [working, starved, blocked] = seconds(times);
            json!({"working": working, "starved": starved, "blocked": blocked})
        };
        let run = |run: &Run| {
            json!({
                "threads": run.stats.threads,
                "io": run.stats.io,
                "samples": run.stats.samples,
                "seconds": run.stats.elapsed.as_secs_f64(),
                "samples_per_s": run.samples_per_second(),
                "mb_per_s": run.megabytes_per_second(),
                "cpu_ms_per_sample": run.cpu_ms_per_sample(),
                "first_batch_ms": millis(run.first_batch),
                "wait_p50_ms": millis(run.wait(50)),
                "wait_p99_ms": millis(run.wait(99)),
                "memory_mb": run.peak_memory.map(|bytes| bytes as f64 / 1e6),
                "seek_share": run.stats.seek_share,
                "gpu_share": run.stats.gpu_share,
                "bottleneck": run.stats.bottleneck.name(),
                "stages": {
                    "read": stage(run.stats.read),
                    "decode": stage(run.stats.decode),
                    "consumer": stage(run.stats.consumer),
                },
            })
        };
        json!({
            "workload": self.workload(),
            "batch_size": self.options.batch_size,
            "cold": self.options.cold,
            "device": self.device(),
            "copy_gb_per_s": self.gpu.as_ref().map(|(_, rate)| rate / 1e9),
            "shards": self.data.sources().len(),
            "samples": self.data.len().unwrap_or(0),
            "open_ms": millis(self.opening),
            "runs": self.runs.iter().map(run).collect::<Vec<_>>(),
        })
    }

    pub(super) fn write(&self, out: &mut impl Write) -> Result<()> {
        let Some(last) = self.runs.last() else { return Ok(()) };
        let (samples, shards) =
            (count(self.data.len().unwrap_or(0)), count(self.data.sources().len() as u64));
        let bytes = size(self.bytes);
        writeln!(
            out,
            "{samples} samples in {shards} shards ({bytes}), opened in {:.0} ms",
            millis(self.opening)
        )?;
        let (workload, device, cold) =
            (self.workload(), self.device(), if self.options.cold { ", cold" } else { "" });
        writeln!(
            out,
            "{workload} in batches of {} to {device}, through {}{cold}",
            self.options.batch_size, last.stats.io
        )?;
        if let Some((_, rate)) = self.gpu {
            writeln!(out, "copies reach the GPU at {:.1} GB/s", rate / 1e9)?;
        }

        writeln!(
            out,
            "\nthreads  samples/s    MB/s  CPU ms each  first batch  wait p50  wait p99   memory  bottleneck"
        )?;
        for run in &self.runs {
            writeln!(
                out,
                "{:>7} {:>10} {:>7.0} {:>12.3} {:>9.0} ms {:>6.1} ms {:>6.1} ms {:>8}  {}",
                run.stats.threads,
                count(run.samples_per_second() as u64),
                run.megabytes_per_second(),
                run.cpu_ms_per_sample(),
                millis(run.first_batch),
                millis(run.wait(50)),
                millis(run.wait(99)),
                run.peak_memory.map_or("?".into(), |bytes| format!("{} MB", bytes / 1_000_000)),
                run.stats.bottleneck.name(),
            )?;
        }

        let [working, starved, blocked] = shares(last.stats.decode).map(|share| share * 100.0);
        let advice = match last.stats.bottleneck {
            Bottleneck::Read => {
                "Fetching is the limit: use a faster disk, or keep the shards in the page cache."
            }
            Bottleneck::Decode => {
                "Decoding is the limit: more threads help for as long as there are free CPUs."
            }
            Bottleneck::Copy => "The copy to the GPU is the limit: check the width of its PCIe link.",
            Bottleneck::Gpu => "Decoding on the GPU is the limit: larger batches keep more of it busy.",
            _ => "Taking the batches is the limit: the loader is ahead of its consumer.",
        };
        writeln!(
            out,
            "\nWorkers decoded {working:.0}% of the time, waited {starved:.0}% for data and {blocked:.0}% for the consumer."
        )?;
        writeln!(out, "{advice}")?;
        if self.options.decode == Decode::Gpu {
            writeln!(out, "{:.0}% of the images were decoded on the GPU.", last.stats.gpu_share * 100.0)?;
        }
        match (last.stats.images, last.stats.seek_share) {
            (0, _) => Ok(()),
            (_, 0.0) => writeln!(
                out,
                "No image had seek points. Baseline JPEGs get them in their first epoch, or from `tarfeed index --jpeg`."
            ),
            (_, share) => writeln!(out, "{:.0}% of the images were decoded from seek points.", share * 100.0),
        }
    }
}
