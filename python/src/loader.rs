//! The loader. It is borrowed only for short calls under the GIL, and all waiting is done on a
//! [`Ready`], so other threads can close it, read its statistics or fork at any time.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use tarfeed::{OnError, Shuffle, StageTimes, Tail};
use tarfeed_gpu::Gpu;

use crate::dataset::Dataset;
use crate::errors::{from_loader, to_python};
use crate::fields::Field;
use crate::grouping::Buckets;
use crate::interpreter::{attach, interruptibly};
use crate::names::choose;
use crate::{batch, logging};

/// The attributes of a `tarfeed._settings.Settings`.
#[derive(FromPyObject)]
struct Settings {
    batch_size: usize,
    shuffle: String,
    seed: u64,
    epochs: Option<u64>,
    steps: Option<u64>,
    steps_per_epoch: Option<u64>,
    uneven: bool,
    offset: u64,
    on_error: String,
    tail: String,
    threads: Option<usize>,
    prefetch: Option<usize>,
    decode: String,
}

#[pyclass(module = "tarfeed._native")]
pub(crate) struct Loader(tarfeed::Loader);

#[pymethods]
impl Loader {
    #[new]
    fn new(
        py: Python<'_>,
        data: &Dataset,
        fields: Option<Vec<(String, Py<Field>)>>,
        settings: Settings,
        buckets: Option<&Buckets>,
        ranks: (usize, usize),
        gpu: Option<usize>,
    ) -> PyResult<Self> {
        use tarfeed::LoaderBuilder as Builder;
        let shuffles = [
            ("off", Shuffle::Off),
            ("auto", Shuffle::Auto),
            ("full", Shuffle::Full),
            ("window", Shuffle::Window),
        ];
        let tails = [("short", Tail::Short), ("drop", Tail::Drop), ("pad", Tail::Pad)];
        let policies = [("raise", OnError::Raise), ("skip", OnError::Skip), ("replace", OnError::Replace)];
        let mut builder = tarfeed::Loader::builder(data.0.clone(), settings.batch_size)
            .shuffle(choose("shuffle", &settings.shuffle, &shuffles)?)
            .tail(choose("tail", &settings.tail, &tails)?)
            .on_error(choose("on_error", &settings.on_error, &policies)?)
            .whole_samples(fields.is_none())
            .offset(settings.offset)
            .uneven(settings.uneven)
            .seed(settings.seed)
            .rank(ranks.0, ranks.1);
        builder = fields
            .into_iter()
            .flatten()
            .fold(builder, |builder, (name, field)| builder.field(name, field.get().0.clone()));
        builder = buckets.into_iter().fold(builder, |builder, buckets| builder.buckets(buckets.0.clone()));
        builder = settings.epochs.into_iter().fold(builder, Builder::epochs);
        builder = settings.steps.into_iter().fold(builder, Builder::steps);
        builder = settings.steps_per_epoch.into_iter().fold(builder, Builder::steps_per_epoch);
        builder = settings.threads.into_iter().fold(builder, Builder::threads);
        builder = settings.prefetch.into_iter().fold(builder, Builder::prefetch);
        let open: fn(_) -> _ =
            choose("decode", &settings.decode, &[("cpu", Gpu::new as _), ("gpu", Gpu::with_decoding as _)])?;
        if let Some(ordinal) = gpu {
            tarfeed_gpu::on_out_of_memory(empty_torchs_cache);
            let gpu: tarfeed::Result<Arc<Gpu>> = interruptibly(py, || open(ordinal))?;
            builder = builder.memory(gpu.map_err(to_python)?);
        }
        let loader = builder.build().map_err(to_python)?;
        logging::flush(py).map(|()| Self(loader))
    }

    fn steps(&self) -> Option<u64> {
        self.0.steps()
    }

    fn steps_left(&self) -> Option<u64> {
        self.0.steps_left()
    }

    fn short_tail(&self) -> u64 {
        self.0.short_tail()
    }

    fn state(&self) -> String {
        self.0.state()
    }

    fn state_before_last(&self) -> String {
        self.0.state_before_last()
    }

    fn next_pass_state(&self) -> String {
        self.0.next_pass_state()
    }

    fn load_state(&mut self, state: &str) -> PyResult<()> {
        self.0.load_state(state).map_err(to_python)
    }

    fn epoch(&self) -> u64 {
        self.0.epoch()
    }

    fn set_epoch(&mut self, epoch: u64) -> PyResult<()> {
        self.0.set_epoch(epoch).map_err(to_python)
    }

    fn begin_pass(&mut self) -> PyResult<()> {
        self.0.begin_pass().map_err(to_python)
    }

    fn drop_pass(&mut self) {
        self.0.drop_pass();
    }

    fn skip(&mut self, steps: u64) -> PyResult<()> {
        self.0.skip(steps).map_err(to_python)
    }

    fn last_step_start(&self) -> u64 {
        self.0.last_step_start()
    }

    fn ready(&mut self, batch_size: Option<usize>) -> PyResult<Ready> {
        self.0.ready(batch_size).map(Ready).map_err(to_python)
    }

    /// Takes the batch that is ready, as the pass's next or else as a read of `batch_size`, and returns
    /// what `finish` makes of its outputs and columns. If that fails, it does not count as handed over.
    fn take<'py>(
        this: &Bound<'py, Self>,
        batch_size: Option<usize>,
        finish: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let next = match batch_size {
            Some(_) => this.try_borrow_mut()?.0.read(batch_size),
            None => this.try_borrow_mut()?.0.next_batch(),
        };
        let Some(next) = next.map_err(from_loader)? else { return logging::flush(this.py()).map(|()| None) };
        let threads = this.try_borrow()?.0.threads();
        let parts =
            logging::flush(this.py()).and_then(|()| batch::to_python_values(this.py(), next, threads));
        let finished = parts.and_then(|parts| finish.call1(parts));
        if finished.is_err() {
            this.try_borrow_mut()?.0.unread();
        }
        finished.map(Some)
    }

    fn close(this: &Bound<'_, Self>) -> PyResult<()> {
        let closing = this.try_borrow_mut()?.0.close();
        this.py().detach(|| drop(closing));
        logging::flush(this.py())
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.0.stats();
        let dict = [
            ("batches", stats.batches),
            ("samples", stats.samples),
            ("bytes", stats.bytes),
            ("images", stats.images),
            ("bad_samples", stats.bad_samples),
        ]
        .into_py_dict(py)?;
        dict.set_item("seconds", stats.elapsed.as_secs_f64())?;
        dict.set_item("seek_share", stats.seek_share)?;
        dict.set_item("gpu_share", stats.gpu_share)?;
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

/// torch keeps all the device memory that it has ever used, and tarfeed allocates beside it.
fn empty_torchs_cache() {
    attach(|py| py.import("torch")?.getattr("cuda")?.call_method0("empty_cache").map(drop));
}

impl Drop for Loader {
    /// Closes the loader, and waits without the GIL. The threads may need the GIL to end.
    fn drop(&mut self) {
        let closing = self.0.close();
        Python::try_attach(|py| py.detach(|| drop(closing)));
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
