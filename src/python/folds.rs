//! Stratified folds and samples, for `KFold` and `train_test_split`.

use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::{Shuffler, stratified_folds, stratified_sample};

type Rows<'py> = Bound<'py, PyArray1<u32>>;

/// Makes stratified folds and samples. Without a seed, it deals rows to folds in order of value,
/// and draws samples and permutations with a seed of zero.
#[pyclass(module = "forestrs._native")]
pub(super) struct Stratifier(Option<Shuffler>);

impl Stratifier {
    fn shuffler(&mut self) -> &mut Shuffler {
        self.0.get_or_insert_with(|| Shuffler::new(0))
    }
}

#[pymethods]
impl Stratifier {
    #[new]
    fn new(seed: Option<u64>) -> Self {
        Self(seed.map(Shuffler::new))
    }

    fn folds<'py>(
        &mut self,
        values: PyReadonlyArray1<'py, f64>,
        n_folds: usize,
    ) -> PyResult<Rows<'py>> {
        Ok(stratified_folds(values.as_slice()?, n_folds, self.0.as_mut()).into_pyarray(values.py()))
    }

    fn sample<'py>(
        &mut self,
        values: PyReadonlyArray1<'py, f64>,
        count: usize,
        are_classes: bool,
    ) -> PyResult<Rows<'py>> {
        Ok(stratified_sample(values.as_slice()?, count, are_classes, self.shuffler())
            .into_pyarray(values.py()))
    }

    fn permutation<'py>(&mut self, py: Python<'py>, len: usize) -> Rows<'py> {
        self.shuffler().permutation(len).into_pyarray(py)
    }
}
