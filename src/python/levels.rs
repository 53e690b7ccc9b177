//! Python's access to the rules for the levels of a categorical column.

use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString};

use crate::schema::{self, Level, LevelIndex, Lookup};

impl FromPyObject<'_, '_> for Level {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        if let Ok(text) = value.cast::<PyString>() {
            return Ok(Self::Text(text.to_string_lossy().into()));
        }
        let integer = (!value.is_instance_of::<PyFloat>()).then(|| value.extract().ok()).flatten();
        // An integer of over 128 bits becomes a float. That is safe, because Python looks one up
        // here only after finding that it is not a level.
        Ok(integer
            .map_or_else(|| Self::Float(value.extract().unwrap_or(f64::INFINITY)), Self::Integer))
    }
}

#[pyclass(frozen, name = "LevelIndex", module = "forestrs._native")]
pub(super) struct PyLevelIndex(LevelIndex);

#[derive(IntoPyObject)]
enum Found {
    Code(u32),
    Other(&'static str),
}

#[pymethods]
impl PyLevelIndex {
    #[new]
    fn new(levels: Vec<Level>) -> Self {
        Self(levels.into_iter().collect())
    }

    /// The level's code, or else the name of the reason that the value has none.
    fn lookup(&self, level: Level) -> Found {
        match self.0.lookup(&level) {
            Lookup::Known(code) => Found::Code(code),
            Lookup::Missing => Found::Other("missing"),
            Lookup::Unknown => Found::Other("unknown"),
            Lookup::OtherType => Found::Other("other type"),
            Lookup::Rounded => Found::Other("rounded"),
        }
    }
}

#[pyfunction]
pub(super) fn find_placeholders(texts: Vec<Bound<PyString>>) -> Vec<usize> {
    schema::find_placeholders(&Vec::from_iter(texts.iter().map(|text| text.to_string_lossy())))
}

/// The indices of two texts that are probably meant as one level, and what they differ in.
#[pyfunction]
pub(super) fn find_respelling(texts: Vec<Bound<PyString>>) -> Option<([usize; 2], &'static str)> {
    let found =
        schema::find_respelling(&Vec::from_iter(texts.iter().map(|text| text.to_string_lossy())))?;
    Some((found.indices, found.difference))
}
