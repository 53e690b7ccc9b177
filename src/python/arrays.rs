//! Borrowing NumPy matrices of any numeric dtype, and copying SciPy's sparse rows.

use half::f16;
use numpy::{
    Element, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArrayMethods,
};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::memory::ensure_memory;
use crate::{Features, Number, Result, SparseMatrix};

/// A matrix of any element type, whose columns can be added to a table of features.
trait Matrix {
    fn add_to<'a>(&'a self, features: &mut Features<'a>) -> Result<()>;
}

impl<T: Number + Element> Matrix for PyReadonlyArray2<'_, T> {
    fn add_to<'a>(&'a self, features: &mut Features<'a>) -> Result<()> {
        features.push(self.as_array())
    }
}

impl Matrix for SparseMatrix {
    fn add_to<'a>(&'a self, features: &mut Features<'a>) -> Result<()> {
        *features = self.into();
        Ok(())
    }
}

/// Copies a SciPy CSR matrix.
fn copy_sparse(matrix: &Bound<PyAny>) -> PyResult<SparseMatrix> {
    fn copy_attribute<T: Element + Copy>(
        matrix: &Bound<PyAny>,
        name: &str,
        len: usize,
    ) -> PyResult<Vec<T>> {
        ensure_memory([2, len, size_of::<T>()])?;
        let array =
            matrix.getattr(name)?.call_method1("astype", (numpy::dtype::<T>(matrix.py()),))?;
        Ok(array.extract::<PyReadonlyArray1<T>>()?.as_slice()?.iter().take(len).copied().collect())
    }
    let (n_rows, n_columns): (usize, usize) = matrix.getattr("shape")?.extract()?;
    let n_stored = matrix.getattr("nnz")?.extract()?;
    let (columns, values) =
        (copy_attribute(matrix, "indices", n_stored)?, copy_attribute(matrix, "data", n_stored)?);
    Ok(SparseMatrix::new(
        n_columns,
        copy_attribute(matrix, "indptr", n_rows + 1)?,
        columns,
        values,
    )?)
}

/// The matrices whose columns, side by side, make up a table. They must outlive its [`Features`].
pub(super) struct Blocks<'py>(Vec<Box<dyn Matrix + 'py>>);

impl<'py> FromPyObject<'_, 'py> for Blocks<'py> {
    type Error = PyErr;

    fn extract(list: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        list.try_iter()?.map(|matrix| borrow(&matrix?)).collect::<PyResult<_>>().map(Self)
    }
}

/// Borrows a NumPy matrix without copying it, or copies a sparse one.
fn borrow<'py>(matrix: &Bound<'py, PyAny>) -> PyResult<Box<dyn Matrix + 'py>> {
    macro_rules! try_each {
        ($($number:ty),*) => {$(
            if let Ok(matrix) = matrix.cast::<PyArray2<$number>>() && matrix.is_aligned() {
                return Ok(Box::new(matrix.try_readonly()?));
            }
        )*};
    }
    try_each!(f64, f32, i64, i32, i16, i8, u8, u16, u32, u64, f16);
    if matrix.hasattr("indptr")? {
        return Ok(Box::new(copy_sparse(matrix)?));
    }
    Err(PyTypeError::new_err("expected an aligned, two-dimensional array of numbers"))
}

impl Blocks<'_> {
    pub fn features(&self) -> Result<Features<'_>> {
        let mut features = Features::default();
        self.0.iter().try_for_each(|matrix| matrix.add_to(&mut features))?;
        Ok(features)
    }
}
