//! Datasets, their stages, and reading their samples.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit, intern};
use tarfeed::internal::{Table, extension, is_picture};
use tarfeed::{Decode, OnError, Packing, Reading, Sample, Value};

use crate::call_lock::Callback;
use crate::errors::{for_sample, to_python};
use crate::fields::Field;
use crate::open::{self, Options};
use crate::progress::with_progress;
use crate::{arrow, batch, interpreter, logging, values};

/// The longest single wait. Python handles Ctrl-C only between waits.
const MAX_WAIT: Duration = Duration::from_millis(50);

#[pyclass(frozen, module = "tarfeed._native")]
pub(crate) struct Dataset(pub(crate) tarfeed::Dataset);

/// The attributes of a `tarfeed._decoders.Decoding`.
#[derive(FromPyObject)]
struct Decoding {
    images: Option<String>,
    audio: bool,
    exif: bool,
    background: Option<(u8, u8, u8)>,
    expand_json: bool,
    own: Option<Callback>,
    own_extensions: Option<Vec<String>>,
    rest: Py<PyAny>,
    rest_extensions: Vec<String>,
}

fn checked(data: tarfeed::Result<tarfeed::Dataset>) -> PyResult<Dataset> {
    data.map(Dataset).map_err(to_python)
}

fn has_extension(extensions: &[String], field: &str) -> bool {
    let own = extension(field);
    extensions.iter().any(|extension| *extension == own)
}

/// Wraps a Python decoder. `function` takes a field's name and value, and returns `NotImplemented` to decline.
fn decoder(function: Py<PyAny>) -> impl Fn(&str, &Value) -> tarfeed::Result<Option<Value>> + Send + Sync {
    move |name, value| {
        for_sample("its decoder", |py| {
            let decoded = function.bind(py).call1((name, values::value(py, value.clone())?))?;
            Ok((!decoded.is(py.NotImplemented())).then(|| values::held(&decoded)))
        })
    }
}

#[pymethods]
impl Dataset {
    #[staticmethod]
    fn open(py: Python<'_>, sources: Vec<PathBuf>, options: Options) -> PyResult<Self> {
        open::open(py, sources, options).map(Self)
    }

    #[staticmethod]
    fn stream(py: Python<'_>, sources: Vec<PathBuf>, options: Options) -> PyResult<Self> {
        open::stream(py, sources, options).map(Self)
    }

    #[staticmethod]
    fn from_rows(len: u64, row: Callback) -> Self {
        interpreter::start();
        Self(tarfeed::Dataset::from_locked_rows(row.locks(), len, move |number| {
            for_sample("getting the row", |py| {
                values::native_sample(
                    Sample::new(number.to_string()),
                    &row.call.bind(py).call1((number,))?,
                    true,
                )
            })
        }))
    }

    #[staticmethod]
    fn from_table(rows: u64, columns: Vec<(String, Vec<arrow::Layout>)>) -> Self {
        interpreter::start();
        let columns =
            columns.into_iter().map(|(name, chunks)| (name.as_str().into(), arrow::cells(chunks))).collect();
        Self(tarfeed::Dataset::from_table(Table { rows, columns }))
    }

    #[staticmethod]
    fn concat(parts: Vec<Py<Self>>) -> PyResult<Self> {
        checked(tarfeed::concat(parts.iter().map(|part| part.get().0.clone())))
    }

    #[staticmethod]
    fn mix(parts: Vec<Py<Self>>, weights: Vec<f64>, seed: u64) -> PyResult<Self> {
        checked(tarfeed::mix(parts.iter().map(|part| part.get().0.clone()).zip(weights), seed))
    }

    fn check_limits(&self) -> PyResult<()> {
        tarfeed::internal::check_limits(&self.0).map_err(to_python)
    }

    fn length(&self) -> Option<u64> {
        self.0.len()
    }

    fn sources(&self) -> Vec<&OsStr> {
        self.0.sources().into_iter().map(|path| path.as_os_str()).collect()
    }

    fn listing(&self) -> (Vec<OsString>, Vec<Option<u64>>) {
        tarfeed::internal::listing(&self.0)
            .into_iter()
            .map(|(name, count)| (name.into_os_string(), count))
            .unzip()
    }

