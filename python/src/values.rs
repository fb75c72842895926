//! Samples and their values, to Python and back.

use std::any::Any;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::{PyMemoryError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use tarfeed::foreign::Object;
use tarfeed::internal::{Room, copy_of, with_capacity};
use tarfeed::{Blob, DType, Sample, Str, Value};

use crate::array::Array;
use crate::errors::{BadResult, BadSample, for_sample, to_python};

/// The deepest nesting that is converted. It is more than any format takes, and stops at a list that holds itself.
const MAX_NESTING: usize = 130;

/// A Python object in a sample.
struct Held {
    object: Py<PyAny>,
    /// Whether it is still part of the user's rows or table.
    is_borrowed: bool,
}

impl Held {
    fn of(value: &Value) -> Option<&Self> {
        if let Value::Foreign(object) = value { (&**object as &dyn Any).downcast_ref() } else { None }
    }
}

impl Object for Held {
    fn to_native(&self) -> tarfeed::Result<Value> {
        for_sample("converting it", |py| native(self.object.bind(py), 0))
    }

    fn duplicate(&self) -> tarfeed::Result<Value> {
        static DUPLICATED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        for_sample("copying it", |py| {
            Ok(held(&DUPLICATED.import(py, "tarfeed._values", "duplicated")?.call1((&self.object,))?))
        })
    }

    fn describe(&self) -> String {
        let describe = |py: Python<'_>| {
            py.import("tarfeed._values")?.call_method1("describe", (&self.object,))?.extract()
        };
        for_sample("describing it", describe).unwrap_or_else(|_| "a Python object".into())
    }
}

/// Makes a value of an object. Bytes become native, so that they can be decoded. All else is kept as it is.
pub(crate) fn held(object: &Bound<'_, PyAny>) -> Value {
    hold(object, false)
}

fn hold(object: &Bound<'_, PyAny>, is_borrowed: bool) -> Value {
    match object.cast_exact::<PyBytes>() {
        Ok(bytes) => bytes.as_bytes().to_vec().into(),
        Err(_) => Value::Foreign(Arc::new(Held { object: object.clone().unbind(), is_borrowed })),
    }
}

/// Converts an object to a native value. What has no native form is held as it is.
pub(crate) fn native(object: &Bound<'_, PyAny>, depth: usize) -> PyResult<Value> {
    if depth > MAX_NESTING {
        return Err(BadSample::new_err(("it is nested more than 128 levels deep", "flatten it")));
    }
    let inner = |item: &Bound<'_, PyAny>| native(item, depth + 1);
    Ok(if let Ok(flag) = object.cast::<PyBool>() {
        flag.is_true().into()
    } else if object.is_instance_of::<PyInt>() {
        object.extract().map(Value::Int).or_else(|_| object.str()?.extract().map(Value::BigInt))?
    } else if let Ok(number) = object.cast::<PyFloat>() {
        number.value().into()
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        bytes.as_bytes().to_vec().into()
    } else if object.is_none() {
        Value::Null
    } else if let Ok(list) = object.cast_exact::<PyList>() {
        // Tokens are the usual list, so whole numbers skip the questions above.
        let mut items = with_capacity(list.len()).map_err(to_python)?;
        for item in list {
            let whole = item.cast_exact::<PyInt>().ok().and_then(|whole| whole.extract().ok());
            items.push(whole.map_or_else(|| inner(&item), |whole| Ok(Value::Int(whole)))?);
        }
        Value::List(items)
    } else if object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>() {
        Value::List(object.try_iter()?.map(|item| inner(&item?)).collect::<PyResult<_>>()?)
    } else if let Ok(dict) = object.cast::<PyDict>() {
        let pair = |pair: Bound<'_, PyAny>| Ok((inner(&pair.get_item(0)?)?, inner(&pair.get_item(1)?)?));
        Value::Map(dict.items().iter().map(pair).collect::<PyResult<_>>()?)
    } else {
        static SIMPLIFY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let simpler = SIMPLIFY.import(object.py(), "tarfeed._values", "simplify")?.call1((object,))?;
        match simpler.extract::<(String, Vec<usize>, Bound<'_, PyBytes>)>() {
            Ok((dtype, shape, bytes)) => match DType::from_name(&dtype) {
                Some(dtype) => {
                    tarfeed::Array::new(dtype, shape, bytes.as_bytes().to_vec()).map_err(to_python)?.into()
                }
                None => held(object),
            },
            Err(_) if simpler.is(object) => held(object),
            Err(_) => inner(&simpler)?,
        }
    })
}

