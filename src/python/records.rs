//! Reading a few rows of Python values, which must not cost more than predicting them.

use ndarray::Array2;
use numpy::PyArrayDescrMethods;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};

/// Each record is indexed by `keys`, one for each feature. `fields` has `None` for a number, and
/// a dict of codes for a category. Any value that is not plainly right goes to `convert(feature, value)`.
pub(super) fn read<'py>(
    records: &Bound<'py, PyList>,
    keys: &Bound<'py, PyTuple>,
    fields: &Bound<'py, PyTuple>,
    convert: &Bound<'py, PyAny>,
) -> PyResult<Array2<f64>> {
    let mut rows = Array2::zeros((records.len(), keys.len()));
    for (record, mut row) in records.iter().zip(rows.rows_mut()) {
        let columns = keys.iter_borrowed().zip(fields.iter_borrowed());
        for (feature, (cell, (key, field))) in row.iter_mut().zip(columns).enumerate() {
            let value = record.get_item(key)?;
            *cell = match plain(&value, &field) {
                Some(number) => number,
                None => convert.call1((feature, value))?.extract()?,
            };
        }
    }
    Ok(rows)
}

fn plain(value: &Bound<PyAny>, field: &Bound<PyAny>) -> Option<f64> {
    if value.is_none() {
        return Some(f64::NAN);
    }
    if field.is_none() {
        return number(value);
    }
    let Ok(codes) = field.cast_exact::<PyDict>() else { return None };
    if !value.is_exact_instance_of::<PyString>() && number(value)?.is_nan() {
        return Some(f64::NAN);
    }
    codes.get_item(value).ok()??.extract::<u32>().ok().map(f64::from)
}

fn number(value: &Bound<PyAny>) -> Option<f64> {
    let is_number = value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyBool>()
        || numpy_types(value.py()).iter().any(|kind| value.get_type().is(kind));
    is_number.then(|| value.extract().ok())?
}

fn numpy_types(py: Python) -> &'static [Py<PyType>] {
    static TYPES: PyOnceLock<Vec<Py<PyType>>> = PyOnceLock::new();
    macro_rules! types {
        ($($number:ty),*) => { vec![$(numpy::dtype::<$number>(py).typeobj().unbind()),*] };
    }
    TYPES.get_or_init(py, || types!(f32, f64, i64, i32, i16, i8, u8, bool))
}