    fn decode(&self, decoding: Decoding) -> Self {
        let Decoding {
            images,
            audio,
            exif,
            background,
            expand_json,
            own,
            own_extensions,
            rest,
            rest_extensions,
        } = decoding;
        let pillow = images.as_deref() == Some("pil");
        let mut decode = Decode::new()
            .images(images.is_some())
            .audio(audio)
            .stored_values(images.as_deref() == Some("stored"))
            .exif(exif)
            .background(background.map(Into::into))
            .expand_json(expand_json);
        if let Some(own) = own {
            let wants = move |name: &str, _: &Value| {
                own_extensions.as_ref().is_none_or(|list| has_extension(list, name))
            };
            decode = decode.before(own.locks(), wants, decoder(own.call));
        }
        let is_left = move |name: &str, value: &Value| match value {
            Value::Bytes(_) => has_extension(&rest_extensions, name),
            Value::Array(_) => pillow && is_picture(name),
            _ => false,
        };
        Self(self.0.decode(decode.after(is_left, decoder(rest))))
    }

    fn map(&self, function: Callback) -> Self {
        Self(self.0.locked_map(function.locks(), move |sample| {
            let base = Sample::new(sample.key());
            for_sample("map's function", |py| {
                values::native_sample(
                    base,
                    &function.call.bind(py).call1((values::own_sample(py, sample)?,))?,
                    false,
                )
            })
        }))
    }

    fn rename(&self, pairs: Vec<(String, String)>, keep: bool) -> PyResult<Self> {
        checked(self.0.rename(pairs, keep))
    }

    fn associate(&self, look_up: Callback) -> Self {
        Self(self.0.locked_associate(look_up.locks(), move |key| {
            for_sample("associate's lookup", |py| {
                let found = look_up.call.bind(py).call1((values::key(py, key)?,))?;
                Ok(values::native_sample(Sample::default(), &found, true)?.into_fields().collect())
            })
        }))
    }

    fn trace(&self, label: &str) -> Self {
        Self(self.0.trace(label))
    }

    fn cache(&self) -> Self {
        Self(self.0.cache())
    }

    fn slice(&self, start: u64, stop: Option<u64>, step: u64) -> PyResult<Self> {
        checked(self.0.slice(start..stop.unwrap_or(u64::MAX), step))
    }

    fn subsample(&self, py: Python<'_>, share: f64, seed: u64) -> PyResult<Self> {
        checked(py.detach(|| self.0.subsample(share, seed)))
    }

    /// `numbers` are 64 bits each.
    fn take(&self, numbers: &[u8]) -> PyResult<Self> {
        checked(self.0.take(numbers.as_chunks().0.iter().map(|&bytes| u64::from_ne_bytes(bytes))))
    }

    fn random_split(&self, py: Python<'_>, fractions: Vec<f64>, seed: u64) -> PyResult<Vec<Self>> {
        let parts = py.detach(|| self.0.random_split(&fractions, seed)).map_err(to_python)?;
        Ok(parts.into_iter().map(Self).collect())
    }

    fn contains_key(&self, py: Python<'_>, key: &Bound<'_, PyAny>) -> PyResult<bool> {
        let key = values::native_key(key)?;
        interpreter::interruptibly(py, || self.0.contains_key(key))?.map_err(to_python)
    }

    fn number_of(&self, py: Python<'_>, key: &Bound<'_, PyAny>) -> PyResult<Option<u64>> {
        let key = values::native_key(key)?;
        interpreter::interruptibly(py, || self.0.number_of(key))?.map_err(to_python)
    }

    /// Refuses a dataset whose samples do not each have a number. `wanted` completes "a stream cannot ...".
    fn check_numbered(&self, wanted: &str) -> PyResult<()> {
        tarfeed::internal::check_numbered(&self.0, wanted).map_err(to_python)
    }