pub(crate) fn bytes<'py>(py: Python<'py>, blob: &Blob) -> PyResult<Bound<'py, PyBytes>> {
    let _room = room(blob.len())?;
    blob.read(|bytes| PyBytes::new(py, bytes)).map_err(to_python)
}

/// PyO3 panics if Python cannot allocate an object, so memory is looked for first.
fn room(bytes: usize) -> PyResult<Room> {
    Room::from_system(bytes).map_err(|error| PyMemoryError::new_err(error.to_string()))
}

/// Looks for the memory of a list or a dict, and now and then for that of many small items.
fn room_for_items(len: usize) -> PyResult<()> {
    const BETWEEN_CHECKS: usize = 1 << 14;
    const MAX_ITEM_BYTES: usize = 512;
    static ITEMS: AtomicUsize = AtomicUsize::new(0);
    // The GIL is held, and a miscount would do no harm.
    let items = ITEMS.load(Relaxed) + len;
    ITEMS.store(items % BETWEEN_CHECKS, Relaxed);
    if items < BETWEEN_CHECKS { Ok(()) } else { room(BETWEEN_CHECKS * MAX_ITEM_BYTES + len * 96).map(drop) }
}

pub(crate) fn value(py: Python<'_>, native: Value) -> PyResult<Bound<'_, PyAny>> {
    match native {
        Value::Null => Ok(py.None().into_bound(py)),
        Value::Bool(flag) => flag.into_bound_py_any(py),
        Value::Int(number) => number.into_bound_py_any(py),
        Value::BigInt(digits) => py.get_type::<PyInt>().call1((digits,)),
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Text(text) => {
            // One wide character makes Python take four bytes for each.
            let _room = room(text.len() * if text.is_ascii() { 1 } else { 5 })?;
            text.as_str().into_bound_py_any(py)
        }
        Value::Bytes(blob) => bytes(py, &blob).map(Bound::into_any),
        Value::List(items) => list(py, items).map(Bound::into_any),
        Value::Map(entries) => {
            room_for_items(2 * entries.len())?;
            let dict = PyDict::new(py);
            entries
                .into_iter()
                .try_for_each(|(key, item)| dict.set_item(hashable(py, key)?, value(py, item)?))?;
            Ok(dict.into_any())
        }
        Value::Array(array) => {
            static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
            let copy = |shared: Arc<tarfeed::Array>| {
                tarfeed::Array::new(
                    shared.dtype(),
                    shared.shape(),
                    copy_of(shared.bytes().unwrap_or_default())?,
                )
            };
            let own = Arc::try_unwrap(array).or_else(copy).map_err(to_python)?;
            AS_ARRAY.import(py, "numpy", "asarray")?.call1((Array::new(own),))
        }
        other => (Held::of(&other).map(|held| held.object.bind(py).clone()))
            .ok_or_else(|| PyTypeError::new_err(format!("{other:?} has no Python form"))),
    }
}

pub(crate) fn list(py: Python<'_>, items: Vec<Value>) -> PyResult<Bound<'_, PyList>> {
    room_for_items(items.len())?;
    PyList::new(py, items.into_iter().map(Converted))
}

struct Converted(Value);

impl<'py> IntoPyObject<'py> for Converted {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        value(py, self.0)
    }
}

/// Returns a name as a string. The same few names come in every sample, so their strings are kept, each with its hash.
pub(crate) fn name<'py>(py: Python<'py>, text: &str) -> Bound<'py, PyString> {
    const PLACES: usize = 512;
    const LONGEST: usize = 256;
    type Place = Option<(Str, Py<PyString>)>;
    static KEPT: Mutex<[Place; PLACES]> = Mutex::new([const { None }; PLACES]);
    let Some(mut kept) = KEPT.try_lock().ok().filter(|_| text.len() <= LONGEST) else {
        return PyString::new(py, text);
    };
    let hash = text
        .bytes()
        .rev()
        .take(32)
        .fold(text.len(), |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    match &mut kept[hash % PLACES] {
        Some((known, string)) if known == text => string.bind(py).clone(),
        place => place.insert((text.into(), PyString::new(py, text).unbind())).1.bind(py).clone(),
    }
}

fn url_text<'py>(py: Python<'py>, url: &Path) -> PyResult<Bound<'py, PyString>> {
    url.to_str().map_or_else(|| key(py, url.as_os_str()), |text| Ok(name(py, text)))
}

