//! The loader. It is borrowed only for short calls under the GIL, and all waiting is done on a
//! [`Ready`], so other threads can close it, read its statistics or fork at any time.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use tarfeed::{Shuffle, StageTimes, Tail};
use tarfeed_gpu::Gpu;

use crate::dataset::Dataset;
use crate::errors::to_python;
use crate::fields::{Field, choose};
use crate::{batch, logging};

/// The attributes of a `tarfeed._settings.Settings`.
#[derive(FromPyObject)]
struct Settings {
    batch_size: usize,
    shuffle: String,
    seed: u64,
    epochs: Option<u64>,
    tail: String,
    threads: Option<usize>,
    prefetch: Option<usize>,
}

#[pyclass(module = "tarfeed._native")]
pub(crate) struct Loader(tarfeed::Loader);

#[pymethods]
impl Loader {
    #[new]
    fn new(
        py: Python<'_>,
        data: &Dataset,
        fields: Vec<(String, Py<Field>)>,
        settings: Settings,
        ranks: (usize, usize),
        gpu: Option<usize>,
    ) -> PyResult<Self> {
        use tarfeed::LoaderBuilder as Builder;
        let mut builder = tarfeed::Loader::builder(data.0.clone(), settings.batch_size)
            .shuffle(choose("shuffle", &settings.shuffle, &[("off", Shuffle::Off), ("full", Shuffle::Full)])?)
            .tail(choose(
                "tail",
                &settings.tail,
                &[("short", Tail::Short), ("drop", Tail::Drop), ("pad", Tail::Pad)],
            )?)
            .seed(settings.seed)
            .rank(ranks.0, ranks.1);
        builder = fields
            .into_iter()
            .fold(builder, |builder, (name, field)| builder.field(name, field.get().0.clone()));
        builder = settings.epochs.into_iter().fold(builder, Builder::epochs);
        builder = settings.threads.into_iter().fold(builder, Builder::threads);
        builder = settings.prefetch.into_iter().fold(builder, Builder::prefetch);
        if let Some(ordinal) = gpu {
            builder = builder.memory(py.detach(|| Gpu::new(ordinal)).map_err(to_python)?);
        }
        builder.build().map(Self).map_err(to_python)
    }

    fn steps(&self) -> u64 {
        self.0.steps()
    }

    fn epoch(&self) -> u64 {
        self.0.epoch()
    }

    fn set_epoch(&mut self, epoch: u64) -> PyResult<()> {
        self.0.set_epoch(epoch).map_err(to_python)
    }

    fn begin_pass(&mut self) {
        self.0.begin_pass();
    }

    fn ready(&mut self) -> PyResult<Ready> {
        self.0.ready().map(Ready).map_err(to_python)
    }

    /// Takes the batch that is ready, and returns what `finish` makes of it. If that fails, the batch
    /// does not count as handed over.
    fn next_batch<'py>(
        this: &Bound<'py, Self>,
        finish: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let next = this.try_borrow_mut()?.0.next_batch();
        let Some(next) = next.map_err(to_python)? else { return Ok(None) };
        let finished = batch::to_dict(this.py(), next).and_then(|dict| finish.call1((dict,)));
        if finished.is_err() {
            this.try_borrow_mut()?.0.unread();
        }
        finished.map(Some)
    }

    fn close(&mut self) {
        self.0.close();
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.0.stats();
        let dict = [("batches", stats.batches), ("samples", stats.samples), ("bytes", stats.bytes)]
            .into_py_dict(py)?;
        dict.set_item("seconds", stats.elapsed.as_secs_f64())?;
        dict.set_item("threads", stats.threads)?;
        dict.set_item("io", stats.io)?;
        dict.set_item("bottleneck", stats.bottleneck.name())?;
        let seconds = |StageTimes { working, starved, blocked, .. }| {
            let times = [("working", working), ("starved", starved), ("blocked", blocked)];
            times.map(|(name, time)| (name, time.as_secs_f64())).into_py_dict(py)
        };
        let stages = [
            ("read", seconds(stats.read)?),
            ("decode", seconds(stats.decode)?),
            ("consumer", seconds(stats.consumer)?),
        ];
        dict.set_item("stages", stages.into_py_dict(py)?)?;
        Ok(dict)
    }
}

#[pyclass(frozen, module = "tarfeed._native")]
pub(crate) struct Ready(tarfeed::Ready);

#[pymethods]
impl Ready {
    /// Also passes on what the loader's threads have logged.
    fn wait(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let timeout = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        // Letting go of the GIL needlessly could mean a long wait to get it back.
        let ready = self.0.wait(Duration::ZERO) || !timeout.is_zero() && py.detach(|| self.0.wait(timeout));
        logging::flush(py)?;
        Ok(ready)
    }
}