    /// Returns an array or a list, and the numbers of the bad samples.
    fn column<'py>(
        &self,
        py: Python<'py>,
        field: &Field,
        skips: bool,
        report: Py<PyAny>,
    ) -> PyResult<(Bound<'py, PyAny>, Vec<u64>)> {
        let on_error = if skips { OnError::Skip } else { OnError::Raise };
        let (column, gaps) =
            with_progress(py, &report, |progress| self.0.column_with_gaps(&field.0, on_error, progress))?;
        Ok((batch::column(py, column, 1)?, gaps))
    }

    fn join(&self, py: Python<'_>, other: &Self, on: &str, report: Py<PyAny>) -> PyResult<Self> {
        with_progress(py, &report, |progress| self.0.join_with_progress(&other.0, on, progress)).map(Self)
    }

    /// `rows` are the length, whether to split, and the seed. `lengths` are 32 bits each.
    fn pack_sequences(
        &self,
        py: Python<'_>,
        fields: Vec<(String, Bound<'_, PyAny>)>,
        rows: (usize, bool, u64),
        lengths: Option<&[u8]>,
        report: Py<PyAny>,
    ) -> PyResult<Self> {
        let mut packing = Packing::new(rows.0).split(rows.1).seed(rows.2);
        for (name, padding) in fields {
            packing = packing.field(name, values::native(&padding, 0)?.plain().into_owned());
        }
        let lengths =
            lengths.map(|bytes| bytes.as_chunks().0.iter().map(|&bytes| u32::from_ne_bytes(bytes)).collect());
        let packing = lengths.into_iter().fold(packing, Packing::lengths);
        with_progress(py, &report, |progress| self.0.pack_with_progress(packing, progress)).map(Self)
    }

    fn select(&self, keep: Callback) -> Self {
        Self(self.0.locked_select(keep.locks(), move |sample| {
            for_sample("select's function", |py| {
                keep.call.bind(py).call1((values::sample(py, sample.clone())?,))?.is_truthy()
            })
        }))
    }

    fn shuffle(&self, buffer: usize, seed: u64) -> PyResult<Self> {
        checked(self.0.shuffle(buffer, seed))
    }

    /// Without an epoch, a mix that leaves samples out is refused.
    fn sample<'py>(
        &self,
        py: Python<'py>,
        number: u64,
        epoch: Option<u64>,
        seed: u64,
    ) -> PyResult<Bound<'py, PyAny>> {
        let get = || self.0.get_in_epoch(number, epoch, seed);
        handed_over(py, interpreter::interruptibly(py, get)?)
    }

    /// `owner` is kept alive for as long as the iterator.
    #[pyo3(signature = (owner, share = (0, 1), epoch = 0, *, stretch = None, threads = None, fields = None))]
    fn samples(
        &self,
        owner: Py<PyAny>,
        share: (u64, u64),
        epoch: u64,
        stretch: Option<(u64, u64)>,
        threads: Option<usize>,
        fields: Option<Vec<String>>,
    ) -> PyResult<Samples> {
        let fields: Option<Vec<&str>> =
            fields.as_ref().map(|names| names.iter().map(String::as_str).collect());
        let reading = Reading::new().share(share.0, share.1).epoch(epoch).fields(fields.as_deref());
        let reading =
            stretch.into_iter().fold(reading, |reading, (start, stop)| reading.stretch(start..stop));
        let samples = self.0.read(threads.into_iter().fold(reading, Reading::threads)).map_err(to_python)?;
        Ok(Samples { samples, owner: Some(owner) })
    }
}

/// Returns a sample for the user. A `map` that returned something other than a dict has left it in one field.
fn handed_over(py: Python<'_>, sample: tarfeed::Result<Sample>) -> PyResult<Bound<'_, PyAny>> {
    let dict = values::sample(py, sample.map_err(to_python)?)?;
    Ok(dict.get_item(intern!(py, "__value__"))?.unwrap_or(dict.into_any()))
}

#[pyclass(module = "tarfeed._native")]
pub(crate) struct Samples {
    samples: tarfeed::Samples,
    owner: Option<Py<PyAny>>,
}

#[pymethods]
impl Samples {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__<'py>(&mut self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        // Letting go of the GIL needlessly could mean a long wait to get it back.
        let mut is_ready = self.samples.wait(Duration::ZERO);
        loop {
            py.check_signals()?;
            logging::flush(py)?;
            if is_ready {
                return self.samples.next().map(|sample| handed_over(py, sample)).transpose();
            }
            is_ready = py.detach(|| self.samples.wait(MAX_WAIT));
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.owner)
    }

    fn __clear__(&mut self) {
        self.owner = None;
    }
}