pub(crate) fn urls<'py>(py: Python<'py>, samples: &[Sample]) -> PyResult<Vec<Option<Bound<'py, PyString>>>> {
    samples.iter().map(|sample| sample.url().map(|url| url_text(py, url)).transpose()).collect()
}

/// Converts a key to something that Python can hash. MessagePack and CBOR allow any key.
fn hashable(py: Python<'_>, key: Value) -> PyResult<Bound<'_, PyAny>> {
    let items = match key {
        Value::Text(text) => return Ok(name(py, &text).into_any()),
        Value::List(items) => items,
        Value::Map(entries) => entries.into_iter().map(|(key, item)| Value::List(vec![key, item])).collect(),
        other => return value(py, other),
    };
    PyTuple::new(py, items.into_iter().map(|item| hashable(py, item)).collect::<PyResult<Vec<_>>>()?)
        .map(Bound::into_any)
}

/// Converts a key. Bytes that are not UTF-8 become lone surrogates, as in `tarfile`, so that no two keys become one.
pub(crate) fn key<'py>(py: Python<'py>, key: &OsStr) -> PyResult<Bound<'py, PyString>> {
    match key.to_str() {
        Some(text) => Ok(PyString::new(py, text)),
        None => {
            let bytes = PyBytes::new(py, key.as_encoded_bytes());
            PyString::from_encoded_object(&bytes, Some(c"utf-8"), Some(c"surrogateescape"))
        }
    }
}

/// Does the inverse of [`key`].
pub(crate) fn native_key(key: &Bound<'_, PyAny>) -> PyResult<OsString> {
    let text = key.cast::<PyString>().cloned().or_else(|_| key.str())?;
    text.to_str().map(OsString::from).or_else(|_| {
        Ok(OsString::from_vec(text.call_method1("encode", ("utf-8", "surrogateescape"))?.extract()?))
    })
}

pub(crate) fn sample(py: Python<'_>, sample: Sample) -> PyResult<Bound<'_, PyDict>> {
    dict_of(py, sample, value)
}

/// Returns a sample as a dict that a function may change in place. What the user's rows or a stream's window also
/// hold is copied.
pub(crate) fn own_sample(py: Python<'_>, sample: Sample) -> PyResult<Bound<'_, PyDict>> {
    static COPIED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    dict_of(py, sample, |py, field| match (&field, Held::of(&field)) {
        (Value::Foreign(shared), Some(held)) if held.is_borrowed || Arc::strong_count(shared) > 1 => {
            COPIED.import(py, "tarfeed._values", "copied")?.call1((&held.object,))
        }
        _ => value(py, field),
    })
}

fn dict_of<'py>(
    py: Python<'py>,
    sample: Sample,
    value: fn(Python<'py>, Value) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyDict>> {
    static SAMPLE_DICT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let dict = SAMPLE_DICT.import(py, "tarfeed._values", "SampleDict")?.call0()?.cast_into::<PyDict>()?;
    dict.set_item(intern!(py, "__key__"), key(py, sample.key())?)?;
    sample.url().into_iter().try_for_each(|url| dict.set_item(intern!(py, "__url__"), url_text(py, url)?))?;
    sample.seed().into_iter().try_for_each(|seed| dict.set_item(intern!(py, "__seed__"), seed))?;
    sample
        .into_fields()
        .try_for_each(|(name, field)| dict.set_item(self::name(py, &name), value(py, field)?))?;
    Ok(dict)
}

/// Makes a sample of a dict. `sample` gives the key and the URL where the dict has none. `is_borrowed` says that
/// the user keeps its values.
pub(crate) fn native_sample(
    mut sample: Sample,
    dict: &Bound<'_, PyAny>,
    is_borrowed: bool,
) -> PyResult<Sample> {
    for pair in dict.cast::<PyDict>()?.items() {
        let (name, field): (Bound<'_, PyAny>, Bound<'_, PyAny>) = pair.extract()?;
        let not_text =
            |_| BadResult::new_err((format!("a field is named {name:?}"), "name fields with strings"));
        sample = match name.cast::<PyString>().map_err(not_text)?.to_str()? {
            "__key__" => sample.with_key(native_key(&field)?),
            "__url__" => sample.with_url(native_key(&field)?),
            "__seed__" | "__bad__" => sample,
            name => sample.with(name, hold(&field, is_borrowed)),
        };
    }
    Ok(sample)
}
