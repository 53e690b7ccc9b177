//! The targets, weights and raw scores of a set of rows, as boosting goes on.

use std::ops::Range;

use ndarray::{Array2, ArrayView2};

use super::gradients::BLOCK;
use crate::Result;
use crate::data::{Dataset, Target};
use crate::error::ensure;
use crate::parallel::Communicator;
use crate::quantile::Weighted;

/// The unit of weight is at least this share of the largest, so that weighted gradients fit `f32`.
const MIN_WEIGHT_UNIT: f64 = 1e-20;

/// The rows that an [`Objective`](super::Objective) is evaluated on: their targets, weights and
/// current raw scores. They are a dataset's rows of positive weight, or a subset of those, numbered
/// from zero.
#[derive(Clone)]
pub struct Scores<'a> {
    target: Target<'a>,
    groups: Option<&'a [u32]>,
    /// Each row's index in the dataset, unless these are all of its rows.
    dataset_rows: Option<Vec<u32>>,
    /// The weights divided by `weight_unit`. This is empty if all would be one.
    weights: Vec<f64>,
    /// Whether the dataset's weights are unequal.
    pub(crate) is_weighted: bool,
    /// The typical weight in the dataset. See [`weight_unit`].
    pub(crate) weight_unit: f64,
    /// The raw scores, with shape (outputs, rows).
    pub(crate) raw: Array2<f64>,
    pub(crate) residual_scale: f64,
    pub(crate) communicator: Communicator<'a>,
}

impl<'a> Scores<'a> {
    /// The number of rows.
    pub fn n_rows(&self) -> usize {
        self.raw.ncols()
    }

    /// The number of raw scores that each row has.
    pub fn n_outputs(&self) -> usize {
        self.raw.nrows()
    }

    /// The number of classes, if the target has classes.
    pub fn n_classes(&self) -> Option<usize> {
        if let Target::Classes { n_classes, .. } = self.target { Some(n_classes) } else { None }
    }

