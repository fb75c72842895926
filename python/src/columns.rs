//! Turns samples into columns, through nested dicts, without making a dict for each sample.

use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tarfeed::{Str, Value};

use crate::values;

/// Returns a dict with a list for each name, in order of first appearance, and `None` where a row lacks it. A
/// column that is all dicts with strings as keys is such a dict itself.
pub(crate) fn columns(
    py: Python<'_>,
    rows: impl ExactSizeIterator<Item = impl Iterator<Item = (Str, Value)>>,
) -> PyResult<Bound<'_, PyDict>> {
    let (len, mut columns, mut numbers) = (rows.len(), Vec::<(Str, Vec<Value>)>::new(), HashMap::new());
    for (row, fields) in rows.enumerate() {
        for (place, (name, value)) in fields.enumerate() {
            // Rows mostly have the same names in the same order.
            let number = match columns.get(place) {
                Some((expected, _)) if *expected == name => place,
                _ => *numbers.entry(name).or_insert_with_key(|name| {
                    columns.push((name.clone(), vec![Value::Null; len]));
                    columns.len() - 1
                }),
            };
            columns[number].1[row] = value;
        }
    }
    let dict = PyDict::new(py);
    for (name, column) in columns {
        let is_record = |value: &Value| matches!(value, Value::Map(entries) if entries.iter().all(|(key, _)| matches!(key, Value::Text(_))));
        if column.iter().all(is_record) {
            dict.set_item(values::name(py, &name), self::columns(py, column.into_iter().map(record))?)?;
        } else {
            dict.set_item(values::name(py, &name), values::list(py, column)?)?;
        }
    }
    Ok(dict)
}

fn record(value: Value) -> impl Iterator<Item = (Str, Value)> {
    let entries = if let Value::Map(entries) = value { entries } else { Vec::new() };
    entries
        .into_iter()
        .filter_map(|(key, item)| if let Value::Text(name) = key { Some((name, item)) } else { None })
}
