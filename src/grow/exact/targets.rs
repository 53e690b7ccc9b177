//! The targets of a table's rows, and the leaf values that are fitted to them.

use super::vectors::Vectors;
use crate::buffer::steps;
use crate::data::{Rows, Sample, Table, Target};
use crate::math::power_of_two_below;
use crate::model::{Criterion, Entry, Leaf, Value};
use crate::split::Moments;

/// A target for each row of a table.
pub(crate) enum Targets {
    /// One number for each row, under squared error.
    Numbers {
        /// The targets divided by `unit`, so that they are under 2 in magnitude.
        values: Vec<f64>,
        /// A power of two, so that dividing by it is exact.
        unit: f64,
        /// The range of `values`. Targets are quantized to fractions of it, so that the result does
        /// not depend on their unit.
        range: f64,
    },
    Classes {
        labels: Vec<u32>,
        n_classes: usize,
    },
    Vectors(Vectors),
}

impl Targets {
    pub fn new(target: Target, criterion: Criterion, table: &Table) -> Self {
        let vectors = |values, width, n_targets| {
            Self::Vectors(Vectors::new(values, width, n_targets, criterion, table))
        };
        match target {
            Target::Vectors { values, width, n_targets } => vectors(values, width, n_targets),
            Target::Numbers(values) if criterion != Criterion::SquaredError => {
                vectors(values, 1, 1)
            }
            Target::Numbers(values) => {
                let mut values = table.select(values);
                let unit =
                    power_of_two_below(values.iter().fold(0.0, |largest, y| y.abs().max(largest)));
                values.iter_mut().for_each(|value| *value /= unit);
                let [low, high] =
                    values.iter().fold([2.0, -2.0], |[low, high], y| [y.min(low), y.max(high)]);
                Self::Numbers { values, unit, range: high - low }
            }
            Target::Classes { labels, n_classes } => {
                Self::Classes { labels: table.select(labels), n_classes }
            }
        }
    }

    pub fn labels(&self) -> Option<&[u32]> {
        match self {
            Self::Numbers { .. } | Self::Vectors(_) => None,
            Self::Classes { labels, .. } => Some(labels),
        }
    }

    /// A weight for each of the table's rows, such that each class has the same total in the
    /// sample.
    pub fn balanced_weights(&self, sample: &Sample, n_rows: usize) -> Vec<f64> {
        let rows = sample.rows(0..sample.len);
        let mut weights = vec![0.0; n_rows];
        (0..rows.len).for_each(|position| weights[rows.id(position)] = rows.weight(position));
        let mut balance = |positions: &[usize]| {
            let total: f64 = positions.iter().map(|&position| rows.weight(position)).sum();
            positions
                .iter()
                .for_each(|&position| weights[rows.id(position)] /= total / rows.len as f64);
        };
        let positions: Vec<_> = (0..rows.len).collect();
        if let Self::Vectors(Vectors { components, .. }) = self {
            for indicator in components {
                let in_class = |&position: &usize| indicator[rows.id(position)] > 0.0;
                balance(&Vec::from_iter(positions.iter().copied().filter(in_class)));
            }
        } else {
            positions
                .chunk_by(|&a, &b| rows.encoded_target(a) == rows.encoded_target(b))
                .for_each(balance);
        }
        let scale = sample.weight() / weights.iter().sum::<f64>();
        weights.iter_mut().for_each(|weight| *weight *= scale);
        weights
    }

    /// Whether all rows have the same target, so that the node is pure.
    #[inline(always)]
    pub(super) fn are_equal(&self, rows: Rows) -> bool {
        match self {
            Self::Numbers { values, .. } => {
                (1..rows.len).all(|position| values[rows.id(position)] == values[rows.id(0)])
            }
            Self::Classes { .. } => rows.encoded_target(0) == rows.encoded_target(rows.len - 1),
            Self::Vectors(vectors) => vectors.are_equal(rows),
        }
    }

    #[inline(always)]
    pub(super) fn leaf<'a>(&self, rows: Rows, entries: &'a mut Vec<Entry>) -> Leaf<'a> {
        let (value, weight, impurity) = match self {
            Self::Vectors(vectors) => return vectors.leaf(rows, entries),
            Self::Numbers { values, unit, .. } => {
                let moments @ Moments { weight, sum_of_squares, .. } = Moments::of(rows, values);
                (
                    Value::Scalar(moments.mean() * unit),
                    weight,
                    sum_of_squares / weight * unit * unit,
                )
            }
            Self::Classes { n_classes, .. } => {
                let weight = class_shares(rows, entries);
                (Value::of_shares(entries, *n_classes), weight, 0.0)
            }
        };
        Leaf { value, n_rows: rows.len as u32, weight, impurity }
    }
}

/// Writes each class's share of the rows' weight, and returns the total weight. The rows must be
/// sorted by class.
#[inline(always)]
fn class_shares(rows: Rows, shares: &mut Vec<Entry>) -> f64 {
    shares.clear();
    let mut entry = Entry { index: rows.encoded_target(0) as u32, value: 0.0 };
    let mut total = 0.0;
    for position in steps(rows.len, 1) {
        let index = rows.encoded_target(position) as u32;
        if index != entry.index {
            shares.push(std::mem::replace(&mut entry, Entry { index, value: 0.0 }));
        }
        entry.value += rows.weight(position);
        total += rows.weight(position);
    }
    shares.push(entry);
    steps(shares.len(), 1).for_each(|class| shares[class].value /= total);
    total
}