    /// The raw scores, with shape (outputs, rows).
    pub fn raw(&self) -> ArrayView2<'_, f64> {
        self.raw.view()
    }

    /// The latest value of [`Objective::residual_scale`](super::Objective::residual_scale).
    pub fn residual_scale(&self) -> f64 {
        self.residual_scale
    }

    /// A row's index in its dataset.
    #[inline(always)]
    pub fn dataset_row(&self, row: usize) -> usize {
        self.dataset_rows.as_ref().map_or(row, |rows| rows[row] as usize)
    }

    /// A row's target. For a classifier, it is the index of the class.
    #[inline(always)]
    pub fn target(&self, row: usize) -> f64 {
        match self.target {
            Target::Classes { labels, .. } => labels[self.dataset_row(row)].into(),
            numbers => numbers.component(self.dataset_row(row), 0),
        }
    }

    /// A row's group, if the dataset has groups.
    pub fn group(&self, row: usize) -> Option<u32> {
        self.groups.map(|labels| labels[self.dataset_row(row)])
    }

    /// A row's weight, relative to the median weight. It is zero for a training row that is held
    /// out.
    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.get(row).copied().unwrap_or(1.0)
    }

    /// A row's target minus its first raw score, with the row's weight.
    #[inline(always)]
    pub fn residual(&self, row: usize) -> Weighted {
        Weighted { value: self.target(row) - self.raw[[0, row]], weight: self.weight(row) }
    }

    /// Every row's [`Self::residual`].
    pub fn residuals(&self) -> Vec<Weighted> {
        (0..self.n_rows()).map(|row| self.residual(row)).collect()
    }

    /// The weighted mean of `of(target, first raw score)` over the rows of all workers.
    pub fn mean(&self, of: impl Fn(f64, f64) -> f64) -> f64 {
        let rows = || 0..self.n_rows();
        let [total] = self.communicator.sum([rows().map(|row| self.weight(row)).sum()]);
        let terms =
            rows().map(|row| self.weight(row) / total * of(self.target(row), self.raw[[0, row]]));
        self.communicator.sum([terms.sum()])[0]
    }

    /// Raw scores of zero, for the dataset's rows of positive weight.
    pub(crate) fn new(data: &Dataset<'a>, n_outputs: usize) -> Self {
        let (dataset_rows, communicator) = (data.rows_without_zero_weights(), data.communicator);
        let mut weights = data.weights.unwrap_or_default().to_vec();
        weights.retain(|weight| *weight > 0.0);
        let weight_unit = weight_unit(&weights, communicator);
        weights.iter_mut().for_each(|weight| *weight /= weight_unit);
        let is_weighted = communicator.any(weights.iter().any(|weight| *weight != 1.0));
        let n_rows = dataset_rows.as_ref().map_or(data.features.n_rows(), Vec::len);
        Self {
            target: data.target,
            groups: data.groups.map(|groups| groups.labels),
            dataset_rows,
            weights: if is_weighted { weights } else { Vec::new() },
            is_weighted,
            weight_unit,
            raw: Array2::zeros((n_outputs, n_rows)),
            residual_scale: f64::INFINITY,
            communicator,
        }
    }

    /// Converts the dataset's indices of held-out rows to indices into `self`, and checks them.
    fn indices_of(&self, dataset_rows: &[u32]) -> Result<Vec<u32>> {
        let index = |&row: &u32| match &self.dataset_rows {
            Some(kept) => kept.binary_search(&row).ok().map(|index| index as u32),
            None => Some(row).filter(|&row| (row as usize) < self.n_rows()),
        };
        let indices: Vec<_> = dataset_rows.iter().map_while(index).collect();
        let [n_held_out, n_rows] =
            self.communicator.sum([dataset_rows.len(), self.n_rows()].map(|n| n as f64));
        ensure!(
            indices.len() == dataset_rows.len()
                && dataset_rows.is_sorted_by(|a, b| a < b)
                && (1.0..n_rows).contains(&n_held_out),
            "the held-out rows must increase, and be some but not all of those of positive weight"
        );
        Ok(indices)
    }

    /// The scores of some of the dataset's rows, and those rows' indices into `self`.
    pub(crate) fn subset(&self, dataset_rows: &[u32]) -> Result<(Self, Vec<u32>)> {
        let indices = self.indices_of(dataset_rows)?;
        let weights = indices.iter().map(|&row| self.weight(row as usize)).collect();
        let raw = Array2::zeros((self.n_outputs(), indices.len()));
        let mut subset = Self { dataset_rows: Some(dataset_rows.to_vec()), weights, raw, ..*self };
        subset.copy_from(self, &indices);
        Ok((subset, indices))
    }

    /// Sets the weights of some of the dataset's rows to zero, and returns their indices into
    /// `self`.
    pub(crate) fn exclude(&mut self, dataset_rows: &[u32]) -> Result<Vec<u32>> {
        let indices = self.indices_of(dataset_rows)?;
        self.weights.resize(self.n_rows(), 1.0);
        indices.iter().for_each(|&row| self.weights[row as usize] = 0.0);
        Ok(indices)
    }

    /// Takes the raw scores of the rows of `other` that have these indices.
    pub(crate) fn copy_from(&mut self, other: &Scores, indices: &[u32]) {
        for (mut scores, source) in self.raw.rows_mut().into_iter().zip(other.raw.rows()) {
            scores.iter_mut().zip(indices).for_each(|(score, &row)| *score = source[row as usize]);
        }
    }

    /// Adds to the raw scores. `increments` has shape (the dataset's rows, outputs).
    pub(crate) fn add(&mut self, increments: ArrayView2<f64>) {
        for (mut scores, increments) in self.raw.rows_mut().into_iter().zip(increments.columns()) {
            match &self.dataset_rows {
                Some(rows) => scores
                    .iter_mut()
                    .zip(rows)
                    .for_each(|(score, &row)| *score += increments[row as usize]),
                None => scores += &increments,
            }
        }
    }

    /// The targets of a block of rows. They are copied into `buffer` unless the dataset already has
    /// them as a contiguous slice of floats.
    #[inline(always)]
    pub(super) fn targets<'b>(
        &'b self,
        rows: Range<usize>,
        buffer: &'b mut [f64; BLOCK],
    ) -> &'b [f64] {
        let buffer = &mut buffer[..rows.len()];
        match (self.target, &self.dataset_rows) {
            (Target::Numbers(values), None) => return &values[rows],
            (Target::Classes { labels, .. }, None) => {
                buffer
                    .iter_mut()
                    .zip(&labels[rows])
                    .for_each(|(y, &label)| *y = (label as i32).into());
            }
            _ => buffer.iter_mut().zip(rows).for_each(|(y, row)| *y = self.target(row)),
        }
        buffer
    }

    /// The weights of a block of rows.
    #[inline(always)]
    pub(super) fn weights(&self, rows: Range<usize>) -> &[f64] {
        self.weights.get(rows.clone()).unwrap_or(&[1.0; BLOCK][..rows.len()])
    }
}

/// The median weight, so that a few huge weights do not make all others negligible. On a cluster it
/// is the smallest of the workers' medians.
fn weight_unit(weights: &[f64], communicator: Communicator) -> f64 {
    if weights.is_empty() {
        return 1.0;
    }
    let median = *weights.to_vec().select_nth_unstable_by(weights.len() / 2, f64::total_cmp).1;
    let [largest] = communicator.max([weights.iter().copied().fold(0.0, f64::max)]);
    communicator.min(median).max(largest * MIN_WEIGHT_UNIT)
}
