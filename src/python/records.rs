//! The fast path for predicting a few records of Python values, where reading them could otherwise
//! take longer than predicting.

use ndarray::Array2;
use numpy::PyArrayDescrMethods;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};

/// Reads the records into a matrix of shape (rows, features). `keys` has the key or index of each
/// feature in a record. `fields` has `None` for a numeric feature, and a dict from level to code
/// for a categorical one. Any value that the fast path cannot read goes to `convert(feature,
/// value)`.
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
            *cell = match read_fast(&value, &field) {
                Some(number) => number,
                None => convert.call1((feature, value))?.extract()?,
            };
        }
    }
    Ok(rows)
}

/// The number that trees read for this value, or `None` if it needs Python's full conversion.
fn read_fast(value: &Bound<PyAny>, field: &Bound<PyAny>) -> Option<f64> {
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

/// The value of a Python or NumPy number. Subclasses give `None`, since they may mean something
/// else.
fn number(value: &Bound<PyAny>) -> Option<f64> {
    let is_number = value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyBool>()
        || numpy_types(value.py()).iter().any(|numpy_type| value.get_type().is(numpy_type));
    is_number.then(|| value.extract().ok())?
}

fn numpy_types(py: Python) -> &'static [Py<PyType>] {
    static TYPES: PyOnceLock<Vec<Py<PyType>>> = PyOnceLock::new();
    macro_rules! types {
        ($($number:ty),*) => { vec![$(numpy::dtype::<$number>(py).typeobj().unbind()),*] };
    }
    TYPES.get_or_init(py, || types!(f32, f64, i64, i32, i16, i8, u8, bool))
}
